"""A small copy of a volume of any size, in one pass."""

import math
from typing import Any

import numpy as np
from scipy import sparse

from jaxcell._core import Box, Shape, tiles_of
from jaxcell._core.progress import BlockProgress
from jaxcell.blockwise.budget import Budget, decoding_bytes
from jaxcell.blockwise.executor import Threads, run_blocks
from jaxcell.io import Volume
from jaxcell.io.cache import tile_for

# Of thin planes, this many for each new one tell its mean well enough.
PLANES_AVERAGED = 6
# A tile as stored, as floats, and what the first product leaves.
BYTES_PER_VOXEL = 20


def shrunk(volume: Volume, shape: Shape, budget: Budget, spent: float = 0) -> np.ndarray:
    """The mean of what each new voxel covers. `spent` bytes of the budget are in other use."""
    tile = tile_for(volume)
    weights = [_shares(old, new) for old, new in zip(volume.shape, shape, strict=True)]
    stride = volume.shape[0] // (PLANES_AVERAGED * shape[0])
    if volume.ndim == 3 and stride > 1 and (volume.chunks or (1,))[0] == 1:
        tile = (1, *tile[1:])
        kept = weights[0] * np.where(np.arange(volume.shape[0]) % stride == stride // 2, 1, 0)
        weights[0] = sparse.csc_array(kept / kept.sum(axis=1)[:, None], dtype=np.float32)
        weights[0].eliminate_zeros()
    is_read = np.diff(weights[0].indptr) > 0
    boxes = [box for box in tiles_of(volume.shape, tile) if is_read[box.start[0]]]

    each = BYTES_PER_VOXEL * boxes[0].size + decoding_bytes(volume)
    spent += 4 * math.prod(shape)
    budget.require(spent + 2 * each, volume.name)
    threads = (
        1 if volume.sequential else int(min((budget.memory - spent) // each - 1, budget.cores))
    )

    def shrink(box: Box) -> tuple[Box, np.ndarray]:
        values, spans = volume.read(box).astype(np.float32, copy=False), []
        for matrix, span in zip(weights, box.slices, strict=True):
            part = matrix[:, span]
            spans.append((part.indices.min(), part.indices.max() + 1))
            product = part[slice(*spans[-1])] @ values.reshape(len(values), -1)
            values = np.moveaxis(product.reshape(-1, *values.shape[1:]), 0, -1)
        return Box.of(*zip(*spans, strict=True)), values

    small = np.zeros(shape, np.float32)
    progress = BlockProgress("Downsampling", len(boxes), boxes[0].size)
    for box, values in run_blocks(boxes, shrink, lambda _, done: done, Threads(threads, 1)):
        small[box.slices] += values
        progress.advance()
    return small


def _shares(old: int, new: int) -> Any:
    """The share of each old voxel in each new one."""
    cuts = np.union1d(np.arange(old + 1) * new, np.arange(new + 1) * old)
    entries = np.diff(cuts) / old, (cuts[:-1] // old, cuts[:-1] // new)
    return sparse.csc_array(entries, dtype=np.float32)
