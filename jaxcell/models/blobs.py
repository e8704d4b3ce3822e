"""Detection without a network: the scales, and what tells a blob from noise."""

import math
from functools import cache

import numpy as np
from scipy import ndimage

from jaxcell._core import Channels, Grid, Shape
from jaxcell._core.compiling import Numeric
from jaxcell.models.card import DetectorConfig
from jaxcell.models.contrast import Pooling, Tissue
from jaxcell.peaks import gaussian_sigmas, gaussian_taps
from jaxcell.peaks.arrays import Scalar

RATIO = 1.4
# A blob's least contrast, and its least height in deviations of the noise after the DoG.
THRESHOLD, THRESHOLD_IN_NOISE = 0.15, 7.0
# The highest score that smooth noise is taken to reach. A rougher texture is other cells.
MAX_GRAIN = 0.26
HOT_RATIO = 2.0
# The corner of a bright slab falls away in up to 73% of the directions.
MIN_ENCLOSED = 0.76


def blob_scales(radius: float) -> DetectorConfig:
    """Three scales around a cell's radius."""
    return DetectorConfig(radius / RATIO, radius * RATIO, RATIO, threshold=THRESHOLD)


def noise_bar(
    tissue: Tissue, unit: Numeric, sign: Scalar, grid: Grid, channels: Channels
) -> Numeric:
    """For each pool, the score that its noise does not reach. `unit` is each channel's light."""
    xp, own = unit.__array_namespace__(), channels.grey(unit)
    gain = _inner_noise_gain(grid) / blob_scales(grid.diameter / 2).gain(grid.ndim)

    def reached_by(each: Numeric) -> Numeric:
        noise = xp.sqrt(sum((w * each[i]) ** 2 for i, w in enumerate(channels.weights))) / own
        if channels.background is not None:  # a difference has the noise of both
            noise = xp.hypot(noise, each[-1] / unit[-1])
        return THRESHOLD_IN_NOISE * gain * noise

    grain = tissue.texture * math.sqrt(math.prod(Pooling.of(grid).size))
    if grid.ndim == 3:  # noise that is smooth within planes is likely to be so across them
        grain = grain * xp.sqrt(grain / (tissue.noise + 1e-30))
    # Transmitted light is plentiful, so its texture is never noise.
    return xp.maximum(
        reached_by(tissue.noise), xp.where(sign > 0, xp.minimum(reached_by(grain), MAX_GRAIN), 0)
    )


def without_hot_voxels(image: Numeric, left: Numeric, right: Numeric, level: Numeric) -> Numeric:
    """No bin of a cell rises many times higher over the tissue than both of its neighbours."""
    xp = image.__array_namespace__()
    beside = xp.maximum(left, right)
    most = beside + HOT_RATIO * xp.abs(beside - level) + xp.abs(level)
    return xp.minimum(image, most)


def noise_near_faces(positions: Numeric, grid: Grid, shape: Shape) -> Numeric:
    """How many times louder noise is at these positions, because mirroring amplifies it."""
    xp = positions.__array_namespace__()
    bins = xp.clip(xp.rint(positions).astype(int), 0, np.subtract(shape, 1))
    return _noise_gain(grid, bins, shape) / _inner_noise_gain(grid)


@cache
def _inner_noise_gain(grid: Grid) -> float:
    return float(_noise_gain(grid, np.full((1, grid.ndim), 1000), (2000,) * grid.ndim)[0])


def _noise_gain(grid: Grid, bins: Numeric, shape: Shape) -> Numeric:
    """The standard deviation of the finest DoG at `bins`, for white noise of deviation 1."""
    xp, products = bins.__array_namespace__(), []
    taps = gaussian_taps(gaussian_sigmas(blob_scales(grid.diameter / 2).radii[:2], grid.spacing))
    for pair, along, length in zip(taps, bins.T, shape, strict=True):
        size = min(length, pair.shape[1])
        fine, coarse = (ndimage.correlate1d(np.eye(size), weights, axis=0) for weights in pair)
        by_row = np.stack([fine * fine, fine * coarse, coarse * coarse]).sum(axis=2)
        row = xp.minimum(xp.minimum(along, length - 1 - along), size // 2)
        products.append(xp.asarray(by_row)[:, row])
    return xp.sqrt(xp.maximum(xp.array([1, -2, 1]) @ math.prod(products), 1e-12))
