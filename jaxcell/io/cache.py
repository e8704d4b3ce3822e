"""Decoded chunks, kept in memory or on scratch disk for the blocks that share them."""

import math
import tempfile
import threading
from collections import OrderedDict
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import IO

import numpy as np

from jaxcell._core import Box, InputError, Shape
from jaxcell._core.geometry import copy_overlap
from jaxcell.io.images import Volume

# Smaller chunks are taken in groups, so that Python's work for each does not count.
MIN_UNIT_VOXELS = 1 << 19
ALIGNMENT = 64
PASS_VOXELS = 1 << 21
DEFAULT_BYTES = 256 << 20


@dataclass(frozen=True)
class Caching:
    """Keep up to `size` bytes: in memory, or `on_disk` in `scratch` or the temporary folder.

    Reads move along the axis `outer`, so what lies behind them there is dropped first.
    """

    size: int = DEFAULT_BYTES
    decoders: int = 1
    outer: int = 0
    on_disk: bool = False
    scratch: Path | None = None


def unit_of(volume: Volume) -> Shape:
    """What the cache decodes and keeps as one: whole chunks, side by side within a plane."""
    unit = np.minimum(volume.chunks or 1, volume.shape).tolist()
    while math.prod(unit) < MIN_UNIT_VOXELS and tuple(unit[-2:]) != volume.shape[-2:]:
        axis = min((a for a in (-1, -2) if unit[a] < volume.shape[a]), key=lambda a: unit[a])
        unit[axis] = min(2 * unit[axis], volume.shape[axis])
    return tuple(unit)


def tile_for(volume: Volume) -> Shape:
    """For one pass over a volume without a cache: whole chunks, and some million voxels."""
    unit = unit_of(volume)
    return (unit[0] * max(1, PASS_VOXELS // math.prod(unit)), *unit[1:])


def cached(volume: Volume, caching: Caching | None = None) -> Volume:
    if volume.chunks is None:
        return volume
    return replace(volume, read=ChunkCache(volume, caching or Caching()))


def cached_together(volumes: Sequence[Volume], size: int) -> list[Volume]:
    """Each with a cache. Past `size` bytes in all, those read longest ago are emptied."""
    filled: OrderedDict[ChunkCache, None] = OrderedDict()

    def read(cache: ChunkCache, box: Box) -> np.ndarray:
        filled[cache] = None
        filled.move_to_end(cache)
        while len(filled) > 1 and sum(each.size for each in filled) > size:
            filled.popitem(last=False)[0].clear()
        return cache(box)

    return [
        replace(v, read=partial(read, ChunkCache(v, Caching()))) if v.chunks else v for v in volumes
    ]


class ChunkCache:
    """Reads boxes of a volume. It takes no room before its first read, and pickles empty."""

    def __init__(self, volume: Volume, caching: Caching) -> None:
        self.volume, self.caching, self.unit = volume, caching, unit_of(volume)
        units = math.prod(-(-n // u) for n, u in zip(volume.shape, self.unit, strict=True))
        unit_bytes = math.prod(self.unit) * volume.dtype.itemsize
        self.count = min(units, caching.size // unit_bytes)
        self.size, self.lock = self.count * unit_bytes, threading.Lock()
        self.clear()

    def clear(self) -> None:
        self.shelf: _Memory | _Disk | None = None
        self.slots: OrderedDict[Shape, int] = OrderedDict()
        self.free: list[int] = []

    def __reduce__(self) -> tuple[type, tuple[Volume, Caching]]:
        return ChunkCache, (self.volume, self.caching)

    def __call__(self, box: Box) -> np.ndarray:
        return self.fill(aligned(box.shape, self.volume.dtype), box)

    def fill(self, values: np.ndarray, box: Box) -> np.ndarray:
        corners = box.corners(self.unit)
        decoders = 1 if self.volume.sequential else self.caching.decoders
        with self.lock, ThreadPoolExecutor(decoders) as pool:
            if self.shelf is None:
                room, caching = ((self.count, *self.unit), self.volume.dtype), self.caching
                self.shelf = _Disk(*room, caching.scratch) if caching.on_disk else _Memory(*room)
                self.free = list(range(self.count))[::-1]
            kept = [corner for corner in corners if corner in self.slots]
            missing = [corner for corner in corners if corner not in self.slots]
            copy = partial(self._copy, self.shelf, box, values)
            list(pool.map(copy, kept))
            for corner in kept:
                self.slots.move_to_end(corner)
            self._make_room(len(missing), box)
            list(pool.map(copy, missing))
        return values

    def _copy(self, shelf: "_Memory | _Disk", box: Box, values: np.ndarray, corner: Shape) -> None:
        unit = Box.of(corner, np.minimum(np.add(corner, self.unit), self.volume.shape))
        if corner in self.slots:
            decoded = shelf.get(self.slots[corner])
        else:
            decoded = self.volume.read(unit)
            with suppress(IndexError):  # a box may need more units than there is room for
                slot = self.free.pop()
                shelf.put(slot, decoded)
                self.slots[corner] = slot
        copy_overlap(decoded, unit, values, box)

    def _make_room(self, count: int, box: Box) -> None:
        if count > len(self.free):
            outer = self.caching.outer
            behind = box.start[outer] - self.unit[outer]
            by_need = sorted(self.slots, key=lambda corner: corner[outer] > behind)
            self.free += [self.slots.pop(corner) for corner in by_need[: count - len(self.free)]]


def aligned(shape: Shape, dtype: np.dtype) -> np.ndarray:
    """Empty, and placed so that JAX can compute on it without a copy."""
    size = math.prod(shape) * dtype.itemsize
    room = np.empty(size + ALIGNMENT, np.uint8)
    start = -room.ctypes.data % ALIGNMENT
    return room[start : start + size].view(dtype.base).reshape(shape + dtype.shape)


class _Memory:
    def __init__(self, shape: Shape, dtype: np.dtype) -> None:
        self.units = np.empty(shape, dtype)

    def get(self, slot: int) -> np.ndarray:
        return self.units[slot]

    def put(self, slot: int, values: np.ndarray) -> None:
        self.units[slot][Box.whole(values.shape).slices] = values


class _Disk:
    """A file without a name, so that nothing is left behind when the process is killed."""

    def __init__(self, shape: Shape, dtype: np.dtype, folder: Path | None) -> None:
        self.unit, self.dtype, self.folder = shape[1:], dtype, folder or tempfile.gettempdir()
        self.size, self.lock = math.prod(self.unit) * dtype.itemsize, threading.Lock()
        self.file: IO[bytes] = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115

    def __del__(self) -> None:
        with suppress(OSError):
            self.file.close()

    def get(self, slot: int) -> np.ndarray:
        with self.lock:  # NumPy moves the file's position
            return np.memmap(self.file, self.dtype, "r", slot * self.size, self.unit)

    def put(self, slot: int, values: np.ndarray) -> None:
        if values.shape != (whole := self.unit + self.dtype.shape):
            values = np.pad(values, [(0, n) for n in np.subtract(whole, values.shape)])
        try:
            with self.lock:
                self.file.seek(slot * self.size)
                self.file.write(np.ascontiguousarray(values).data)
                self.file.flush()
        except OSError as error:
            raise InputError(
                f"Cannot write scratch data in {self.folder}: {error.strerror}. "
                "Free some space or give another `scratch`, and run again."
            ) from error
