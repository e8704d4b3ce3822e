"""Zarr v2 and v3 arrays, and OME-Zarr images."""

import itertools
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from jaxcell._core import Box, InputError, Json
from jaxcell._core.geometry import copy_overlap
from jaxcell.io.places import SECONDS_TO_ANSWER, Place
from jaxcell.io.source import Source, calibrated, choose_level, choose_series

AXIS_WORDS = {"channel": "c", "channels": "c", "time": "t"}
DESCRIPTIONS = {
    "zarr": ".zarray",
    "zarr2": ".zarray",
    "zarr3": "zarr.json",
    "n5": "attributes.json",
    "neuroglancer_precomputed": "info",
}
# Channels with these labels are the colours of one picture.
COLOURS = {"red": "FF0000", "green": "00FF00", "blue": "0000FF"}


def from_store(store: Any, names: list[str]) -> Source:
    store, fill = store.translate_to[0], 0 if store.fill_value is None else store.fill_value
    description = DESCRIPTIONS[store.spec().to_json()["driver"]]

    def read(box: Box) -> np.ndarray:
        values = store[box.slices].read().result(SECONDS_TO_ANSWER)
        # A missing chunk is an empty one, and a drive that has gone would pass for those.
        may_be_missing = values.flat[0] == fill or values.flat[-1] == fill
        if may_be_missing and not store.kvstore.read(description).result(SECONDS_TO_ANSWER).value:
            raise OSError(f"its {description} is gone")
        return values

    chunks = store.chunk_layout.read_chunk.shape
    return Source(store.shape, store.dtype.numpy_dtype, read, _axes(names), chunks=chunks)


def open_zarr(place: Place, level: int, series: int | None = None) -> Source:
    """An array, or one level of an OME-Zarr image."""
    attributes = _attributes(place)
    if "bioformats2raw.layout" in attributes:
        groups = itertools.takewhile(bool, (_attributes(place / str(i)) for i in itertools.count()))
        names = [group["multiscales"][0].get("name", "") for group in groups]
        return open_zarr(place / str(choose_series(names, series, place)), level)
    choose_series([""], series, place)
    if "multiscales" in attributes:
        levels = attributes["multiscales"][0]["datasets"]
        source = _open_level(place, attributes, 0, choose_level(levels, level, place))
        return replace(source, levels=len(levels))
    choose_level([place], level, place)
    for group in place.parent, place.parent.parent:
        attributes = _attributes(group)
        for index, image in enumerate(attributes.get("multiscales", [])):
            for dataset in image["datasets"]:
                if group / dataset["path"] == place:
                    return _open_level(group, attributes, index, dataset)
    return _open_array(place, _attributes(place).get("_ARRAY_DIMENSIONS"))


def _axes(names: Sequence[str]) -> str | None:
    letters = [AXIS_WORDS.get(name.lower(), name.lower()) for name in names]
    return "".join(letters) if letters and set(letters) <= set("zyxct") else None


def _letters(axes: list[Json]) -> list[str]:
    """An axis is what its type says. Those of space are z, y, x, unless named otherwise."""
    letters = [AXIS_WORDS.get(axis.get("type", ""), axis["name"].lower()) for axis in axes]
    space = [i for i, axis in enumerate(axes) if axis.get("type") == "space"]
    if not {letters[i] for i in space} <= set("zyx"):
        letters = [
            dict(zip(space[::-1], "xyz", strict=False)).get(i, a) for i, a in enumerate(letters)
        ]
    return letters


def _open_array(place: Place, names: list[str] | None) -> Source:
    if (place / "zarr.json").json().get("node_type") == "array":
        store = place.array({"driver": "zarr3"}, read=True)
    elif metadata := (place / ".zarray").json():
        compressor = metadata.get("compressor") or {}
        if compressor.get("id") == "lz4":
            return replace(_open_lz4(place, metadata), axes=_axes(names or []))
        # TensorStore refuses Java's default level, and the fields that decoding can do without.
        for field in compressor.keys() & {"checksum", "typesize"}:
            del compressor[field]
        if compressor.get("level") == -1:
            compressor["level"] = 1
        spec = {"driver": "zarr", "metadata": metadata}
        store = place.array(spec, read=True, open=True, assume_metadata=True)
    else:
        raise InputError(f"{place} is a Zarr group without an image. Name the array inside it.")
    return from_store(store, names or [*store.domain.labels])


def _open_lz4(place: Place, metadata: Json) -> Source:
    """TensorStore has this codec only inside Blosc."""
    from imagecodecs import lz4_decode

    if metadata.get("filters"):
        raise InputError(f"{place} has filters that jaxcell cannot read. Save it without them.")
    chunks, dtype = tuple(metadata["chunks"]), np.dtype(metadata["dtype"])

    def read(box: Box) -> np.ndarray:
        values = np.full(box.shape, metadata["fill_value"] or 0, dtype)
        for corner in box.corners(chunks):
            key = metadata.get("dimension_separator", ".").join(
                map(str, np.floor_divide(corner, chunks))
            )
            if stored := (place / key).content():
                chunk = np.frombuffer(lz4_decode(stored, header=True), dtype)
                own = Box.of(corner, np.add(corner, chunks))
                copy_overlap(chunk.reshape(chunks, order=metadata["order"]), own, values, box)
        return values

    return Source(tuple(metadata["shape"]), dtype, read, chunks=chunks)


def _open_level(group: Place, attributes: Any, index: int, dataset: Json) -> Source:
    image = attributes["multiscales"][index]
    # Before version 0.4 axes were bare names, and before 0.3 always these five.
    axes = [a if isinstance(a, dict) else {"name": a} for a in image.get("axes", "tczyx")]
    names = _letters(axes)
    source = _open_array(group / dataset["path"], names)
    labels = [channel.get("label") for channel in attributes.get("omero", {}).get("channels", [])]
    if source.axes and labels[:3] == list(COLOURS) and len(labels) <= 4:
        source = replace(source, axes=source.axes.replace("c", "s"))

    steps = [t for owner in (dataset, image) for t in owner.get("coordinateTransformations") or []]
    if not any("scale" in step for step in steps):
        return source
    scale, shift = np.ones(len(axes)), np.zeros(len(axes))
    for step in steps:
        scale = scale * step.get("scale", 1)
        shift = shift * step.get("scale", 1) + step.get("translation", 0)
    lengths = {n: (s, a.get("unit")) for n, s, a in zip(names, scale, axes, strict=True)}
    origin = {n: float(t / s) for n, t, s in zip(names, shift, scale, strict=True) if s}
    return replace(source, spacing=calibrated(lengths), origin=origin)


def _attributes(place: Place) -> Json:
    attributes: Any = (place / "zarr.json").json().get("attributes") or (place / ".zattrs").json()
    return attributes.get("ome", attributes)
