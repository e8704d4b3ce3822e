"""Two published ways to find centres, as alternatives to the difference of Gaussians."""

import math
from itertools import pairwise
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy import ndimage

from jaxcell.geometry import Grid, Shape, round_up
from jaxcell.peaks import blur, window_maximum
from jaxcell.peaks.maxima import in_box

# In diameters. A longer component is no cell's centre, and could not be seen whole by one block.
LONGEST_COMPONENT = 2.5
MIN_MAX_RADIUS = 0.3


def ball(radius: float, grid: Grid) -> np.ndarray:
    """The steps within `radius` µm of the middle one."""
    axes = (np.arange(-(n := int(radius / step + 1e-6)), n + 1) * step for step in grid.spacing)
    return np.linalg.norm(np.meshgrid(*axes, indexing="ij"), axis=0) <= radius * (1 + 1e-6)


def components_reach(grid: Grid, radius: float) -> Shape:
    longest = np.ceil(LONGEST_COMPONENT * np.array(grid.cell))
    return round_up(2 * longest + ball(radius, grid).shape, 1)


def component_centres(
    centres: np.ndarray, threshold: float, radius: float, grid: Grid, mask: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Threshold, erode, reconstruct, close and mask: each component's centre of mass and top."""
    element, longest = ball(radius, grid), np.ceil(LONGEST_COMPONENT * np.array(grid.cell))

    def short_components(on: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        labels, _ = ndimage.label(on, np.ones((3,) * on.ndim))
        lengths = [[s.stop - s.start for s in box] for box in ndimage.find_objects(labels)]
        return labels, np.r_[False, (np.reshape(lengths, (-1, on.ndim)) <= longest).all(axis=1)]

    labels, is_short = short_components(centres > threshold)
    survives = np.zeros_like(is_short)
    survives[labels[ndimage.binary_erosion(labels, element, border_value=1)]] = True
    # Padded, or the closing would draw components out to the image's edge.
    margin = [(n // 2, n // 2) for n in element.shape]
    closed = ndimage.binary_closing(np.pad((survives & is_short)[labels], margin), element)
    closed = closed[tuple(slice(m, m + n) for (m, _), n in zip(margin, labels.shape, strict=True))]
    labels, is_short = short_components(closed if mask is None else closed & mask)
    where = np.nonzero(labels)
    owner, tops = labels[where], np.zeros(len(is_short), np.float32)
    np.maximum.at(tops, owner, centres[where])
    sums = np.stack([np.bincount(owner, along, len(tops)) for along in where], axis=1)
    return sums[is_short] / np.bincount(owner, minlength=len(tops))[is_short, None], tops[is_short]


def min_max_reach(grid: Grid) -> Shape:
    """Of the minimum's window, which is twice the maximum's."""
    return tuple(2 * math.ceil(MIN_MAX_RADIUS * width) for width in grid.cell)


def min_max_response(image: Array, taps: tuple[Any, ...], extent: Any, grid: Grid) -> Array:
    """Smooth at the scale that each place responds to, and filter by minimum and maximum.

    Where the smoothed image is the largest of its window, this is its height above the least
    nearby. It is 0 elsewhere. `taps` are the Gaussians of `difference_of_gaussians`.
    """
    scales = [blur(image, tuple(t[i] for t in taps), extent) for i in range(len(taps[0]))]
    # Weights and not a choice, because each change of scale would be a step, and so a maximum.
    weights = [jnp.abs(a - b) ** 2 + 1e-20 for a, b in pairwise(scales)]
    smooth = sum(w * scale for w, scale in zip(weights, scales, strict=False)) / sum(weights)
    inside, reach = in_box(image.shape, [0] * image.ndim, extent), min_max_reach(grid)
    highest = window_maximum(jnp.where(inside, smooth, -jnp.inf), tuple(n // 2 for n in reach))
    lowest = -window_maximum(jnp.where(inside, -smooth, -jnp.inf), reach)
    return jnp.where(smooth >= highest, smooth - lowest, 0)
