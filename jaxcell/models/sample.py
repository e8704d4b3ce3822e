"""Reading on the working grid, and the fixed sample from which a volume's levels come."""

import math
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from jaxcell._core import Box, Grid, Shape
from jaxcell._core.geometry import bin_voxels
from jaxcell.io import Volume
from jaxcell.io.views import read_mirrored
from jaxcell.models.camera import Camera, estimate_camera, grey_step
from jaxcell.models.levels import PATCH_IN_CELLS
from jaxcell.peaks.arrays import Scalar

SAMPLE_BINS = 1 << 22
TILES, SLABS, RANDOM_DRAWS = 32, 8, 8
PIECE_VOXELS, STEP_VOXELS = 1 << 24, 1 << 14


def read_bins(volume: Volume, grid: Grid, bins: Box) -> np.ndarray:
    """The voxels under a box of the grid."""
    return read_mirrored(volume, bins.scaled(grid.binning))


def read_binned(volume: Volume, grid: Grid, bins: Box) -> np.ndarray:
    """In pieces, because large cells have many voxels to a bin."""
    rows = max(1, PIECE_VOXELS * bins.shape[0] // bins.scaled(grid.binning).size)
    pieces = (
        bins & Box((row, *bins.start[1:]), (row + rows, *bins.stop[1:]))
        for row in range(bins.start[0], bins.stop[0], rows)
    )
    binned = [bin_voxels(read_bins(volume, grid, piece), grid.binning) for piece in pieces]
    return binned[0].__array_namespace__().concatenate(binned)


class Sample(NamedTuple):
    """All of a small volume, or seeded tiles of a large one: boxes of `grid`, and their bins.

    `values` are by channel and tile, and `step` parts their grey levels.
    """

    volume: Volume
    grid: Grid
    boxes: list[Box]
    values: Any
    step: Scalar

    @classmethod
    def of(cls, volume: Volume, grid: Grid) -> "Sample":
        """Constant tiles are padding. Where nearly all are, more are drawn."""
        varying: list[tuple[Box, np.ndarray]] = []
        filled = 0.0
        for draws, drawn in enumerate(_draws(grid.covering(volume.shape), grid), 1):
            for box in drawn:
                values = volume.by_channel(read_binned(volume, grid, box))
                if not is_constant(tile := volume.channels.grey(values)):
                    varying.append((box, values))
                    # A tile that grazes the tissue counts for little.
                    filled += np.count_nonzero(np.diff(tile)) / tile.size
            if len(varying) >= TILES or filled >= (TILES / 8 if draws < RANDOM_DRAWS else 1):
                break
        boxes, tiles = zip(*(varying or [(box, values)]), strict=True)
        step = _step(volume, grid, boxes[-1], volume.channels.grey(tiles[-1]))
        return cls(volume, grid, list(boxes), np.stack(tiles, axis=1), step)

    @classmethod
    def first_draw(cls, volume: Volume, grid: Grid) -> "Sample":
        """For a traced array, whose values cannot choose the tiles. It differs only in padding."""
        boxes = next(_draws(grid.covering(volume.shape), grid))
        values = jnp.stack([volume.by_channel(read_binned(volume, grid, b)) for b in boxes], axis=1)
        voxels = volume.read(Box.whole(volume.shape)).ravel()
        step = grey_step(voxels[:: len(voxels) // STEP_VOXELS + 1]) if _is_float(volume) else 1.0
        return cls(volume, grid, boxes, values, step)

    @property
    def tiles(self) -> np.ndarray:
        """In grey."""
        return self.volume.channels.grey(self.values)

    def camera(self, offset: int | None = None, dark: bool = False) -> Camera:
        """An `offset` of None is guessed. Pictures in colour or in 8 bits have none."""
        if self.volume.channels.colour or self.volume.dtype.base.itemsize == 1:
            offset = offset or 0
        xp = self.values.__array_namespace__()
        each = [estimate_camera(own, self.grid, self.step, offset, dark) for own in self.values]
        return Camera(*(xp.stack(values).min() for values in zip(*each, strict=True)))


def _is_float(volume: Volume) -> bool:
    return volume.dtype.base.kind == "f"


def _step(volume: Volume, grid: Grid, box: Box, tile: np.ndarray) -> float:
    """Of computed values, from the voxels themselves where a tile varies."""
    if not _is_float(volume):
        return 1.0
    varying = np.flatnonzero(np.diff(tile.ravel()))
    middle = np.add(np.unravel_index(varying[len(varying) // 2 :][:1].sum(), tile.shape), box.start)
    near = Box.of(middle, middle + 1).grown((1, 24, 24)[-grid.ndim :]) & box
    return float(grey_step(read_bins(volume, grid, near)))


def is_constant(values: np.ndarray) -> bool:
    """A few voxels mostly settle it. Channels of different values count as varying."""
    first = values[(0,) * values.ndim]
    some = values[tuple(slice(None, None, -(-n // 8)) for n in values.shape)]
    return bool((some == first).all() and values.min() == values.max())


def tile_shape(grid: Grid) -> Shape:
    """Thin in 3D, because many files are decoded plane by plane."""
    cell = np.array(grid.cell)
    depth = [2 * math.ceil(PATCH_IN_CELLS * max(cell[0], 1))][: grid.ndim - 2]
    across = cell[-2:] * math.sqrt(SAMPLE_BINS / TILES / math.prod(depth) / cell[-2:].prod())
    return (*depth, *np.ceil(across).astype(int).tolist())


def _draws(shape: Shape, grid: Grid) -> Iterator[list[Box]]:
    """Random draws of tiles that lie in a few slabs, and then every tile in turn."""
    if math.prod(shape) <= SAMPLE_BINS:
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
