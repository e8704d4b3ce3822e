"""A count that is corrected by a random sample of boxes in which every cell was checked.

Boxes are drawn with replacement, partly in proportion to the cells found in them. The estimate is
the found cells times the ratio of true to found in the sample, each box weighed by one over its
chance. It holds for any detector, and is narrow for a good one.
"""

from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np
from scipy import stats

from jaxcell._core import Box, Shape
from jaxcell.atlas.searched import Searched
from jaxcell.atlas.slabs import Slab

# This share of the draws goes by size alone, so that what the detector missed is sampled too.
BY_SIZE = 0.5
# A box holds about this many cells where they are, and has sides of so many diameters.
CELLS_IN_A_BOX, SIDES = 15, {2: (5, 40), 3: (3, 14)}
MIN_BOXES, MAX_TILES = 8, 20_000_000


class Draw(NamedTuple):
    image: str
    box: Box
    chance: float


class Estimate(NamedTuple):
    cells: float
    low: float
    high: float


def box_shape(cell: np.ndarray, each: Sequence[np.ndarray], shapes: Sequence[Shape]) -> np.ndarray:
    """From a `cell`'s width in voxels, and the points and the shape of each image."""
    widths = np.geomspace(*SIDES[len(cell)], 7)
    fine = [
        w
        for w in widths
        if sum(np.prod(np.ceil(s / np.ceil(w * cell))) for s in shapes) <= MAX_TILES
    ]
    for width in fine:
        side = np.ceil(width * cell).astype(int)
        counts = np.concatenate(
            [
                np.unique(_tiles(p, side, s), return_counts=True)[1]
                for p, s in zip(each, shapes, strict=True)
            ]
        )
        if counts.sum() and counts @ counts >= CELLS_IN_A_BOX * counts.sum():
            return side
    return np.ceil(widths[-1] * cell).astype(int)


def _tiles(points: np.ndarray, side: np.ndarray, shape: Shape) -> np.ndarray:
    tiles = np.floor(points + 0.5).astype(int) // side
    return np.ravel_multi_index(tuple(tiles.T), -(-np.array(shape) // side), mode="clip")


def draw_boxes(
    slabs: Sequence[Slab], diameter: float, count: int, rng: np.random.Generator
) -> list[Draw]:
    """From all that was searched in these images."""
    shapes = [slab.image.shape or () for slab in slabs]
    side = box_shape(
        diameter / np.array(slabs[0].image.voxel_size), [s.points for s in slabs], shapes
    )
    grids, found, sizes = [tuple(-(-np.array(shape) // side)) for shape in shapes], [], []
    for slab, shape, grid in zip(slabs, shapes, grids, strict=True):
        found.append(np.bincount(_tiles(slab.points, side, shape), minlength=np.prod(grid)))
        if searched := Searched.of(slab.image):
            shares = searched.shares(Box.whole(grid), tuple(side * slab.image.voxel_size))
        else:
            lengths = (
                np.minimum(n - s * np.arange(g), s) / s
                for n, s, g in zip(shape, side, grid, strict=True)
            )
            shares = reduce(np.multiply.outer, lengths)
        sizes.append(shares.ravel().astype(float))
    cells, room = np.concatenate(found), np.concatenate(sizes)
    chances = BY_SIZE * room / room.sum() + (1 - BY_SIZE) * cells / cells.sum().clip(1)
    chances /= chances.sum()
    firsts, draws = np.cumsum([0, *map(len, found)]), []
    for tile in rng.choice(len(chances), count, p=chances):
        i = int(firsts.searchsorted(tile, "right")) - 1
        start = side * np.unravel_index(tile - firsts[i], grids[i])
        draws.append(
            Draw(
                slabs[i].name, Box.of(start, start + side).clipped(shapes[i]), float(chances[tile])
            )
        )
    return draws


def corrected(total: float, found: np.ndarray, true: np.ndarray, chances: np.ndarray) -> Estimate:
    """With its 95% interval, from the found and the true cells in each box that was drawn.

    It is NaN where too few boxes hold a cell. The variance is the jackknife's, and that of one more
    mistake, since a few boxes without any do not show that there are none.
    """
    x, y, count = found / chances, true / chances, len(chances)
    holding = int((found + true > 0).sum())
    if holding < MIN_BOXES or np.count_nonzero(x) < 2:
        return Estimate(np.nan, np.nan, np.nan)
    others = (y.sum() - y) / (x.sum() - x)
    variance = (count - 1) * others.var() + (np.mean(1 / chances[found + true > 0]) / x.sum()) ** 2
    factor = y.sum() / x.sum()
    half = stats.t.ppf(0.975, holding - 1) * np.sqrt(variance)
    # The ends lie an equal ratio from the estimate: a sample more often lacks a rare, rich box.
    middle = np.hypot(factor, half)
    return Estimate(total * factor, total * (middle - half), total * (middle + half))
