"""Detection without a network: the scales, and what tells a blob from noise."""

import math
from typing import Any

import numpy as np
from scipy import ndimage

from jaxcell.channels import Channels
from jaxcell.config import DetectorConfig
from jaxcell.contrast import Pooling, Tissue
from jaxcell.geometry import Grid, Shape
from jaxcell.peaks import gaussian_sigmas, gaussian_taps

RATIO = 1.4
# A blob's least contrast, and its least height in deviations of the noise after the DoG.
THRESHOLD, THRESHOLD_IN_NOISE = 0.15, 7.0
# The highest score that smooth noise is taken to reach. A rougher texture is other cells.
MAX_GRAIN = 0.26
HOT_RATIO = 2.0
# The corner of a bright slab falls away in up to 73% of the directions.
MIN_ENCLOSED = 0.76


def blob_scales(grid: Grid, min_max: bool = False) -> DetectorConfig:
    """Three scales around the cell's radius. Those that only smooth, for min-max, are finer."""
    middle = grid.diameter / 2 / RATIO**min_max
    return DetectorConfig(middle / RATIO, middle * RATIO, RATIO, threshold=THRESHOLD)


def noise_bar(tissue: Tissue, unit: Any, sign: Any, grid: Grid, channels: Channels) -> Any:
    """For each pool, the score that its noise does not reach. `unit` is each channel's light."""
    xp, detector, own = unit.__array_namespace__(), blob_scales(grid), channels.grey(unit)
    gain = _noise_gain(grid, detector, *_far_from_faces(grid))[0] / detector.gain(grid.ndim)

    def reached_by(each: Any) -> Any:
        noise = xp.sqrt(sum((w * each[i]) ** 2 for i, w in enumerate(channels.weights))) / own
        if channels.background is not None:  # a difference has the noise of both
            noise = xp.hypot(noise, each[-1] / unit[-1])
        return THRESHOLD_IN_NOISE * float(gain) * noise

    grain = tissue.texture * math.sqrt(math.prod(Pooling.of(grid).size))
    if grid.ndim == 3:  # noise that is smooth within planes is likely to be so across them
        grain = grain * xp.sqrt(grain / (tissue.noise + 1e-30))
    # Transmitted light is plentiful, so its texture is never noise.
    return xp.maximum(
        reached_by(tissue.noise), xp.minimum(reached_by(grain), MAX_GRAIN * (sign > 0))
    )


def without_hot_voxels(image: Any, left: Any, right: Any, level: Any) -> Any:
    """No step of a cell rises many times higher over the tissue than both of its neighbours."""
    xp = image.__array_namespace__()
    beside = xp.maximum(left, right)
    most = beside + HOT_RATIO * xp.abs(beside - level) + xp.abs(level)
    return xp.minimum(image, most)


def above_noise(
    positions: np.ndarray, score: np.ndarray, bar: np.ndarray, grid: Grid, shape: Shape
) -> np.ndarray:
    """The `bar` is higher near the volume's faces, where mirroring amplifies noise."""
    steps, detector = (
        np.clip(np.rint(positions).astype(int), 0, np.subtract(shape, 1)),
        blob_scales(grid),
    )
    louder = _noise_gain(grid, detector, steps, shape)
    return score > bar * louder / _noise_gain(grid, detector, *_far_from_faces(grid))


def _far_from_faces(grid: Grid) -> tuple[np.ndarray, Shape]:
    return np.full((1, grid.ndim), 1000), (2000,) * grid.ndim


def _noise_gain(
    grid: Grid, detector: DetectorConfig, steps: np.ndarray, shape: Shape
) -> np.ndarray:
    """The standard deviation of the finest DoG at `steps`, for white noise of deviation 1."""
    products = []
    taps = gaussian_taps(gaussian_sigmas(detector.radii[:2], grid.spacing))
    for pair, along, length in zip(taps, steps.T, shape, strict=True):
        size = min(length, pair.shape[1])
        fine, coarse = (ndimage.correlate1d(np.eye(size), weights, axis=0) for weights in pair)
        row = np.minimum(np.minimum(along, length - 1 - along), size // 2)
        products.append(np.stack([fine * fine, fine * coarse, coarse * coarse]).sum(axis=2)[:, row])
    return np.sqrt(np.maximum(np.array([1, -2, 1]) @ math.prod(products), 1e-12))
