"""Reading on the working grid, and the fixed sample from which a volume's levels come."""

import math

import numpy as np

from jaxcell.geometry import Box, Grid
from jaxcell.intensity import bin_voxels
from jaxcell.io import Volume

SAMPLE_STEPS = 1 << 22
TILE_STEPS = 1 << 17


def read_bins(volume: Volume, grid: Grid, steps: Box) -> np.ndarray:
    """The voxels under a box of the grid, mirrored where the box overhangs the volume."""
    box = steps.scaled(grid.binning)
    voxels = volume.read(box.clipped(volume.shape))
    missing = [(0, n - m) for n, m in zip(box.shape, voxels.shape, strict=True)]
    return voxels if voxels.shape == box.shape else np.pad(voxels, missing, "symmetric")


def sample_boxes(volume: Volume, grid: Grid) -> list[Box]:
    """Boxes of the grid: all of a small volume, or a seeded sample of a large one."""
    shape = np.array(grid.covering(volume.shape))
    boxes = [Box.whole(tuple(shape))]
    if math.prod(shape.tolist()) > SAMPLE_STEPS:
        cell = np.array(grid.cell)
        side = np.ceil(cell * (TILE_STEPS / cell.prod()) ** (1 / grid.ndim)).astype(int)
        counts = np.maximum(shape // side, 1)
        # One tile from each of many equal runs, so that no part of the volume is passed over.
        total = math.prod(counts.tolist())
        runs = np.linspace(0, total, min(total, SAMPLE_STEPS // TILE_STEPS) + 1).astype(int)
        chosen = np.random.default_rng(0).integers(runs[:-1], runs[1:])
        corners = np.stack(np.unravel_index(chosen, counts), axis=1) * side
        boxes = [Box.of(corner, np.minimum(corner + side, shape)) for corner in corners]
    return boxes


def sample_tiles(volume: Volume, grid: Grid, dark: bool) -> list[np.ndarray]:
    """The sample, binned and with bright cells."""
    sign, boxes = -1 if dark else 1, sample_boxes(volume, grid)
    return [sign * bin_voxels(read_bins(volume, grid, box), grid.binning) for box in boxes]
