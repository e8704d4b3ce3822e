"""Simulated images at the steps that a model works on."""

from typing import Any

import numpy as np

from jaxcell.detection import Card
from jaxcell.detection.frame import Frame
from jaxcell.detection.labelled import LabelledImage
from jaxcell.geometry import Grid, Shape
from jaxcell.io import open_image
from jaxcell.phantoms import simulate


def simulated_image(card: Card, shape: Shape, seed: Any, dark: bool | None = None) -> LabelledImage:
    """Its steps lie anywhere within the card's tolerance, and are square within a plane."""
    rng = np.random.default_rng(seed)
    exponents = rng.uniform(-1, 1, 2)[[0, 1, 1][-len(shape) :]]
    size = tuple(np.multiply(card.grid.spacing, np.power(card.tolerance, exponents)).tolist())
    image, centres, dark = simulate(shape, size, card.diameter, rng, dark)
    frame = Frame.of(open_image(image, size), Grid(size, card.diameter, (1,) * len(shape)))
    return LabelledImage.of(f"simulated {seed}", frame, centres, dark)
