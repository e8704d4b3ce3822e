"""Centres by a filter of minimum and maximum, the published alternative for sections."""

import math
from collections.abc import Sequence
from itertools import pairwise

import jax.numpy as jnp
from jax import Array

from jaxcell._core import Grid, Shape
from jaxcell.peaks.arrays import Extent, Image, inside_of
from jaxcell.peaks.maxima import window_maximum
from jaxcell.peaks.scale_space import Taps, blur

# In diameters.
MIN_MAX_RADIUS = 0.3


def min_max_reach(grid: Grid) -> Shape:
    """Of the minimum's window, which is twice the maximum's."""
    return tuple(2 * math.ceil(MIN_MAX_RADIUS * width) for width in grid.cell)


def min_max_response(image: Image, gaussians: Sequence[Taps], extent: Extent, grid: Grid) -> Array:
    """Smooth at the scale that each place responds to, and filter by minimum and maximum.

    Where the smoothed image is the largest of its window, this is its height above the least
    nearby. It is 0 elsewhere.
    """
    scales = [blur(image, taps, extent) for taps in gaussians]
    # Weights and not a choice, because each change of scale would be an edge, and so a maximum.
    weights = [jnp.abs(a - b) ** 2 + 1e-20 for a, b in pairwise(scales)]
    smooth = sum(w * scale for w, scale in zip(weights, scales, strict=False)) / sum(weights)
    inside, reach = inside_of(image.shape, extent), min_max_reach(grid)
    highest = window_maximum(jnp.where(inside, smooth, -jnp.inf), tuple(n // 2 for n in reach))
    lowest = -window_maximum(jnp.where(inside, -smooth, -jnp.inf), reach)
    return jnp.where(smooth >= highest, smooth - lowest, 0)
