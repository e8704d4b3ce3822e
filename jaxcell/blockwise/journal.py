"""What finished blocks gave, in files that only grow. Each process writes its own."""

import bisect
import math
import os
import threading
import time
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO, NamedTuple

import numpy as np

from jaxcell._core import Box
from jaxcell._core.geometry import copy_overlap
from jaxcell.blockwise.layout import Layout
from jaxcell.io.outputs import writing

SECONDS_BETWEEN_SYNCS = 2.0
# Boxes from many layouts cut each other into pieces, of which so many are looked at together.
MAX_PIECES = 1 << 24
# A 2D box has a z from 0 to 1. The checksum covers what follows it, up to the next header.
HEADER = np.dtype(
    [
        ("checksum", "<u4"),
        ("part", "<u4"),
        ("start", "<i8", 3),
        ("stop", "<i8", 3),
        ("top", "<f8"),
        ("rows", "<u8"),
        ("columns", "<u8"),
        ("raster", "<u8"),
    ]
)
ENTRY = np.dtype([("header", HEADER), ("file", "i4"), ("offset", "i8")])


class Result(NamedTuple):
    """A box's `rows`, sorted by their first column, its `top` value, and its voxels if kept.

    The raster holds bytes in the box's shape, compressed by zlib.
    """

    box: Box
    rows: np.ndarray = np.empty((0, 0))
    top: float = -np.inf
    raster: bytes = b""


class Journal:
    """An entry that a kill or a full disk cuts short fails its checksum, and so never counts."""

    def __init__(self, path: Path) -> None:
        self.path, self.synced, self.lock = path, time.monotonic(), threading.Lock()
        with writing(path):
            path.touch(exist_ok=False)

    def add(self, part: int, result: Result) -> None:
        box, rows = result.box, np.ascontiguousarray(result.rows, "<f8")
        ends = (0, *box.start)[-3:], (1, *box.stop)[-3:]
        header = np.array((0, part, *ends, result.top, *rows.shape, len(result.raster)), HEADER)
        body = header.tobytes()[4:] + rows.tobytes() + result.raster
        # Opened so that it fails if the file has been deleted.
        with self.lock, writing(self.path), self.path.open("r+b") as file:
            file.seek(0, os.SEEK_END)
            file.write(zlib.crc32(body).to_bytes(4, "little") + body)
            if time.monotonic() > self.synced + SECONDS_BETWEEN_SYNCS:
                file.flush()
                os.fsync(file.fileno())
                self.synced = time.monotonic()


class Results:
    """An index of the entries in some journals. Their contents stay on disk."""

    def __init__(self, files: list[Path], entries: np.ndarray | None = None) -> None:
        if entries is None:
            found = (entry for i, path in enumerate(files) for entry in _entries(path, i))
            entries = np.fromiter(found, ENTRY)
        self.files, self.entries, self.headers = files, entries, entries["header"]

    def __len__(self) -> int:
        return len(self.entries)

    def of_part(self, part: int) -> "Results":
        return Results(self.files, self.entries[self.headers["part"] == part])

    def meeting(self, box: Box) -> "Results":
        starts, stops = self._clipped(box)
        return Results(self.files, self.entries[(starts < stops).all(axis=1)])

    def _ends(self, ndim: int) -> tuple[np.ndarray, np.ndarray]:
        return self.headers["start"][:, -ndim:], self.headers["stop"][:, -ndim:]

    def _clipped(self, box: Box) -> tuple[np.ndarray, ...]:
        return tuple(np.clip(ends, box.start, box.stop) for ends in self._ends(len(box.start)))

    def covers(self, box: Box) -> bool:
        """Whether the entries' boxes fill this one, whatever layouts they came from."""
        near = self.meeting(box)
        starts, stops = near._clipped(box)
        sizes = np.prod(stops - starts, axis=1)
        if sizes.sum() < box.size:
            return False
        if sizes.max(initial=0) == box.size:
            return True
        cuts = [np.unique(ends) for ends in np.vstack([starts, stops, box.start, box.stop]).T]
        if math.prod(map(len, cuts)) > MAX_PIECES:
            return all(map(near.covers, box.cut(int(np.argmax(list(map(len, cuts)))))))
        filled = np.zeros([len(along) - 1 for along in cuts], bool)
        for ends in np.stack([starts, stops], axis=2):
            spans = (along.searchsorted(pair) for along, pair in zip(cuts, ends, strict=True))
            filled[tuple(slice(*span) for span in spans)] = True
        return bool(filled.all())

    def unfinished(self, layout: Layout) -> np.ndarray:
        """The indices of the blocks that the entries do not cover."""
        if not len(self):
            return np.arange(len(layout))
        left, near, slab = [], self, None
        for index, box in enumerate(block.write for block in layout):
            if slab is None or (slab & box) != box:  # one search of all entries for each slab
                start, stop = list(layout.region.start), list(layout.region.stop)
                start[layout.outer] = box.start[layout.outer]
                stop[layout.outer] = box.stop[layout.outer]
                near = self.meeting(slab := Box.of(start, stop))
            if not len(near) or not near.covers(box):
                left.append(index)
        return np.array(left, int)

    def expected_rows(self, box: Box) -> float:
        """As if each entry's rows were spread evenly over its box."""
        (starts, stops), (first, last) = self._ends(len(box.start)), self._clipped(box)
        return float(self.headers["rows"] @ np.prod((last - first) / (stops - starts), axis=1))

    def rows(self, low: float, high: float) -> Iterator[np.ndarray]:
        """From each entry, the rows whose first column lies between these two."""
        for header, index, offset in self.entries[self.headers["rows"] > 0]:
            with self.files[index].open("rb") as file:
                yield _rows_between(file, offset, header, low, high)

    def raster(self, box: Box) -> np.ndarray:
        """The entries' voxels in a box, and 0 where none were kept."""
        values, some = np.zeros(box.shape, np.uint8), self.meeting(box)
        boxes = map(Box.of, *some._ends(len(box.start)))
        for own, (header, index, offset) in zip(boxes, some.entries, strict=True):
            if header["raster"]:
                with self.files[index].open("rb") as file:
                    file.seek(offset + int(8 * header["rows"] * header["columns"]))
                    stored = zlib.decompress(file.read(header["raster"]))
                copy_overlap(np.frombuffer(stored, np.uint8).reshape(own.shape), own, values, box)
        return values


def _entries(path: Path, index: int) -> Iterator[tuple[np.void, int, int]]:
    with path.open("rb") as file:
        size = os.fstat(file.fileno()).st_size
        while len(start := file.read(HEADER.itemsize)) == HEADER.itemsize:
            header, offset = np.frombuffer(start, HEADER)[0], file.tell()
            length = 8 * int(header["rows"]) * int(header["columns"]) + int(header["raster"])
            if offset + length > size:
                return
            if zlib.crc32(file.read(length), zlib.crc32(start[4:])) != header["checksum"]:
                return
            yield header, index, offset


def _rows_between(file: IO[bytes], offset: int, header: np.void, *limits: float) -> np.ndarray:
    columns = int(header["columns"])

    def read(row: int, count: int = 1) -> np.ndarray:
        file.seek(offset + 8 * columns * row)
        return np.frombuffer(file.read(8 * columns * count), "<f8").reshape(-1, columns)

    first, last = (
        bisect.bisect_left(range(header["rows"]), limit, key=lambda row: read(row)[0, 0])
        for limit in limits
    )
    return read(first, last - first)
