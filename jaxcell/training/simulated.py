"""Simulated images at the bins that a model works on."""

from collections.abc import Iterator

import numpy as np

from jaxcell._core import Grid, Lengths, Shape
from jaxcell.io import open_image
from jaxcell.models import Card, Frame, Levels
from jaxcell.phantoms import Simulated, simulate
from jaxcell.training.labelled import LabelledImage
from jaxcell.training.workers import made_ahead, worker_count


def simulated_images(
    card: Card, shape: Shape, count: int, seed: int, dark: bool | None = None
) -> Iterator[LabelledImage]:
    """Their bins lie anywhere within the card's tolerance, and are square within a plane."""

    def frame_of(image: np.ndarray, size: Lengths) -> Frame:
        return Frame.of(open_image(image, size), Grid(size, card.diameter, (1,) * len(shape)))

    def drawn(index: int) -> tuple[Simulated, Lengths, Levels]:
        rng = np.random.default_rng([seed, index])
        exponents = rng.uniform(-1, 1, 2)[[0, 1, 1][-len(shape) :]]
        size = tuple(np.multiply(card.grid.spacing, np.power(card.tolerance, exponents)).tolist())
        scene = simulate(shape, size, card.diameter, rng, dark)
        return scene, size, frame_of(scene.image, size).levels(scene.dark)

    for index, (scene, size, levels) in enumerate(made_ahead(drawn, range(count), worker_count())):
        frame = frame_of(scene.image, size)
        yield LabelledImage.of(f"simulated {index}", frame, scene.centres, scene.dark, levels)
