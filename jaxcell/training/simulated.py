"""Simulated images at the bins that a model works on."""

from typing import Any

import numpy as np

from jaxcell._core import Grid, Shape
from jaxcell.io import open_image
from jaxcell.models import Card, Frame
from jaxcell.phantoms import simulate
from jaxcell.training.labelled import LabelledImage


def simulated_image(card: Card, shape: Shape, seed: Any, dark: bool | None = None) -> LabelledImage:
    """Its bins lie anywhere within the card's tolerance, and are square within a plane."""
    rng = np.random.default_rng(seed)
    exponents = rng.uniform(-1, 1, 2)[[0, 1, 1][-len(shape) :]]
    size = tuple(np.multiply(card.grid.spacing, np.power(card.tolerance, exponents)).tolist())
    image, centres, dark = simulate(shape, size, card.diameter, rng, dark)
    frame = Frame.of(open_image(image, size), Grid(size, card.diameter, (1,) * len(shape)))
    return LabelledImage.of(f"simulated {seed}", frame, centres, dark)
