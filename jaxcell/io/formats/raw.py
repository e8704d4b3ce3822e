"""Voxels that follow each other in a file, plain or in one gzip stream."""

import errno
import math
import mmap
import sys
import threading
import weakref
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from jaxcell._core import Box, Shape, import_extra
from jaxcell.io.source import Source, truncated

# Mapped pages count as the process's memory, so no map spans more than this.
MAPPED_BYTES = 32 << 20
# Linux's MADV_POPULATE_READ, which Python does not name.
POPULATE_READ = 22


def open_raw(path: Path, offset: int, shape: Shape, dtype: np.dtype) -> Source:
    if offset + math.prod(shape) * dtype.itemsize > path.stat().st_size:
        raise truncated(path)

    def fill(target: np.ndarray, start: int, axis: int, box: Box) -> None:
        stride = math.prod(shape[axis + 1 :]) * dtype.itemsize
        together = max(1, MAPPED_BYTES // stride)
        for i in range(0, len(target), together):
            part, first = target[i : i + together], start + (box.start[axis] + i) * stride
            if stride > MAPPED_BYTES:
                fill(part[0], first, axis + 1, box)
            else:
                mapped = np.memmap(path, dtype, "r", first, (len(part), *shape[axis + 1 :]))
                _load(mapped, mapped[:, *box.slices[axis + 1 :]])
                part[...] = mapped[:, *box.slices[axis + 1 :]]

    def read(box: Box) -> np.ndarray:
        values = np.empty(box.shape, dtype.newbyteorder("="))
        fill(values, offset, 0, box)
        return values

    return Source(shape, dtype, read)


def _load(mapped: Any, wanted: np.ndarray) -> None:
    """Ask for the pages first: a read error is then an exception, and not a fatal signal."""
    if sys.platform != "linux":
        return
    start = np.frombuffer(mapped.base, np.uint8).ctypes.data
    for part in wanted if wanted.strides[0] > 16 * mmap.PAGESIZE else [wanted]:
        low, high = np.subtract(np.lib.array_utils.byte_bounds(np.asarray(part)), start).tolist()
        low -= low % mmap.PAGESIZE
        try:
            mapped.base.madvise(POPULATE_READ, low, high - low)
        except OSError as error:
            if error.errno != errno.EINVAL:  # kernels before 5.14 cannot be asked
                raise OSError(errno.EIO, "the file or its drive failed") from error


def open_gzipped(path: Path, start: int, offset: int, shape: Shape, dtype: np.dtype) -> Source:
    """The stream begins `start` bytes into the file, and the voxels `offset` bytes into that."""
    gzip = import_extra("isal.igzip", "formats")  # twice as fast as zlib
    file, lock = path.open("rb"), threading.Lock()
    if offset < 0:  # the voxels end the stream
        file.seek(start)
        stream = gzip.GzipFile(fileobj=file)
        offset = (
            sum(map(len, iter(partial(stream.read, MAPPED_BYTES), b"")))
            - math.prod(shape) * dtype.itemsize
        )
    plane_bytes = math.prod(shape[-2:]) * dtype.itemsize
    streams: list[Any] = []

    def plane(index: int) -> np.ndarray:
        position = offset + index * plane_bytes
        stream = streams.pop() if streams else None  # one that fails is not put back
        if stream is None or stream.tell() > position:
            file.seek(start)
            stream = gzip.GzipFile(fileobj=file)
        stream.seek(position)
        values = np.frombuffer(stream.read(plane_bytes), dtype).reshape(shape[-2:])
        streams.append(stream)
        return values

    def read(box: Box) -> np.ndarray:
        indices = np.arange(math.prod(shape[:-2])).reshape(shape[:-2])[box.slices[:-2]]
        values = np.empty((indices.size, *box.shape[-2:]), dtype)
        with lock:
            for target, index in zip(values, indices.ravel().tolist(), strict=True):
                target[...] = plane(index)[box.slices[-2:]]
        return values.reshape(box.shape)

    weakref.finalize(read, file.close)
    chunks = (*[1] * len(shape[:-2]), *shape[-2:])
    return Source(shape, dtype, read, chunks=chunks, sequential=True)
