"""Cut a volume into overlapping blocks of one shape."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from jaxcell.geometry import Box, Shape, round_up


@dataclass(frozen=True)
class Block:
    """`read` is all that the block may look at; `write` is the part that it answers for."""

    read: Box
    write: Box


@dataclass(frozen=True)
class Layout:
    """Blocks of `window` voxels whose write boxes tile `shape`.

    A read box starts at a multiple of `multiple`, and reaches at least `halo` beyond its write
    box except at a face of the volume. No work is spent outside the volume: the last block on
    each axis moves inward, so that it overhangs by less than `multiple`.
    """

    shape: Shape
    window: Shape
    halo: Shape
    multiple: Shape

    @classmethod
    def plan(cls, shape: Shape, halo: Shape, multiple: Shape, max_voxels: int) -> "Layout":
        """The layout that reads about the fewest voxels, with windows of at most `max_voxels`.

        Where the halo leaves no such window, the smallest workable one is taken.
        """
        # Blocks lie a window less two halos apart, so twice the halo must be a multiple.
        halo = round_up(halo, [m if m % 2 else m // 2 for m in multiple])
        lengths = round_up(shape, multiple)
        options = [_windows(*axis) for axis in zip(lengths, halo, multiple, strict=True)]
        volume = math.prod(np.ix_(*(windows for windows, _ in options)))
        work = math.prod(np.ix_(*(windows * counts for windows, counts in options)))
        cost = np.where(volume <= max(max_voxels, np.min(volume)), work, np.inf)
        best = np.unravel_index(np.argmin(cost), cost.shape)
        window = tuple(int(windows[i]) for (windows, _), i in zip(options, best, strict=True))
        return cls(shape, window, halo, multiple)

    def _spans(self) -> list[list[Shape]]:
        spans = []
        padded = round_up(self.shape, self.multiple)
        for length, end, window, halo in zip(
            self.shape, padded, self.window, self.halo, strict=True
        ):
            last = max(0, end - window)
            starts = [*range(0, last, window - 2 * halo), last] if last else [0]
            cuts = [0, *(start + window - halo for start in starts[:-1]), length]
            spans.append([(s, s + window, *cuts[i : i + 2]) for i, s in enumerate(starts)])
        return spans

    def __len__(self) -> int:
        return math.prod(map(len, self._spans()))

    def __iter__(self) -> Iterator[Block]:
        for spans in itertools.product(*self._spans()):
            read_start, read_stop, write_start, write_stop = zip(*spans, strict=True)
            yield Block(Box(read_start, read_stop), Box(write_start, write_stop))


def _windows(length: int, halo: int, multiple: int) -> tuple[np.ndarray, np.ndarray]:
    """Windows worth trying along one axis, and the number of blocks that each needs."""
    least = min(length, 2 * halo + max(halo, multiple))
    sizes = np.unique(round_up(np.geomspace(least, length, 96) - 1e-6, multiple))
    inner = max(length - 2 * halo, 1)
    counts = np.where(sizes < length, np.ceil(inner / np.maximum(sizes - 2 * halo, 1)), 1)
    evened = np.minimum(round_up(inner / counts + 2 * halo, multiple), length)
    return evened.astype(float), counts
