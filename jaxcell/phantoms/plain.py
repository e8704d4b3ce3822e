"""Plain phantoms: soft balls at known centres, for the demo and for tests."""

import numpy as np
from jaxtyping import Real
from scipy import special
from scipy.spatial import KDTree

from jaxcell._core import Box, Lengths, Shape

Centres = Real[np.ndarray, "cells axes"]
Picture = Real[np.ndarray, "*space"]


def scatter_cells(
    shape: Shape, voxel_size: Lengths, count: int, apart: float, rng: np.random.Generator
) -> Centres:
    """Random centres in voxels, which keep their distance.

    Args:
        shape: Of the image.
        voxel_size: In µm.
        count: How many, if there is room.
        apart: The least distance in µm.
        rng: The source of chance.

    >>> scatter_cells((50, 50), (1, 1), 3, 10, np.random.default_rng(0)).shape
    (3, 2)
    """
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
    centres: Centres,
    diameter: float,
    rng: np.random.Generator,
) -> Picture:
    """Soft ellipsoids of varied size and brightness, near 1 on a background of 0.

    Args:
        shape: Of the image.
        voxel_size: In µm.
        centres: In voxels.
        diameter: In µm.
        rng: The source of chance.

    >>> image = draw_cells((9, 9), (1, 1), np.array([[4, 4]]), 5, np.random.default_rng(0))
    >>> int(image.argmax())
    40
    """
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


def photograph(cells: Picture, rng: np.random.Generator, photons: float = 100) -> Picture:
    """A 16-bit camera's image: a dim background, shot noise, read noise and an offset.

    Args:
        cells: From `draw_cells`.
        rng: The source of chance.
        photons: From a voxel of brightness 1.

    >>> round(photograph(np.zeros((99, 99)), np.random.default_rng(0)).mean())
    140
    """
    counts = rng.poisson(photons * (0.4 + cells)) + rng.normal(100, 3, cells.shape)
    return np.clip(np.rint(counts), 0, 65535).astype(np.uint16)


def make_phantom(
    shape: Shape, voxel_size: Lengths, diameter: float, count: int, seed: int = 0
) -> tuple[Picture, Centres]:
    """An image of cells, some touching, and their centres in voxels.

    Args:
        shape: Of the image.
        voxel_size: In µm.
        diameter: In µm.
        count: How many cells, if there is room.
        seed: The same seed gives the same image.

    >>> image, centres = make_phantom((16, 48, 48), (2, 1, 1), diameter=10, count=5)
    >>> image.dtype.name, centres.shape
    ('uint16', (5, 3))
    """
    rng = np.random.default_rng(seed)
    centres = scatter_cells(shape, voxel_size, count, 0.85 * diameter, rng)
    return photograph(draw_cells(shape, voxel_size, centres, diameter, rng), rng), centres
