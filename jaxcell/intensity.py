"""Binning, and a normalisation that does not depend on how many cells there are."""

from collections.abc import Iterable
from functools import reduce
from operator import add
from typing import Any, NamedTuple

import numpy as np
from scipy import ndimage

from jaxcell.config import Normalisation
from jaxcell.geometry import Lengths, Shape

# A patch holds a blob if it rises this many standard deviations of the noise.
BLOB_IN_NOISE = 10.0
PATCH_IN_CELLS = 2


class Levels(NamedTuple):
    """An image's brightness on the working grid, with cells made bright."""

    background: float
    noise: float
    contrast: float

    def unit(self, rule: Normalisation) -> float:
        """Noise sets the scale. Contrast can only lower the gain, in very clean images."""
        return max(rule.times_noise * self.noise, rule.times_contrast * self.contrast)


def bin_voxels(image: Any, binning: Shape) -> Any:
    """The mean of each bin, for a NumPy or JAX array whose shape is a multiple of `binning`."""
    image = image.astype("float32")
    for axis, size in enumerate(binning):
        if size > 1:
            lead = (slice(None),) * axis
            image = reduce(add, (image[(*lead, slice(i, None, size))] for i in range(size))) / size
    return image


def estimate_levels(tiles: Iterable[np.ndarray], cell: Lengths) -> Levels:
    """Levels from binned sample tiles, in which cells are bright and `cell` steps wide.

    Tiles are cut into patches two cells wide. Flat patches are padding and do not count. Where
    some patches hold a blob, they alone set the background, so empty space around the tissue
    changes nothing.
    """
    patch = tuple(max(2, round(PATCH_IN_CELLS * width)) for width in cell)
    background, noise, contrast = np.concatenate([_patch_levels(t, patch) for t in tiles], axis=1)
    # Below this, differences are rounding and not noise.
    least = max(1e-4 * contrast.max(), 1e-5 * np.abs(background).max(), 1e-20)
    textured = noise > least
    if not textured.any():
        return Levels(float(np.median(background)), float(least), float(contrast.max()))
    blobs = textured & (contrast > BLOB_IN_NOISE * np.maximum(noise, np.median(noise[textured])))
    chosen = blobs if blobs.any() else textured
    return Levels(
        background=float(np.median(background[chosen])),
        noise=float(max(np.median(noise[chosen]), np.quantile(noise[textured], 0.75))),
        contrast=float(np.median(contrast[blobs])) if blobs.any() else 0.0,
    )


def _patch_levels(tile: np.ndarray, patch: Shape) -> np.ndarray:
    """(background, noise, contrast) of each patch of a tile."""
    smooth = ndimage.uniform_filter(tile, [max(1, n // 5) for n in patch])
    # An opening keeps steps and slopes, so tissue edges have no contrast.
    floor = ndimage.grey_opening(smooth, patch)
    detail = tile
    for axis in np.flatnonzero(np.array(tile.shape) > 1):
        detail = np.diff(detail, axis=axis, append=detail.take([-2], axis)) / np.float32(2**0.5)

    def per_patch(values: np.ndarray, operation: np.ufunc) -> np.ndarray:
        for axis, (length, size) in enumerate(zip(tile.shape, patch, strict=True)):
            starts = np.linspace(0, length, max(1, length // size), endpoint=False).astype(int)
            values = operation.reduceat(values, starts, axis)
        return values.ravel()

    count = per_patch(np.ones_like(tile), np.add)
    noise = per_patch(np.abs(detail), np.add) / count * np.sqrt(np.pi / 2)
    return np.stack(
        [per_patch(floor, np.add) / count, noise, per_patch(smooth - floor, np.maximum)]
    )
