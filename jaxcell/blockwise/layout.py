"""Cut a volume into overlapping blocks of one shape."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache

import numpy as np

from jaxcell._core import Box, Shape, round_up

# What decoding a voxel costs, beside computing on it.
DECODING_WEIGHT = 0.2


@dataclass(frozen=True)
class Block:
    """`read` is all that the block may look at; `write` is the part that it answers for."""

    read: Box
    write: Box


@dataclass(frozen=True)
class Layout:
    """Blocks of `window` voxels whose write boxes tile `region`, a box in a volume of `shape`.

    A read box starts at a multiple of `multiple`, and reaches at least `halo` beyond its write
    box except at a face of the volume. No work is spent outside the volume: the last block on
    each axis moves inward, so that it overhangs by less than `multiple`. Blocks come slab by
    slab along the axis `outer`.
    """

    shape: Shape
    region: Box
    window: Shape
    halo: Shape
    multiple: Shape
    outer: int = 0

    @classmethod
    def tiles(cls, shape: Shape, tile: Shape) -> "Layout":
        """Write boxes on a plain grid."""
        return cls(shape, Box.whole(shape), tile, (0,) * len(shape), (1,) * len(shape))

    @classmethod
    def plan(
        cls,
        shape: Shape,
        halo: Shape,
        multiple: Shape,
        max_voxels: int,
        region: Box | None = None,
        chunks: Shape | None = None,
        at_once: int = 1,
        spare_planes: float = 0,
    ) -> "Layout":
        """The layout with about the least work, with windows of at most `max_voxels`.

        Where the halo leaves no such window, the smallest workable one is taken. Where storage
        has `chunks`, windows that cut through fewer of them count as less work. So do
        those that leave none of the `at_once` threads idle at the end. A window takes the room of
        so many `spare_planes` more along its first axis.
        """
        # Blocks lie a window less two halos apart, so twice the halo must be a multiple.
        halo = round_up(halo, [m if m % 2 else m // 2 for m in multiple])
        region = region or Box.whole(shape)
        lengths = _seen(shape, region, halo, multiple).shape
        if (lengths[0] + spare_planes) * math.prod(lengths[1:]) <= max_voxels:
            return cls(shape, region, lengths, halo, multiple)
        sizes, counts = zip(*map(_windows, lengths, halo, multiple), strict=True)
        touched = [
            np.minimum(s + c - 1, n)
            for s, c, n in zip(sizes, chunks or [1] * len(shape), lengths, strict=True)
        ]
        volume, blocks = math.prod(np.ix_(*sizes)), math.prod(np.ix_(*counts))
        # Chunks much wider than a window are kept for the next, so only a few times over counts.
        decoded = np.minimum(math.prod(np.ix_(*touched)), 3 * volume)
        work = np.ceil(blocks / at_once) * (volume + DECODING_WEIGHT * decoded)
        room = math.prod(np.ix_(sizes[0] + spare_planes, *sizes[1:]))
        cost = np.where(room <= max(max_voxels, np.min(room)), work, np.inf)
        best = np.unravel_index(np.argmin(cost), cost.shape)
        window = tuple(int(along[i]) for along, i in zip(sizes, best, strict=True))
        slabs = np.array([along[i] for along, i in zip(touched, best, strict=True)]) / lengths
        return cls(shape, region, window, halo, multiple, int(np.argmin(slabs)))

    def shared(self) -> "Layout":
        """A single window grows by up to a quarter, so that like shapes share a compilation."""
        common = round_up(self.window, [1 << max(0, n.bit_length() - 3) for n in self.window])
        common = round_up(common, self.multiple)
        return replace(self, window=common) if len(self) == 1 else self

    def work_with(self, windows: np.ndarray, overhead: float) -> np.ndarray:
        """With each of these windows: the voxels computed, and an `overhead` for each block."""
        lengths = np.array(_seen(self.shape, self.region, self.halo, self.multiple).shape)
        own = windows - 2 * np.array(self.halo)
        more = np.where(own > 0, np.ceil((lengths - windows) / np.maximum(own, 1)), np.inf)
        return np.where(lengths > windows, 1 + more, 1).prod(1) * (windows.prod(1) + overhead)

    @cached_property
    def _spans(self) -> list[list[Shape]]:
        spans, seen = [], _seen(self.shape, self.region, self.halo, self.multiple)
        for whole, own, window, halo in zip(
            seen.slices, self.region.slices, self.window, self.halo, strict=True
        ):
            last = max(whole.start, whole.stop - window)
            starts = [*range(whole.start, last, window - 2 * halo or 1), last]
            ends = [min(start + window - halo, own.stop) for start in starts[:-1]]
            cuts = [own.start, *(max(end, own.start) for end in ends), own.stop]
            along = [(s, s + window, *cuts[i : i + 2]) for i, s in enumerate(starts)]
            spans.append([span for span in along if span[2] < span[3]])
        return spans

    def __len__(self) -> int:
        return math.prod(map(len, self._spans))

    def __getitem__(self, index: int | np.integer) -> Block:
        spans = {}
        for axis in sorted(range(len(self.shape)), key=lambda a: (a == self.outer, -a)):
            index, place = divmod(int(index), len(self._spans[axis]))
            spans[axis] = self._spans[axis][place]
        ends = list(zip(*(spans[axis] for axis in sorted(spans)), strict=True))
        return Block(Box(*ends[:2]), Box(*ends[2:]))

    def __iter__(self) -> Iterator[Block]:
        return map(self.__getitem__, range(len(self)))


def _seen(shape: Shape, region: Box, halo: Shape, multiple: Shape) -> Box:
    wide = region.grown(halo).clipped(shape)
    return Box.of(np.floor_divide(wide.start, multiple) * multiple, round_up(wide.stop, multiple))


@lru_cache(maxsize=4096)
def _windows(length: int, halo: int, multiple: int) -> tuple[np.ndarray, np.ndarray]:
    """Windows worth trying along one axis, and the number of blocks that each needs."""
    least = min(length, 2 * halo + max(halo, multiple))
    sizes = np.unique(round_up(np.geomspace(least, length, 96) - 1e-6, multiple))
    inner = max(length - 2 * halo, 1)
    counts = np.where(sizes < length, np.ceil(inner / np.maximum(sizes - 2 * halo, 1)), 1)
    evened = np.minimum(round_up(inner / counts + 2 * halo, multiple), length)
    return evened.astype(float), counts
