"""TIFF stacks and slides, read by strips and tiles so that no more is decoded than a box needs."""

import math
import os
import re
from dataclasses import replace
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np
import tifffile

from jaxcell._core import Box, InputError, Json, Shape
from jaxcell.io.formats.raw import open_raw
from jaxcell.io.source import Source, calibrated, choose_level, choose_series, truncated

INCH, CENTIMETRE, COARSEST_SLIDE_CM = 2, 3, 5e-4
# A page this many times smaller than the first image is a preview of it.
PREVIEW_RATIO = 4


def open_tiff(path: Path, alone: bool = False, level: int = 0, series: int | None = None) -> Source:
    """`alone` leaves out the other files that OME metadata lists."""
    companion = None if alone else _companion(path)
    with tifffile.TiffFile(path, _multifile=not alone, omexml=companion) as tiff:
        _check_page_chain(tiff, path)
        if alone and tiff.is_ome and len(tiff.pages) == 1:
            page = tiff.pages.first
            source = _from_pages([page], page.shape, page.axes.lower(), path)
            return replace(source, spacing=_spacing(tiff, 0))
        images = _images(tiff)
        index = images[choose_series([tiff.series[i].name for i in images], series, path)]
        levels = tiff.series[index].levels
        source = _as_source(tiff, choose_level(levels, level, path), path)
        source = replace(source, spacing=_spacing(tiff, index), imagej=_imagej_units(tiff))
        sizes = zip(levels[0].axes.lower(), levels[0].shape, levels[level].shape, strict=True)
        factors = {axis: fine / coarse for axis, fine, coarse in sizes if axis in "yx"}
        return replace(source.coarser(factors) if level else source, levels=len(levels))


def _companion(path: Path) -> str | None:
    """The OME metadata of a file that keeps it in another."""
    with tifffile.TiffFile(path, _multifile=False) as tiff:
        described = tiff.pages.first.description if len(tiff.pages) else ""
    if not (named := re.search(r'BinaryOnly[^>]*MetadataFile="([^"]+)"', described)):
        return None
    other = path.with_name(Path(named[1]).name)
    if not other.is_file():
        raise InputError(f"The axes of {path} are in {other.name}, which is missing. Copy it too.")
    if other.suffix.lower() in (".tif", ".tiff"):
        return str(tifffile.tiffcomment(other))
    return other.read_text(encoding="utf-8")


def _images(tiff: tifffile.TiffFile) -> list[int]:
    """The series that are images of their own, and begin or go on in this very file."""
    kind = tiff.series[0].kind
    if (
        len(tiff.series) == 1
        or _saved_plane_by_plane(tiff)
        or kind not in ("ome", "shaped", "generic")
    ):
        return [0]
    first = tiff.series[0]

    def is_own(series: Any) -> bool:
        is_aside = re.search("label|macro|thumbnail|overview", series.name or "", re.IGNORECASE)
        is_preview = (
            kind != "ome" and series.size * PREVIEW_RATIO <= first.size and len(series) == 1
        )
        files = {page.parent.filehandle.path for page in series.pages if page}
        return not (is_aside or is_preview) and tiff.filehandle.path in files

    return [i for i, series in enumerate(tiff.series) if is_own(series)] or [0]


def _imagej_units(tiff: tifffile.TiffFile) -> dict[str, tuple[float, float]]:
    about, tags = tiff.imagej_metadata or {}, tiff.pages.first.tags
    is_scaled = about.get("unit") or tags.valueof("ResolutionUnit") in (INCH, CENTIMETRE)
    resolutions = {a: tags.valueof(f"{a.upper()}Resolution", (0, 0)) for a in "yx"}
    return {
        axis: (units / pixels if is_scaled and pixels else 1, about.get(f"{axis}origin", 0))
        for axis, (pixels, units) in resolutions.items()
        if about or not tiff.is_ome
    }


def _as_source(tiff: tifffile.TiffFile, series: Any, path: Path) -> Source:
    shape, axes, key = series.shape, series.axes.lower(), series.keyframe
    pages: list[Any]
    if _saved_plane_by_plane(tiff):
        pages = [each.keyframe for each in tiff.series]
        shape, axes = (len(pages), *key.shape), "z" + key.axes.lower()
    else:
        pages = [key] if series.dataoffset is not None else list(series)
    stated = (tiff.imagej_metadata or {}).get("images", 1) * math.prod(key.shaped[2:4])
    if stated > math.prod(shape):
        raise truncated(path)
    if any(page is None for page in pages):
        raise InputError(f"{path} lacks some of the planes that its metadata lists. Copy it again.")

    if axes == "syx" and "axes" not in (tiff.shaped_metadata or [{"axes": axes}])[0]:
        axes = "zyx"  # tifffile marks an unnamed stack of 3 or 4 planes as colour
    if series.dataoffset is not None and shape == series.shape:
        raw = open_raw(path, series.dataoffset, shape, series.dtype.newbyteorder(tiff.byteorder))
        source = Source(shape, series.dtype, raw.read, _name_axes(axes, key))
    else:
        source = _from_pages(pages, shape, axes, path)
    return replace(source, squeezed=series.kind != "shaped")


