"""Detection without a network: the scales, and a threshold from the image's noise."""

import math

import numpy as np
from scipy import ndimage

from jaxcell.config import DetectorConfig
from jaxcell.detection.scan import Candidates
from jaxcell.geometry import Grid, Shape
from jaxcell.intensity import Levels
from jaxcell.peaks import gaussian_sigmas, gaussian_taps

RATIO = 1.4
THRESHOLD_IN_NOISE = 7.0
# In packed tissue the grain is mostly cells, and must not lift the threshold past this.
MAX_SHARE_OF_CONTRAST = 0.27
# The corner of a bright slab falls away in up to 73% of the directions.
MIN_ENCLOSED = 0.76


def blob_scales(grid: Grid, min_max: bool = False) -> DetectorConfig:
    """Three scales around the cell's radius. Those that only smooth, for min-max, are finer."""
    middle = grid.diameter / 2 / RATIO**min_max
    return DetectorConfig(middle / RATIO, middle * RATIO, RATIO)


def blob_threshold(grid: Grid, levels: Levels) -> float:
    """A threshold that noise does not reach."""
    detector = blob_scales(grid)
    gain = _noise_gain(grid, detector, *_far_from_faces(grid))[0] / detector.gain(grid.ndim)
    low, high = (THRESHOLD_IN_NOISE * gain * spread for spread in (levels.noise, levels.grain))
    return float(np.clip(MAX_SHARE_OF_CONTRAST * levels.contrast or high, low, high))


def true_blobs(found: Candidates, grid: Grid, shape: Shape, detector: DetectorConfig) -> Candidates:
    """Drop edges and corners, and the noise that mirroring amplifies near the volume's faces."""
    steps = np.clip(np.rint(found.positions).astype(int), 0, np.subtract(shape, 1))
    louder = _noise_gain(grid, detector, steps, shape)
    louder /= _noise_gain(grid, detector, *_far_from_faces(grid))
    return found.select(
        (found.enclosed >= MIN_ENCLOSED) & (found.score > detector.threshold * louder)
    )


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
