"""Reading on the working grid, and the fixed sample from which a volume's levels come."""

import math
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from jaxcell.camera import grey_step
from jaxcell.geometry import Box, Grid, Shape
from jaxcell.intensity import PATCH_IN_CELLS, bin_voxels
from jaxcell.io import Volume

SAMPLE_STEPS = 1 << 22
TILES, SLABS, RANDOM_DRAWS = 32, 8, 8
PIECE_VOXELS = 1 << 24


def read_bins(volume: Volume, grid: Grid, steps: Box) -> np.ndarray:
    """The voxels under a box of the grid."""
    return read_mirrored(volume, steps.scaled(grid.binning))


def read_mirrored(volume: Volume, box: Box) -> np.ndarray:
    """The box may overhang the volume."""
    there = box.clipped(volume.shape)
    voxels = volume.read(there)
    missing = [*zip(there.within(box).start, np.subtract(box.stop, there.stop), strict=True)]
    missing += [(0, 0)] * (voxels.ndim - volume.ndim)
    return voxels if there == box else np.pad(voxels, missing, "symmetric")


def read_binned(volume: Volume, grid: Grid, steps: Box) -> np.ndarray:
    """In pieces, because large cells have many voxels to a step."""
    rows = max(1, PIECE_VOXELS * steps.shape[0] // steps.scaled(grid.binning).size)
    pieces = (
        steps & Box((row, *steps.start[1:]), (row + rows, *steps.stop[1:]))
        for row in range(steps.start[0], steps.stop[0], rows)
    )
    return np.concatenate([bin_voxels(read_bins(volume, grid, p), grid.binning) for p in pieces])


class Sample(NamedTuple):
    """All of a small volume, or seeded tiles of a large one: boxes of `grid`, and their bins.

    `tiles` are grey. `channels` has the tiles of each channel, and `step` parts the grey levels.
    """

    grid: Grid
    boxes: list[Box]
    tiles: list[np.ndarray]
    channels: list[list[np.ndarray]]
    step: float

    @classmethod
    def of(cls, volume: Volume, grid: Grid) -> "Sample":
        """Constant tiles are padding. Where nearly all are, more are drawn."""
        boxes: list[Box] = []
        tiles: list[np.ndarray] = []
        stacks: list[np.ndarray] = []
        filled = 0.0
        for draws, drawn in enumerate(_draws(grid.covering(volume.shape), grid), 1):
            for box in drawn:
                stack = np.ascontiguousarray(volume.by_channel(read_binned(volume, grid, box)))
                tile = volume.channels.grey(stack)
                if not is_constant(tile):
                    boxes.append(box)
                    tiles.append(tile)
                    stacks.append(stack)
                    # A tile that grazes the tissue counts for little.
                    filled += np.count_nonzero(np.diff(tile)) / tile.size
            if len(tiles) >= TILES or filled >= (TILES / 8 if draws < RANDOM_DRAWS else 1):
                break
        boxes, tiles, stacks = boxes or [box], tiles or [tile], stacks or [stack]
        channels = [list(each) for each in zip(*stacks, strict=True)]
        return cls(grid, boxes, tiles, channels, _step(volume, grid, boxes[-1], tiles[-1]))


def _step(volume: Volume, grid: Grid, box: Box, tile: np.ndarray) -> float:
    """Of computed values, from the voxels themselves where a tile varies."""
    if volume.dtype.base.kind != "f":
        return 1.0
    varying = np.flatnonzero(np.diff(tile.ravel()))
    middle = np.add(np.unravel_index(varying[len(varying) // 2 :][:1].sum(), tile.shape), box.start)
    near = Box.of(middle, middle + 1).grown((1, 24, 24)[-grid.ndim :]) & box
    return grey_step(read_bins(volume, grid, near))


def is_constant(values: np.ndarray) -> bool:
    """A few voxels mostly settle it. Channels of different values count as varying."""
    first = values[(0,) * values.ndim]
    some = values[tuple(slice(None, None, -(-n // 8)) for n in values.shape)]
    return bool((some == first).all() and values.min() == values.max())


def tile_shape(grid: Grid) -> Shape:
    """Thin in 3D, because many files are decoded plane by plane."""
    cell = np.array(grid.cell)
    depth = [2 * math.ceil(PATCH_IN_CELLS * max(cell[0], 1))][: grid.ndim - 2]
    across = cell[-2:] * math.sqrt(SAMPLE_STEPS / TILES / math.prod(depth) / cell[-2:].prod())
    return (*depth, *np.ceil(across).astype(int).tolist())


def _draws(shape: Shape, grid: Grid) -> Iterator[list[Box]]:
    """Random draws of tiles that lie in a few slabs, and then every tile in turn."""
    if math.prod(shape) <= SAMPLE_STEPS:
        yield [Box.whole(shape)]
        return
    side = np.minimum(tile_shape(grid), shape)
    counts = -(-np.array(shape) // side)
    per_slab, rng = math.prod(counts[1:].tolist()), np.random.default_rng(0)

    def spread(total: int, count: int) -> np.ndarray:
        """One from each of many equal runs, so that no part of the volume is passed over."""
        runs = np.linspace(0, total, min(total, count) + 1).astype(int)
        return rng.integers(runs[:-1], runs[1:])

    def tiles(indices: Iterable[int]) -> list[Box]:
        corners = np.stack(np.unravel_index(list(indices), counts), axis=1) * side
        return [Box.of(c, c + side) for c in np.minimum(corners, np.subtract(shape, side))]

    for _ in range(RANDOM_DRAWS):
        slabs = spread(counts[0], max(SLABS, TILES // per_slab) if grid.ndim == 3 else TILES)
        each = TILES // len(slabs)
        yield tiles(z * per_slab + i for z in slabs for i in spread(per_slab, each))
    for first in range(0, total := int(counts[0]) * per_slab, TILES):
        yield tiles(range(first, min(first + TILES, total)))
