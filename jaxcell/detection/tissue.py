"""Tell tissue from the empty medium around it, erring on the side of tissue."""

import math

import numpy as np
from scipy import ndimage

from jaxcell._core import Box, Grid, round_up
from jaxcell._core.progress import BlockProgress
from jaxcell.blockwise import Block, Budget, Layout, Threads, run_blocks
from jaxcell.io import Volume
from jaxcell.io.cache import cached, unit_of
from jaxcell.models import Levels
from jaxcell.models.levels import BLOB_IN_NOISE
from jaxcell.models.sample import read_binned

MAX_MASK_VOXELS = 1 << 22
TILE_VOXELS = 1 << 23
# In diameters: a bin keeps a cell's brightness, and the mask's voxel is a pool of bins.
BIN, POOL = 0.5, 1.5
MEDIUM_QUANTILE = 0.05
# Tissue is what rises above the medium by this share of a typical cell's contrast.
SHARE_OF_CONTRAST = 0.15


def find_tissue(
    volume: Volume, diameter: float, dark: bool, levels: Levels, budget: Budget
) -> np.ndarray:
    """A coarse mask over the whole of `volume`, which may be a coarse level of the image.

    The bar is set by the cells, and not by the histogram, which one bright structure would sway.
    """
    brightest, mean = _pooled(volume, diameter, -1 if dark else 1, budget)
    varies = ~np.isclose(brightest, mean, atol=0)  # padding is no medium
    medium = np.quantile(mean[varies] if varies.any() else mean, MEDIUM_QUANTILE)
    contrast = max(levels.contrast, BLOB_IN_NOISE * levels.noise)
    mask = varies & (brightest > medium + SHARE_OF_CONTRAST * contrast)
    return ndimage.binary_fill_holes(ndimage.maximum_filter(mask, 5)) if mask.any() else ~mask


def _pooled(volume: Volume, diameter: float, sign: int, budget: Budget) -> tuple[np.ndarray, ...]:
    """The brightest and the mean of each pool's bins."""
    size = np.array(volume.known_voxel_size)
    binning = np.clip(np.rint(BIN * diameter / size), 1, volume.shape).astype(int)
    grid = Grid(volume.known_voxel_size, diameter, tuple(binning.tolist()))
    shape, extent = grid.covering(volume.shape), math.prod(size * volume.shape)
    pool = round_up(
        max(POOL * diameter, (extent / MAX_MASK_VOXELS) ** (1 / volume.ndim)) / (size * binning), 1
    )
    tile = np.array(round_up(np.divide(unit_of(volume), binning), 1))
    side = math.isqrt(TILE_VOXELS // math.prod([*tile[:-2], *binning]))
    tile[-2:] = np.maximum(tile[-2:], side)
    layout, window = Layout.tiles(shape, tuple(tile.tolist())), tuple(tile * binning)
    source = cached(volume, budget.caching(volume, window, 0, budget.memory / 8))
    progress = BlockProgress("Finding tissue", len(layout), math.prod(window))
    pools = round_up(np.divide(shape, pool), 1)
    brightest, total, count = np.full(pools, -np.inf, np.float32), np.zeros(pools), np.zeros(pools)

    def read(block: Block) -> np.ndarray:
        return sign * read_binned(source, grid, block.write)

    def reduce(block: Block, bins: np.ndarray) -> None:
        start = np.floor_divide(block.write.start, pool)
        parts = (brightest, np.maximum, bins), (total, np.add, bins), (count, np.add, bins * 0 + 1)
        for whole, operation, values in parts:
            for axis, (first, n) in enumerate(zip(block.write.start, pool, strict=True)):
                firsts = np.maximum(np.arange(-(first % n), bins.shape[axis], n), 0)
                values = operation.reduceat(values, firsts, axis)
            own = whole[Box.of(start, start + values.shape).slices]
            operation(own, values, out=own)

    for _ in run_blocks(layout, read, reduce, Threads(min(budget.cores, 4), 1)):
        progress.advance()
    return brightest, total / count
