"""Imaris and BigDataViewer files, and HDF5 files with one dataset."""

import re
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

import numpy as np

from jaxcell._core import Box, InputError, import_extra
from jaxcell._core.geometry import copy_overlap
from jaxcell.io.formats.bigdataviewer import choose_view, open_n5_views
from jaxcell.io.source import Source, calibrated, choose_level, choose_series, from_array, stacked


def open_hdf5(path: Path, level: int, series: int | None) -> Source:
    """BigDataViewer's pair of files opens by either name."""
    description = path.with_suffix(".xml") if path.suffix.lower() != ".xml" else path
    xml = ElementTree.parse(description).getroot() if description.exists() else None
    if xml is not None and path == description:
        if folder := xml.findtext("SequenceDescription/ImageLoader/n5"):
            return open_n5_views(path.parent / folder, xml, level, series)
        if (data := xml.findtext("SequenceDescription/ImageLoader/hdf5")) is None:
            raise InputError(f"{path} names no HDF5 file. Name the image's own file or folder.")
        path = path.parent / data
    import_extra("hdf5plugin", "formats")  # registers LZ4, which Imaris may use
    file = import_extra("h5py", "formats").File(path, "r", locking=False)
    if _numbered(file, "t") and _numbered(file, "s"):
        return _open_bigdataviewer(file, xml, level, series, path)
    choose_series([""], series, path)
    if "DataSetInfo" in file:
        return _open_imaris(file, level, path)
    found: list[Any] = []
    file.visititems(lambda _, item: found.append(item) if getattr(item, "ndim", 0) > 1 else None)
    if len(found) != 1:
        raise InputError(
            f"{path} holds {len(found)} images and is not Imaris's or BigDataViewer's. "
            "In Python, pass the h5py dataset that you mean."
        )
    sizes = zip("xyz", found[0].attrs.get("element_size_um", [])[::-1], strict=False)
    source = replace(from_array(found[0]), spacing=calibrated({a: (s, "um") for a, s in sizes}))
    return choose_level([source], level, path)


def _reader(dataset: Any) -> Callable[[Box], np.ndarray]:
    """HDF5 inflates slowly, and under one lock for all threads, so that is done here."""
    chunks, dtype = dataset.chunks, dataset.dtype
    if dataset.compression != "gzip" or dataset.id.get_create_plist().get_nfilters() > 1:
        return lambda box: dataset[box.slices]
    from imagecodecs import deflate_decode

    def read(box: Box) -> np.ndarray:
        values = np.empty(box.shape, dtype)
        for corner in box.corners(chunks):
            own = Box.of(corner, np.add(corner, chunks))
            try:
                is_raw, stored = dataset.id.read_direct_chunk(corner)
            except (OSError, RuntimeError):  # never written; or damaged, which HDF5 then says
                part = own & box
                values[part.within(box).slices] = dataset[part.slices]
                continue
            data = stored if is_raw else deflate_decode(stored, out=own.size * dtype.itemsize)
            copy_overlap(np.frombuffer(data, dtype).reshape(chunks), own, values, box)
        return values

    return read


def _numbered(group: Any, prefix: str) -> list[str]:
    names = [name for name in group if re.fullmatch(prefix + r"\d+", name)]
    return sorted(names, key=lambda name: int(name.removeprefix(prefix)))


def _text(item: Any, name: str) -> str:
    """Imaris stores every attribute as an array of single characters."""
    return np.asarray(item.attrs.get(name, b"")).astype("S").tobytes().decode().strip("\0")


def _open_imaris(file: Any, level: int, path: Path) -> Source:
    levels = _numbered(file["DataSet"], "ResolutionLevel ")
    image = file["DataSetInfo/Image"]

    def channels_at(name: str) -> list[list[Any]]:
        group = file["DataSet"][name]
        moments = [group[moment] for moment in _numbered(group, "TimePoint ")]
        return [[moment[c] for c in _numbered(moment, "Channel ")] for moment in moments]

    def shape_of(channel: Any) -> tuple[int, ...]:
        """The dataset itself is padded to whole chunks."""
        return tuple(int(_text(channel, f"ImageSize{axis}")) for axis in "ZYX")

    channels = channels_at(choose_level(levels, level, path))
    shape, unit = shape_of(channels[0][0]), _text(image, "Unit") or "um"
    finest = dict(zip("zyx", shape_of(channels_at(levels[0])[0][0]), strict=True))
    extents = {
        axis: abs(float(_text(image, f"ExtMax{i}") or 0) - float(_text(image, f"ExtMin{i}") or 0))
        for i, axis in enumerate("xyz")
    }
    spacing = calibrated({axis: (extents[axis] / finest[axis], unit) for axis in "zyx"})
    like = replace(from_array(channels[0][0]["Data"], "zyx"), shape=shape, spacing=spacing)
    like = like.coarser({axis: finest[axis] / n for axis, n in zip("zyx", shape, strict=True)})

    readers = [[_reader(channel["Data"]) for channel in moment] for moment in channels]

    def read(box: Box, t: int, c: int) -> np.ndarray:
        return readers[t][c](box)

    source = stacked(like, "tc", (len(channels), len(channels[0])), read)
    factor = calibrated({"x": (1, unit)}).get("x", 1)
    corner = {a: factor * float(_text(image, f"ExtMin{i}") or 0) for i, a in enumerate("xyz")}
    return replace(source, levels=len(levels), corner=corner)


def _open_bigdataviewer(
    file: Any, xml: Element | None, level: int, series: int | None, path: Path
) -> Source:
    moments, names = _numbered(file, "t"), {int(name[1:]): name for name in _numbered(file, "s")}
    ids, spacing = choose_view(xml, list(names), series, path)
    setups = [names[number] for number in ids]
    resolutions = file[setups[0]]["resolutions"][:].tolist()
    factors = dict(zip("xyz", choose_level(resolutions, level, path), strict=True))
    datasets = [[file[f"{t}/{s}/{level}/cells"] for s in setups] for t in moments]
    if len({dataset.shape for row in datasets for dataset in row}) > 1:
        raise InputError(f"{path} holds views of different shapes. Fuse them into one first.")
    like = replace(from_array(datasets[0][0], "zyx"), spacing=spacing)
    # Java has no unsigned types, so only a file that says so holds signed values.
    if like.dtype == np.int16 and _text(file[setups[0]], "dataType") != "int16":
        like = replace(like, dtype=np.dtype(np.uint16))

    readers = [list(map(_reader, moment)) for moment in datasets]

    def read(box: Box, t: int, c: int) -> np.ndarray:
        return readers[t][c](box).view(like.dtype)

    source = stacked(like.coarser(factors), "tc", (len(moments), len(setups)), read)
    return replace(source, levels=len(resolutions))
