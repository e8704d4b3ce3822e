"""Write volumes as a sharded OME-Zarr pyramid, shard by shard."""

import math
from collections.abc import Callable
from itertools import product
from pathlib import Path

import numpy as np

from jaxcell._core.progress import BlockProgress
from jaxcell.blockwise.budget import Budget, decoding_bytes
from jaxcell.blockwise.executor import Threads, run_blocks
from jaxcell.blockwise.journal import Result, Results
from jaxcell.blockwise.layout import Layout
from jaxcell.blockwise.record import RunRecord
from jaxcell.io import Volume
from jaxcell.io.cache import cached
from jaxcell.io.ome_zarr import Pyramid

# Python, NumPy and the codecs.
RUNTIME_BYTES = 250_000_000
# A shard is held as voxels, as chunks and encoded.
WRITING_COPIES = 4
MAX_WRITERS = 8


class PyramidWriter:
    """`source(*index)` gives the volume of each time point and channel."""

    def __init__(self, pyramid: Pyramid, source: Callable[..., Volume], budget: Budget) -> None:
        self.pyramid, self.source = pyramid, source
        volume = source(*[0] * len(pyramid.counts))
        shard = math.prod(pyramid.levels[0].shard) * volume.dtype.itemsize
        room, writer = budget.memory - RUNTIME_BYTES - 3 * shard, WRITING_COPIES * shard
        budget.require(budget.memory - room + writer + decoding_bytes(volume), volume.name)
        writers = int(np.clip(room / 2 // writer, 1, min(budget.cores, MAX_WRITERS)))
        self.threads = Threads(1, writers)
        self.caching = budget.caching(volume, pyramid.levels[0].shard, 0, room - writers * writer)

    def write(self, folder: Path, record: RunRecord | None = None) -> None:
        """With a `record`, shards that are in it are kept, and new ones are added."""
        pyramid, done = self.pyramid, record.results() if record else Results([])
        parts = []
        for part, (level, index) in enumerate(product(pyramid.levels, np.ndindex(pyramid.counts))):
            layout = Layout.tiles(level.shape, level.shard)
            parts.append((level, index, layout, done.of_part(part).unfinished(layout)))
        count = sum(len(left) for *_, left in parts)
        progress = BlockProgress("Writing", count, math.prod(pyramid.levels[0].shard))
        for part, (level, index, layout, left) in enumerate(parts):
            if level is pyramid.levels[0]:
                read = cached(self.source(*index), self.caching).read
            else:
                read = pyramid.reducer(folder, level, index)
            write = pyramid.writer(folder, level, index)
            boxes = (layout[i].write for i in left)
            for box in run_blocks(boxes, read, write, self.threads):
                if record:
                    record.add(part, Result(box))
                progress.advance()
        pyramid.describe(folder)


def write_pyramid(folder: Path, volume: Volume, budget: Budget, method: str = "mean") -> None:
    PyramidWriter(Pyramid(volume, method=method), lambda: volume, budget).write(folder)
