"""Plain phantoms: soft balls at known centres, for the demo and for tests."""

import numpy as np
from scipy import special
from scipy.spatial import KDTree

from jaxcell.geometry import Box, Lengths, Shape


def scatter_cells(
    shape: Shape, voxel_size: Lengths, count: int, apart: float, rng: np.random.Generator
) -> np.ndarray:
    """Up to `count` random centres in voxels, at least `apart` µm from each other."""
    centres = rng.uniform(0, np.subtract(shape, 1), (8 * count, len(shape)))
    tree = KDTree(centres * voxel_size)
    free, chosen = np.ones(len(centres), bool), list[int]()
    for i, position in enumerate(tree.data):
        if free[i] and len(chosen) < count:
            chosen.append(i)
            free[tree.query_ball_point(position, apart)] = False
    return centres[chosen]


def draw_cells(
    shape: Shape,
    voxel_size: Lengths,
    centres: np.ndarray,
    diameter: float,
    rng: np.random.Generator,
) -> np.ndarray:
    """Soft ellipsoids of varied size and brightness, near 1 on a background of 0."""
    image = np.zeros(shape, np.float32)
    for centre in centres:
        radii = (
            diameter / 2 * rng.uniform(0.85, 1.1) * rng.uniform(0.9, 1.1, len(shape)) / voxel_size
        )
        box = Box.of(centre, centre + 2).grown(np.ceil(1.8 * radii)).clipped(shape)
        axes = zip(np.ogrid[box.slices], centre, radii, strict=True)
        distance = np.sqrt(sum(((along - c) / radius) ** 2 for along, c, radius in axes))
        cell = rng.uniform(0.6, 1.4) * special.erfc((distance - 0.9) / 0.3) / 2
        image[box.slices] = np.maximum(image[box.slices], cell)
    return image


def photograph(cells: np.ndarray, rng: np.random.Generator, photons: float = 100) -> np.ndarray:
    """A 16-bit camera's image: a dim background, shot noise, read noise and an offset."""
    counts = rng.poisson(photons * (0.4 + cells)) + rng.normal(100, 3, cells.shape)
    return np.clip(np.rint(counts), 0, 65535).astype(np.uint16)


def make_phantom(
    shape: Shape, voxel_size: Lengths, diameter: float, count: int, seed: int = 0
) -> tuple[np.ndarray, np.ndarray]:
    """An image of up to `count` cells, some touching, and their centres in voxels."""
    rng = np.random.default_rng(seed)
    centres = scatter_cells(shape, voxel_size, count, 0.85 * diameter, rng)
    return photograph(draw_cells(shape, voxel_size, centres, diameter, rng), rng), centres
