"""What a ratio needs to know of the camera: the value of no light, and the least that is light.

Shapes are static here, so that it serves NumPy and traced JAX arrays alike.
"""

import math
from typing import NamedTuple

import numpy as np

from jaxcell._core import Box, Grid
from jaxcell._core.compiling import Numeric
from jaxcell.models.contrast import REACH, Pooling, Tissue, measure_tissue
from jaxcell.peaks.arrays import Scalar

# What nearly every sCMOS camera adds to each pixel, in grey levels.
USUAL_OFFSET = 100
# No real light is this many times its noise, or its texture; a photon gives at least 1/4 level.
MOST_IN_NOISE, MOST_IN_TEXTURE, PHOTONS_IN_A_LEVEL, MOST_IN_SHOT_NOISE = 30, 60, 4, 300
PLAINLY_ADDED, LIKELY_IN_NOISE = 4, 8
MAX_BINS = 1 << 19


class Camera(NamedTuple):
    """`offset` is the usual one or 0, in grey levels. `black` may lie above it, or below 0."""

    offset: Numeric
    black: Numeric
    least: Numeric


def grey_step(values: Numeric) -> Numeric:
    """The distance between grey levels: next to 0 unless the values are scaled integers."""
    xp = values.__array_namespace__()
    gaps = xp.diff(xp.sort(values.ravel()))
    return xp.nan_to_num(gaps.min(where=gaps > 0, initial=np.inf), posinf=0)


def estimate_camera(
    tiles: Numeric, grid: Grid, step: Scalar, offset: int | None = None, dark: bool = False
) -> Camera:
    """From binned tiles of one channel, along the first axis. `step` parts the grey levels.

    An `offset` that is known holds unless the tiles are darker. Otherwise it is taken to be the
    usual one or none, and not fitted, because a fit would differ from animal to animal. It is the
    usual one if the darkest tissue is too quiet to be all light.
    """
    xp = tiles.__array_namespace__()
    if grid.ndim == 3:  # some whole planes will do
        tiles = tiles[:, :: -(-tiles[0].size // (MAX_BINS // len(tiles)))]
    changes = xp.abs(xp.diff(tiles)).reshape(len(tiles), -1)[:, ::7]
    least = xp.maximum(2 * step, 0.1 * _quantile(changes, changes > 0, 0.9))
    tissue = _tissue(tiles, grid)
    is_tissue = tissue.noise > 0
    darkest, dim = _quantile(tissue.level, is_tissue, np.array([0.01, 0.25], np.float32))
    is_dim = is_tissue & (tissue.level <= dim)
    # The quietest, because the edges of cells pass for noise.
    noise = _quantile(tissue.noise, is_dim, 0.1) * math.sqrt(math.prod(grid.binning))
    step = xp.maximum(step, xp.maximum(1e-9 * noise, 1e-30))
    variance = noise * (noise / step)
    added = xp.where((dim - variance) / step > USUAL_OFFSET / 2, USUAL_OFFSET, 0)
    added = added if offset is None else offset
    added = xp.where(is_tissue.any() & (darkest <= 0.95 * added * step), 0, added)
    black = xp.minimum(added * step, darkest)

    # Something larger may have been added, as to signed or inverted values.
    shot = xp.minimum(PHOTONS_IN_A_LEVEL * variance, MOST_IN_SHOT_NOISE * noise)
    light = xp.maximum(shot, MOST_IN_NOISE * noise)
    if not dark:
        light = xp.maximum(light, MOST_IN_TEXTURE * _quantile(tissue.texture, is_dim, 0.5))
    likely = xp.maximum(shot / PHOTONS_IN_A_LEVEL, LIKELY_IN_NOISE * noise)
    light = xp.where(darkest > PLAINLY_ADDED * light, xp.minimum(likely, light), light)
    larger = xp.minimum(darkest - light, tiles.min(initial=np.inf, where=tiles != 0))
    black = xp.where(darkest > 256 * step, xp.maximum(black, larger), black)
    return Camera(added, black.astype(np.float32), least.astype(np.float32))


def _quantile(values: Numeric, where: Numeric, share: float | np.ndarray) -> Numeric:
    """Of the values in a mask, or 0 if there are none."""
    xp, last = values.__array_namespace__(), where.sum() - 1
    ranked = xp.sort(xp.where(where, values, np.inf).ravel())
    ranked = xp.concatenate([xp.nan_to_num(ranked, posinf=0), xp.zeros(1, ranked.dtype)])
    rank = share * xp.maximum(last, 0)
    low, high = ranked[xp.floor(rank).astype(int)], ranked[xp.ceil(rank).astype(int)]
    return low + (high - low) * (rank % 1)


def _tissue(tiles: Numeric, grid: Grid) -> Tissue:
    """NaN where it meets padding."""
    xp, pooling = tiles.__array_namespace__(), Pooling.of(grid)._replace(lag=(1, 1))
    if min(np.floor_divide(tiles.shape[-2:], pooling.size)) > 4 * REACH:
        height, width = np.subtract(tiles.shape[-2:], 1) // pooling.size * pooling.size + 1
        wide = tiles[..., :height, :width]
    else:
        around = pooling.around(Box.whole(tiles.shape))
        more = zip(np.negative(around.start), np.subtract(around.stop, tiles.shape), strict=True)
        wide = xp.pad(tiles, list(more), "symmetric")
    return measure_tissue(xp.where(wide == 0, np.float32("nan"), wide), pooling)
