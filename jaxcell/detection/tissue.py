"""Tell tissue from the empty medium around it, erring on the side of tissue."""

import math

import numpy as np
from scipy import ndimage

from jaxcell.blockwise import Block, Budget, Layout, Threads, run_blocks
from jaxcell.detection.sample import read_binned
from jaxcell.geometry import Box, Grid, round_up
from jaxcell.io import Volume
from jaxcell.io.cache import cached, unit_of
from jaxcell.progress import BlockProgress

MAX_MASK_VOXELS = 1 << 22
TILE_VOXELS = 1 << 23
# In diameters: a bin keeps a cell's brightness, and the mask's voxel is the brightest of its bins.
BIN, POOL = 0.5, 1.5
MEDIUM_QUANTILE = 0.05
# Tissue is brighter than the medium by this many deviations, or by this share of the usual.
IN_DEVIATIONS, SHARE_OF_TISSUE = 10.0, 0.1


def find_tissue(volume: Volume, diameter: float, dark: bool, budget: Budget) -> np.ndarray:
    """A coarse mask over the whole of `volume`, which may be a coarse level of the image."""
    brightest = _overview(volume, diameter, -1 if dark else 1, budget)
    medium, bright = np.quantile(brightest, [MEDIUM_QUANTILE, 0.999])
    tissue = np.median(brightest[brightest >= medium + SHARE_OF_TISSUE * (bright - medium)])
    rise = SHARE_OF_TISSUE * (tissue - medium)
    deviation = brightest[brightest <= medium + rise].std()
    mask = brightest > medium + min(rise, IN_DEVIATIONS * deviation)
    if not mask.any():
        return ~mask
    return ndimage.binary_fill_holes(ndimage.maximum_filter(mask, 5))


def _overview(volume: Volume, diameter: float, sign: int, budget: Budget) -> np.ndarray:
    size = np.array(volume.known_voxel_size)
    binning = np.clip(np.rint(BIN * diameter / size), 1, volume.shape).astype(int)
    grid = Grid(volume.known_voxel_size, diameter, tuple(binning.tolist()))
    steps, extent = grid.covering(volume.shape), math.prod(size * volume.shape)
    pool = round_up(
        max(POOL * diameter, (extent / MAX_MASK_VOXELS) ** (1 / volume.ndim)) / (size * binning), 1
    )
    tile = np.array(round_up(np.divide(unit_of(volume), binning), 1))
    side = math.isqrt(TILE_VOXELS // math.prod([*tile[:-2], *binning]))
    tile[-2:] = np.maximum(tile[-2:], side)
    layout, window = Layout.tiles(steps, tuple(tile.tolist())), tuple(tile * binning)
    source = cached(volume, budget.caching(volume, window, 0, budget.memory / 8))
    progress = BlockProgress("Finding tissue", len(layout), math.prod(window))
    brightest = np.full(round_up(np.divide(steps, pool), 1), -np.inf, np.float32)

    def reduce(block: Block, bins: np.ndarray) -> tuple[Box, np.ndarray]:
        box, bins = block.write, sign * bins
        for axis, (span, n) in enumerate(zip(box.slices, pool, strict=True)):
            starts = np.maximum(np.arange(-(span.start % n), box.shape[axis], n), 0)
            bins = np.maximum.reduceat(bins, starts, axis)
        start = np.floor_divide(box.start, pool)
        return Box.of(start, start + bins.shape), bins

    def read(block: Block) -> np.ndarray:
        return read_binned(source, grid, block.write)

    for box, bins in run_blocks(layout, read, reduce, Threads(min(budget.cores, 4), 1)):
        brightest[box.slices] = np.maximum(brightest[box.slices], bins)
        progress.advance()
    return brightest
