"""Binning, and the levels of a whole image."""

import math
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import NamedTuple

import numpy as np

from jaxcell._core import Lengths, Shape
from jaxcell.models.card import Normalisation
from jaxcell.models.filters import box_filter, differences

# A patch holds a blob if it rises this many standard deviations of the noise.
BLOB_IN_NOISE = 10.0
# The highest bumps of smooth noise, in deviations of the smoothed grain.
GRAIN_BUMP = 13.0
MAX_NOISE_GROWTH = 1.6
PATCH_IN_CELLS = 2
MAX_THREADS = 8
# A few patches that rise this many times higher than all others hold a speck.
SPECK_RATIO = 30


class Levels(NamedTuple):
    """An image's brightness on the working grid, with cells made bright.

    `noise` is the deviation of one bin. `grain` is that of the white noise that would vary as
    much at the scale of a cell: it is larger after blur or compression, and in textured tissue.
    `black` and `least` are those of its `Camera`, in the stored values.
    """

    background: float = 0.0
    noise: float = 0.0
    grain: float = 0.0
    contrast: float = 0.0
    black: float = 0.0
    least: float = 0.0

    def unit(self, rule: Normalisation) -> float:
        """Of the global normalisation. Contrast can only lower the gain that noise sets."""
        return max(rule.times_noise * self.noise, rule.times_contrast * self.contrast)


def estimate_levels(tiles: Iterable[np.ndarray], cell: Lengths) -> Levels:
    """Levels from binned sample tiles, in which cells are bright and `cell` bins wide.

    Tiles are cut into patches two cells wide. Flat patches are padding and do not count. Where
    some patches hold a blob, they alone set the background, so empty space around the tissue
    changes nothing.
    """
    patch = tuple(max(2, round(PATCH_IN_CELLS * width)) for width in cell)
    tiles = list(tiles)
    with ThreadPoolExecutor(MAX_THREADS) as pool:
        each = (pool.map if len(tiles) > 1 else map)(partial(_patch_levels, patch=patch), tiles)
        per_patch = np.concatenate(list(each), 1)
    background, noise, grain, contrast = _without_specks(per_patch, len(cell))
    # Below this, differences are rounding and not noise.
    least = float(max(1e-4 * contrast.max(), 1e-5 * np.abs(background).max(), 1e-20))
    textured = noise > least
    if not textured.any():
        return Levels(float(np.median(background)), least, least, float(contrast.max()))
    fine = float(np.quantile(noise[textured], 0.75))
    coarse = float(np.quantile(grain[textured], 0.25))
    smoothed = max(coarse, least) / math.sqrt(math.prod(_smoothing(patch)))
    blobs = contrast > BLOB_IN_NOISE * np.maximum(noise, np.median(noise[textured]))
    blobs &= textured & (contrast > GRAIN_BUMP * smoothed)
    chosen = blobs if blobs.any() else textured
    height = float(np.median(contrast[blobs])) if blobs.any() else 0.0
    fine = max(fine, float(np.median(noise[chosen])))
    # Noise that grows from a bin to a quarter of a cell goes on growing up to the cell's size.
    coarse = max(fine, coarse * min((coarse / fine) ** 0.8, MAX_NOISE_GROWTH))
    # Among clear blobs, grain is mostly their own edges. Without any, it is all noise.
    doubt = float(np.interp(height / smoothed, [GRAIN_BUMP, 1.4 * GRAIN_BUMP], [1, 0]))
    # Between rare blobs it is noise too, but is not allowed to dim them much.
    rarity = float(np.interp(blobs.sum() / textured.sum(), [0.1, 0.3], [1, 0]))
    level = max(fine, doubt * coarse, rarity * min(coarse, height / 8))
    return Levels(float(np.median(background[chosen])), level, coarse, height)


def _without_specks(per_patch: np.ndarray, ndim: int) -> np.ndarray:
    _, noise, _, contrast = per_patch
    ranked = np.sort(contrast[noise > 0])
    # A speck touches up to 2ⁿ patches, and a large image has several specks.
    few = max(2 ** (ndim + 1), len(ranked) // 100)
    if len(ranked) <= 2 * few:
        return per_patch
    return per_patch[:, contrast <= SPECK_RATIO * ranked[-1 - few]]


def _smoothing(patch: Shape) -> Shape:
    return tuple(max(1, n // 5) for n in patch)


def _patch_levels(tile: np.ndarray, patch: Shape) -> np.ndarray:
    """The `Levels` of each patch of a tile, as rows."""
    smooth = box_filter(np.add, tile, _smoothing(patch)) / math.prod(_smoothing(patch))
    # An opening keeps edges and slopes, so tissue edges have no contrast.
    floor = box_filter(np.maximum, box_filter(np.minimum, smooth, patch), patch, late=True)

    starts = [
        np.linspace(0, length, max(1, length // size), endpoint=False).astype(int)
        for length, size in zip(tile.shape, patch, strict=True)
    ]
    sides = (np.diff(own, append=length) for own, length in zip(starts, tile.shape, strict=True))
    count = np.ravel(math.prod(np.ix_(*sides))).astype(np.float32)

    def per_patch(values: np.ndarray, operation: np.ufunc) -> np.ndarray:
        # Along the first axis, whole slices are many times faster than `reduceat`.
        values = np.stack([operation.reduce(part) for part in np.split(values, starts[0][1:])])
        for axis in range(1, tile.ndim):
            values = operation.reduceat(values, starts[axis], axis)
        return values.ravel()

    def deviation(order: int, widths: Iterable[int]) -> np.ndarray:
        """From differences along every axis."""
        detail = tile
        for axis, width in enumerate(widths):
            if (order + 1) * width <= tile.shape[axis]:
                detail = differences(detail, axis, order, width)
        return per_patch(np.abs(detail), np.add) / count * np.sqrt(np.pi / 2)

    noise = deviation(1, [1] * tile.ndim)
    grain = deviation(2, [max(1, round(n / 7)) for n in patch])
    contrast = per_patch(smooth - floor, np.maximum)
    return np.stack([per_patch(floor, np.add) / count, noise, grain, contrast])
