"""PNG, JPEG and JPEG-2000: files that are decoded whole, and so only when they are read."""

import mmap
import struct
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from jaxcell._core import Box, InputError
from jaxcell.io.source import Source, truncated

# Where a PNG file has its bits for each sample. The kind of its colours follows.
PNG_DEPTH, PNG_GREY_AND_ALPHA = 24, 4
# A codestream starts with its SOC and SIZ markers, and ends with EOC.
CODESTREAM_START, CODESTREAM_END = b"\xff\x4f\xff\x51", b"\xff\xd9"


def open_picture(path: Path) -> Source:
    import imageio.v3 as iio

    properties = iio.improps(path, plugin="pillow", index=0)
    shape, dtype = properties.shape, properties.dtype
    with path.open("rb") as file:
        start = file.read(PNG_DEPTH + 2)
    # Pillow keeps only the high byte of colours.
    is_deep = start.startswith(b"\x89PNG") and start[PNG_DEPTH] == 16
    if shape[2:] == (2,) or (is_deep and start[PNG_DEPTH + 1] == PNG_GREY_AND_ALPHA):
        shape = shape[:2]  # grey and transparency

    def read(box: Box, mode: str | None = None) -> np.ndarray:
        if is_deep:
            from imagecodecs import png_decode

            pixels = png_decode(path.read_bytes())
        else:
            pixels = iio.imread(path, plugin="pillow", index=0, mode=mode)
        return (pixels if pixels.ndim == len(box.shape) else pixels[..., 0])[box.slices]

    source = Source(
        shape, np.dtype("u2") if is_deep else dtype, read, "yxs"[: len(shape)], chunks=shape
    )
    if iio.immeta(path, plugin="pillow")["mode"] != "P":
        return source
    indices = Source(shape[:2], dtype, partial(read, mode="P"), "yx", chunks=shape[:2])
    return replace(source, indices=indices)


def open_jpeg2000(path: Path) -> Source:
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        start = data.find(CODESTREAM_START)
        if start < 0:
            raise InputError(f"{path} is not JPEG-2000, or is truncated. Copy it again.")
        if data.rfind(CODESTREAM_END, start) < 0:
            raise truncated(path)
        right, bottom, left, top, samples, depth = struct.unpack_from(">8x4I16xHB", data, start)
    signed, bits = depth >> 7, (depth & 127) + 1
    dtype = np.dtype(f"{'ui'[signed]}{1 if bits <= 8 else 2 if bits <= 16 else 4}")
    shape = (bottom - top, right - left, samples)[: 2 + (samples > 1)]

    def read(box: Box) -> np.ndarray:
        from imagecodecs import jpeg2k_decode

        return jpeg2k_decode(path.read_bytes(), planar=False)[box.slices]

    axes = ("yxs" if samples in (3, 4) else "yxc")[: len(shape)]
    return Source(shape, dtype, read, axes, chunks=shape)
