"""Centres as the connected parts of a thresholded map, as published for sections."""

import numpy as np
from scipy import ndimage

from jaxcell._core import Grid, Shape, round_up

# In diameters. A longer component is no cell's centre, and could not be seen whole by one block.
LONGEST_COMPONENT = 2.5


def ball(radius: float, grid: Grid) -> np.ndarray:
    """The bins within `radius` µm of the middle one."""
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