def _check_page_chain(tiff: tifffile.TiffFile, path: Path) -> None:
    """tifffile only logs a page that lies past the end, and goes on with the planes before it."""
    if not len(tiff.pages):
        raise truncated(path)
    tiff.filehandle.seek(tiff.pages.next_page_offset or 0)
    if tiff.filehandle.read(tiff.tiff.offsetsize) != bytes(tiff.tiff.offsetsize):
        raise truncated(path)


def _saved_plane_by_plane(tiff: tifffile.TiffFile) -> bool:
    first = tiff.series[0]
    return len(tiff.series) > 1 and all(
        each.kind not in ("ome", "svs")
        and each.size == each.keyframe.size
        and each.shape == first.shape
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


def _spacing(tiff: tifffile.TiffFile, series: int) -> dict[str, float]:
    """From OME, Aperio or ImageJ metadata. Plain resolution tags mostly hold a printer's dpi."""
    if tiff.is_ome:
        pixels = ElementTree.fromstring(tiff.ome_metadata or "").findall(".//{*}Pixels")
        sizes = pixels[series].attrib if series < len(pixels) else {}
        names = {axis: f"PhysicalSize{axis.upper()}" for axis in "zyx"}
        return calibrated(
            {a: (sizes.get(n), sizes.get(n + "Unit", "µm")) for a, n in names.items()}
        )
    if tiff.is_svs and (
        found := re.search(r"\|MPP *= *(\d*[.,]?\d+)", tiff.pages.first.description)
    ):
        return calibrated(dict.fromkeys("yx", (found[1].replace(",", "."), "µm")))
    imagej = tiff.imagej_metadata or {}
    tags = tiff.pages.first.tags
    # ImageJ leaves out a spacing of 1.
    lengths: Json = {"z": abs(imagej.get("spacing", 1)) if imagej else None}
    for axis in "yx":
        pixels_per, units = tags.valueof(f"{axis.upper()}Resolution", (0, 0))
        lengths[axis] = units / pixels_per if pixels_per else None
    unit = imagej.get("unit")
    # A tiled slide gives pixels per centimetre, and far more than any printer has.
    if tiff.pages.first.is_tiled and tags.valueof("ResolutionUnit") == CENTIMETRE:
        unit = unit or ("cm" if (lengths["x"] or 1) < COARSEST_SLIDE_CM else None)
    return calibrated({a: (size, imagej.get(f"{a}unit", unit)) for a, size in lengths.items()})


def _from_pages(pages: list[Any], shape: Shape, axes: str, path: Path) -> Source:
    key = pages[0].keyframe
    layers, depth, height, width, samples = key.shaped
    if depth > 1:
        raise InputError(f"{path} has 3D tiles, which jaxcell cannot read. Save it by planes.")
    if len(pages) * key.size != math.prod(shape):
        raise truncated(path)
    files = [page.parent.filehandle.path for page in pages]
    sizes = {name: os.path.getsize(name) for name in set(files)}
    for page, name in zip(pages, files, strict=True):
        if np.add(page.dataoffsets, page.databytecounts).max() > sizes[name]:
            raise truncated(name)
    rows, columns = (key.tilelength, key.tilewidth) if key.is_tiled else (key.rowsperstrip, width)
    down, across = -(-height // rows), -(-width // columns)
    decode, dtype = key.decode, key.dtype
    stored = [(np.c_[page.dataoffsets, page.databytecounts], page.jpegtables) for page in pages]
    y_axis = len(shape) - 2 - (samples > 1)

    def read_plane(plane: int, area: Box, target: np.ndarray) -> None:
        page, layer = divmod(plane, layers)
        (top, left), (bottom, right), (places, tables) = area.start, area.stop, stored[page]
        with open(files[page], "rb") as file:
            for y, x in area.corners((rows, columns)):
                index = (layer * down + y // rows) * across + x // columns
                offset, count = places[index].tolist()
                if count:
                    file.seek(offset)
                    segment = decode(file.read(count), index, jpegtables=tables)[0][0]
                    part = segment[max(top - y, 0) : bottom - y, max(left - x, 0) : right - x]
                    rest = target[max(y - top, 0) :, max(x - left, 0) :]
                    rest[: part.shape[0], : part.shape[1]] = part

    def read(box: Box) -> np.ndarray:
        planes = np.arange(len(pages) * layers).reshape(shape[:y_axis])[box.slices[:y_axis]]
        area = Box(box.start[y_axis : y_axis + 2], box.stop[y_axis : y_axis + 2])
        out = np.zeros((planes.size, *area.shape, samples), dtype)
        for plane, target in zip(planes.ravel().tolist(), out, strict=True):
            read_plane(plane, area, target)
        return (out[..., box.slices[-1]] if samples > 1 else out).reshape(box.shape)

    chunks = (*[1] * y_axis, rows, columns, samples)[: len(shape)]
    return Source(shape, dtype, read, _name_axes(axes, key), chunks=chunks)
