"""Where an image holds no data: the constant filling that stitchers, warps and scanners add."""

import math
import zlib

import numpy as np

from jaxcell._core import Box, Shape, round_up
from jaxcell.blockwise import Block, Mask, Result, Results
from jaxcell.io import open_image
from jaxcell.models import Frame
from jaxcell.models.contrast import Pooling
from jaxcell.models.filters import box_filter

# It is looked for at up to this many points, evenly spread. The journal keeps them as a part of
# their own, whose number is this much higher.
MAX_POINTS, PADDING_PART = 1 << 22, 1 << 30
# In diameters: the least width of padding, and how near to it a cell counts as beside it.
LEAST_WIDTH, BESIDE = 1.5, 1.0
# With more of the cells beside it, what is flat is their own background, as after a subtraction.
MOST_BESIDE = 0.5


def lattice_of(frame: Frame) -> Shape:
    """Along the axes of the view."""
    zoom = min(1, (MAX_POINTS / math.prod(frame.bins)) ** (1 / frame.grid.ndim))
    return round_up(np.multiply(frame.bins, zoom), 1)


def flat_points(frame: Frame, block: Block, voxels: np.ndarray) -> Result | None:
    """Those of a block around which the image is constant, from what `read_around` gives."""
    grid, counts = frame.grid, lattice_of(frame)
    steps, write = np.divide(frame.view.shape, counts), block.write.scaled(grid.binning)
    ends = np.ceil(np.array([write.start, write.stop]) / steps - 0.5)
    box = Box.of(*ends).clipped(counts)
    if not box.size:
        return None
    first = Pooling.of(grid).around(block.read).scaled(grid.binning).start
    spans = zip(box.slices, steps, first, strict=True)
    *planes, y, x = (((np.r_[span] + 0.5) * step).astype(int) - a for span, step, a in spans)

    def same(a: np.ndarray, b: np.ndarray) -> np.ndarray:
        return np.abs(a - b) <= 1e-6 * np.abs(b) if voxels.dtype.kind == "f" else a == b

    # In most images the first neighbour settles nearly every point.
    rows = voxels[np.ix_(*planes, y)]
    centres = rows.take(x, grid.ndim - 1)
    beside = same(rows.take(x + 1, grid.ndim - 1), centres)
    is_flat = np.asarray(beside.reshape(*box.shape, -1).all(axis=-1))
    left = np.nonzero(is_flat)
    *z, y, x = (along[i] for along, i in zip((*planes, y, x), left, strict=True))
    # A coarse lattice can afford a wider look, which tells padding from a dark, quiet image.
    side, centres, still = int(np.clip(steps[-2:].min(), 2, 4)), centres[left], is_flat[left]
    for dy, dx in list(np.ndindex(side, side))[2:]:
        each = same(voxels[*z, y + dy, x + dx], centres)
        still &= each if each.ndim == 1 else each.all(axis=-1)
        if not still.any():
            return None
    is_flat[left] = still
    return Result(box, raster=zlib.compress(is_flat.tobytes(), 1))


def unpadded(frame: Frame, flat: Results, positions: np.ndarray) -> Mask | None:
    """None where the image has no padding. `positions` are those of its cells."""
    if not len(flat):
        return None
    counts = lattice_of(frame)
    cell = frame.grid.diameter / frame.view.extent * counts
    # Within planes, since a missing plane is padding too.
    width = (1, *np.maximum(np.rint(LEAST_WIDTH * cell[-2:]), 3).astype(int).tolist())[
        -len(counts) :
    ]
    is_flat = flat.raster(Box.whole(counts))
    padding = box_filter(np.maximum, box_filter(np.minimum, is_flat, width), width, late=True)
    if not padding.any() or padding.all():
        return None
    reach = (1, *(2 * np.ceil(BESIDE * cell[-2:]) + 1).astype(int).tolist())[-len(counts) :]
    near, back = box_filter(np.maximum, padding, reach), np.argsort(frame.order).tolist()
    some = positions[:: len(positions) // 100_000 + 1]
    points = ((some + 0.5) / frame.volume.shape * np.take(counts, back)).astype(int)
    if len(points) and near.transpose(back)[tuple(points.T)].mean() > MOST_BESIDE:
        return None
    return Mask.read(
        open_image(padding.transpose(back) == 0, (1,) * len(counts)), frame.volume.shape
    )
