"""TIFF stacks, read by strips and tiles so that no more is decoded than a box needs."""

import itertools
import math
import os
import weakref
from functools import lru_cache
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np
import tifffile

from jaxcell.errors import InputError
from jaxcell.geometry import Box
from jaxcell.io.source import Source, calibrated

# Decoded strips and tiles are kept, because neighbouring blocks share them.
CACHE_BYTES = 512 << 20


def open_tiff(path: Path) -> Source:
    tiff = tifffile.TiffFile(path)
    try:
        source = _as_source(tiff, path)
    except BaseException:
        tiff.close()
        raise
    weakref.finalize(source.read, tiff.close)
    return source


def _as_source(tiff: tifffile.TiffFile, path: Path) -> Source:
    _check_page_chain(tiff, path)
    series = tiff.series[0]
    shape, axes, key = series.shape, series.axes.lower(), series.keyframe
    pages: list[Any]
    if _saved_plane_by_plane(tiff):
        pages = [each.keyframe for each in tiff.series]
        shape, axes = (len(pages), *key.shape), "z" + key.axes.lower()
    elif len(tiff.series) > 1 and series.kind == "shaped" and tiff.series[1].shape[1:] == shape[1:]:
        raise InputError(f"{path} holds {len(tiff.series)} stacks. Save it as one stack.")
    else:
        pages = [key] if series.dataoffset is not None else list(series)
    if (tiff.imagej_metadata or {}).get("images", 1) * math.prod(key.shaped[2:4]) > math.prod(
        shape
    ):
        raise _truncated(path)
    if any(page is None for page in pages):
        raise InputError(f"{path} lacks some of the planes that its metadata lists. Copy it again.")

    spacing = _spacing(tiff)
    if series.dataoffset is not None and shape == series.shape:
        if series.dataoffset + series.nbytes > tiff.filehandle.size:
            raise _truncated(path)
        read = _raw_reader(
            path, series.dataoffset, shape, series.dtype.newbyteorder(tiff.byteorder)
        )
    else:
        read = _segment_reader(pages, shape, path)
    if axes == "syx" and "axes" not in (tiff.shaped_metadata or [{"axes": axes}])[0]:
        axes = "zyx"  # tifffile marks an unnamed stack of 3 or 4 planes as colour
    squeezed = series.kind != "shaped"
    return Source(shape, series.dtype, read, _name_axes(axes, key), spacing, squeezed)


def _truncated(path: Path) -> InputError:
    return InputError(f"{path} is truncated: the file ends before its image does. Copy it again.")


def _check_page_chain(tiff: tifffile.TiffFile, path: Path) -> None:
    """tifffile only logs a page that lies past the end, and goes on with the planes before it."""
    if not len(tiff.pages):
        raise _truncated(path)
    tiff.filehandle.seek(tiff.pages.next_page_offset or 0)
    if tiff.filehandle.read(tiff.tiff.offsetsize) != bytes(tiff.tiff.offsetsize):
        raise _truncated(path)


def _saved_plane_by_plane(tiff: tifffile.TiffFile) -> bool:
    first = tiff.series[0]
    return len(tiff.series) > 1 and all(
        each.kind != "ome" and each.size == each.keyframe.size and each.shape == first.shape
        for each in tiff.series
    )


def _name_axes(axes: str, key: Any) -> str | None:
    """Pages that say nothing are planes. Samples are colours only if the file calls them so."""
    if "s" in axes and key.photometric not in (2, 6):
        axes = axes.replace("s", "c")
    unnamed = [letter for letter in axes if letter not in "zyxcst"]
    if len(unnamed) == 1 and "z" not in axes:
        return axes.replace(unnamed[0], "z")
    return None if unnamed else axes


def _spacing(tiff: tifffile.TiffFile) -> dict[str, float]:
    """From OME or ImageJ metadata. The plain resolution tags mostly hold a printer's dpi."""
    if tiff.is_ome:
        pixels = ElementTree.fromstring(tiff.ome_metadata or "").find(".//{*}Pixels")
        sizes = {} if pixels is None else pixels.attrib
        names = {axis: f"PhysicalSize{axis.upper()}" for axis in "zyx"}
        return calibrated(
            {a: (sizes.get(n), sizes.get(n + "Unit", "µm")) for a, n in names.items()}
        )
    imagej = tiff.imagej_metadata or {}
    tags = tiff.pages.first.tags
    lengths = {"z": imagej.get("spacing")}
    for axis in "yx":
        pixels_per, units = tags.valueof(f"{axis.upper()}Resolution", (0, 0))
        lengths[axis] = units / pixels_per if pixels_per else None
    unit = imagej.get("unit")
    return calibrated({a: (size, imagej.get(f"{a}unit", unit)) for a, size in lengths.items()})


def _raw_reader(path: Path, offset: int, shape: tuple[int, ...], dtype: np.dtype) -> Any:
    def read(box: Box) -> np.ndarray:
        # A map for each read, so that pages already read do not stay in the process's memory.
        return np.array(np.memmap(path, dtype, "r", offset, shape)[box.slices])

    return read


def _segment_reader(pages: list[Any], shape: tuple[int, ...], path: Path) -> Any:
    key = pages[0].keyframe
    layers, depth, height, width, samples = key.shaped
    if depth > 1:
        raise InputError(f"{path} has 3D tiles, which jaxcell cannot read. Save it by planes.")
    if len(pages) * key.size != math.prod(shape):
        raise _truncated(path)
    files = [page.parent.filehandle.path for page in pages]
    sizes = {name: os.path.getsize(name) for name in set(files)}
    for page, name in zip(pages, files, strict=True):
        if np.add(page.dataoffsets, page.databytecounts).max() > sizes[name]:
            raise _truncated(path)
    rows, columns = (key.tilelength, key.tilewidth) if key.is_tiled else (key.rowsperstrip, width)
    down, across = -(-height // rows), -(-width // columns)
    decode, dtype = key.decode, key.dtype
    stored = [(page.dataoffsets, page.databytecounts, page.jpegtables) for page in pages]

    @lru_cache(max(1, CACHE_BYTES // (rows * columns * samples * dtype.itemsize)))
    def segment(page: int, index: int) -> np.ndarray:
        offsets, counts, tables = stored[page]
        if not counts[index]:
            return np.zeros((rows, columns, samples), dtype)
        with open(files[page], "rb") as file:
            file.seek(offsets[index])
            return decode(file.read(counts[index]), index, jpegtables=tables)[0][0]

    y_axis = len(shape) - 2 - (samples > 1)

    def read(box: Box) -> np.ndarray:
        planes = np.arange(len(pages) * layers).reshape(shape[:y_axis])[box.slices[:y_axis]]
        area = Box(box.start[y_axis : y_axis + 2], box.stop[y_axis : y_axis + 2])
        out = np.empty((planes.size, *area.shape, samples), dtype)
        for i, j in itertools.product(
            range(area.start[0] // rows, -(-area.stop[0] // rows)),
            range(area.start[1] // columns, -(-area.stop[1] // columns)),
        ):
            corner = np.array([i * rows, j * columns])
            part = area.shifted(-corner).clipped((rows, columns))
            taken, placed = part.slices, part.shifted(corner - area.start).slices
            for plane, target in zip(planes.ravel().tolist(), out, strict=True):
                page, layer = divmod(plane, layers)
                target[placed] = segment(page, (layer * down + i) * across + j)[taken]
        return (out[..., box.slices[-1]] if samples > 1 else out).reshape(box.shape)

    return read
