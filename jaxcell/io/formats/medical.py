"""NIfTI and NRRD. Both list the fastest axis first, which is x. Orientation is not applied."""

import math
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from jaxcell._core import InputError, Json, import_extra
from jaxcell.io.formats.raw import open_gzipped, open_raw
from jaxcell.io.source import Source, calibrated

# Every spelling of a type in NRRD's definition.
NRRD_TYPES = {
    "i1": "signed char, int8, int8_t",
    "u1": "uchar, unsigned char, uint8, uint8_t",
    "i2": "short, short int, signed short, signed short int, int16, int16_t",
    "u2": "ushort, unsigned short, unsigned short int, uint16, uint16_t",
    "i4": "int, signed int, int32, int32_t",
    "u4": "uint, unsigned int, uint32, uint32_t",
    "i8": "longlong, long long, long long int, signed long long, signed long long int, int64, "
    "int64_t",
    "u8": "ulonglong, unsigned long long, unsigned long long int, uint64, uint64_t",
    "f4": "float",
    "f8": "double",
}


def open_nifti(path: Path) -> Source:
    image = import_extra("nibabel", "formats").load(path)
    data, header = image.dataobj, image.header
    layout = data.offset, data.shape[::-1], data.dtype
    is_gzipped = path.suffix.lower() == ".gz"
    source = open_gzipped(path, 0, *layout) if is_gzipped else open_raw(path, *layout)
    if (data.slope, data.inter) != (1, 0):
        stored, slope, inter = source.read, np.float32(data.slope), np.float32(data.inter)
        source = replace(source, dtype=np.dtype("f4"), read=lambda box: stored(box) * slope + inter)
    unit = header.get_xyzt_units()[0]
    lengths = {axis: (size, unit) for axis, size in zip("xyz", header.get_zooms(), strict=False)}
    axes = "ctzyx"[-len(data.shape) :] if len(data.shape) <= 5 else None
    return replace(source, axes=axes, spacing=calibrated(lengths), unitless=_unitless(lengths))


def open_nrrd(path: Path) -> Source:
    with path.open("rb") as file:
        header = import_extra("nrrd", "formats").read_header(file)
        start = file.tell()
    if detached := header.get("data file") or header.get("datafile"):
        path, start = path.parent / detached, 0
    code = next(code for code, names in NRRD_TYPES.items() if header["type"] in names.split(", "))
    dtype = np.dtype((">" if header.get("endian") == "big" else "<") + code)
    shape = tuple(header["sizes"].tolist()[::-1])
    skip, encoding = header.get("byte skip", header.get("byteskip", 0)), header["encoding"].lower()
    if encoding not in ("raw", "gzip", "gz") or header.get("line skip") or header.get("lineskip"):
        raise InputError(
            f"{path} has an encoding that jaxcell cannot read. Save it raw or as gzip."
        )
    if encoding != "raw":
        source = open_gzipped(path, start, skip, shape, dtype)
    elif skip < 0:  # the voxels end the file
        offset = path.stat().st_size - math.prod(shape) * dtype.itemsize
        source = open_raw(path, max(offset, start), shape, dtype)
    else:
        source = open_raw(path, start + skip, shape, dtype)
    return _with_nrrd_axes(source, header)


def _with_nrrd_axes(source: Source, header: Json) -> Source:
    rank, space = len(source.shape), iter("xyz?")
    sizes, units = header.get("spacings", [None] * rank), header.get("units", [None] * rank)
    kinds = [kind.lower() for kind in header.get("kinds", ["domain"] * rank)]
    if "space directions" in header:
        sizes = np.linalg.norm(header["space directions"], axis=1)
        units = header.get("space units", [None])[:1] * rank
        kinds = header.get("kinds") or ["list" if np.isnan(size) else "space" for size in sizes]
    letters = {"rgb-color": "s", "rgba-color": "s", "time": "t"}
    axes = [
        next(space, "?") if kind in ("domain", "space", "???") else letters.get(kind.lower(), "c")
        for kind in kinds
    ]
    lengths = dict(zip(axes, zip(sizes, units, strict=True), strict=True))
    named = None if "?" in axes else "".join(axes[::-1])
    return replace(source, axes=named, spacing=calibrated(lengths), unitless=_unitless(lengths))


def _unitless(lengths: dict[str, tuple[Any, Any]]) -> dict[str, float]:
    bare = (None, "", "unknown")
    return calibrated({axis: (n, "µm") for axis, (n, unit) in lengths.items() if unit in bare})
