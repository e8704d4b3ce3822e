"""The map that a network learns to draw: a Gaussian, or a blurred disk, on each point."""

import numpy as np
from scipy import special
from scipy.spatial import KDTree

from jaxcell._core import Box, Lengths, Shape

# Neighbours stay this many σ apart, so that their peaks do not merge.
SEPARATION = 3.5


def adaptive_sigmas(points: np.ndarray, sigma: float, least: float) -> np.ndarray:
    """`sigma` for each point in µm, narrowed down to `least` where another point is near."""
    if len(points) < 2:
        return np.full(len(points), sigma)
    nearest = KDTree(points).query(points, k=2)[0][:, 1]
    return np.clip(nearest / SEPARATION, least, sigma)


def draw_gaussians(
    shape: Shape, points: np.ndarray, sigmas: np.ndarray, spacing: Lengths
) -> np.ndarray:
    """The maximum of Gaussians of height 1 at `points` (in voxels), with `sigmas` in µm.

    No Gaussian is narrower than 0.6 voxels, or one between two planes would vanish.
    """
    canvas = np.zeros(np.prod(shape), np.float32)
    if len(points):
        widths = np.maximum(sigmas[:, None] / spacing, 0.6)
        values, index = np.ones((len(points), 1), np.float32), np.zeros((len(points), 1), int)
        for axis, length in enumerate(shape):
            half = round(2.7 * widths[:, axis].max())
            along = np.rint(points[:, [axis]]).astype(int) + np.arange(-half, half + 1)
            bell = np.exp(-0.5 * ((along - points[:, [axis]]) / widths[:, [axis]]) ** 2)
            bell = (bell * ((along >= 0) & (along < length))).astype(np.float32)
            values = (values[:, :, None] * bell[:, None]).reshape(len(points), -1)
            index = index[:, :, None] * length + np.clip(along, 0, length - 1)[:, None]
            index = index.reshape(len(points), -1)
        np.maximum.at(canvas, index.ravel(), values.ravel())
    return canvas.reshape(shape)


def draw_disks(
    shape: Shape, points: np.ndarray, radius: float, sigma: float, spacing: Lengths
) -> np.ndarray:
    """The maximum of disks or balls at `points` (in voxels), blurred by a Gaussian; both in µm."""
    canvas = np.zeros(shape, np.float32)
    distances = np.linspace(0, radius + 4 * sigma, 100)
    # The share of a Gaussian around a voxel that falls in the disk.
    profile = special.chndtr((radius / sigma) ** 2, len(shape), (distances / sigma) ** 2)
    for point in points:
        box = (
            Box.of(point, point + 2)
            .grown(np.ceil(distances[-1] / np.array(spacing)))
            .clipped(shape)
        )
        axes = zip(np.ogrid[box.slices], point, spacing, strict=True)
        away = np.sqrt(sum(((along - at) * step) ** 2 for along, at, step in axes))
        canvas[box.slices] = np.maximum(
            canvas[box.slices], np.interp(away, distances, profile, right=0)
        )
    return canvas
