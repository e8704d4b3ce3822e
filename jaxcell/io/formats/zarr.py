"""Zarr v2 and v3 arrays, and OME-Zarr images."""

from dataclasses import replace
from typing import Any

import numpy as np
import tensorstore

from jaxcell._core import Box, InputError, Json
from jaxcell.io.places import Place
from jaxcell.io.source import Source, calibrated, choose_level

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
        values = store[box.slices].read().result()
        # A missing chunk is an empty one, and a drive that has gone would pass for those.
        may_be_missing = values.flat[0] == fill or values.flat[-1] == fill
        if may_be_missing and not store.kvstore.read(description).result().value:
            raise OSError(f"its {description} is gone")
        return values

    letters = [AXIS_WORDS.get(name.lower(), name.lower()) for name in names]
    axes = "".join(letters) if set(letters) <= set("zyxct") else None
    chunks = store.chunk_layout.read_chunk.shape
    return Source(store.shape, store.dtype.numpy_dtype, read, axes, chunks=chunks)


def open_zarr(place: Place, level: int) -> Source:
    """An array, or one level of an OME-Zarr image."""
    attributes = _attributes(place)
    if "bioformats2raw.layout" in attributes and not _attributes(place / "1"):
        return open_zarr(place / "0", level)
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
    store = _open_array(place)
    return from_store(store, _attributes(place).get("_ARRAY_DIMENSIONS") or [*store.domain.labels])


def _open_array(place: Place) -> tensorstore.TensorStore:
    if (place / "zarr.json").json().get("node_type") == "array":
        return place.array({"driver": "zarr3"}, read=True)
    if metadata := (place / ".zarray").json():
        compressor = metadata.get("compressor") or {}
        if compressor.get("level") == -1:  # Java's default, which TensorStore refuses
            compressor["level"] = 1
        spec = {"driver": "zarr", "metadata": metadata}
        return place.array(spec, read=True, open=True, assume_metadata=True)
    raise InputError(f"{place} is a Zarr group without an image. Name the array inside it.")


def _open_level(group: Place, attributes: Any, index: int, dataset: Json) -> Source:
    image = attributes["multiscales"][index]
    # Before version 0.4 axes were bare names, and before 0.3 always these five.
    axes = [a if isinstance(a, dict) else {"name": a} for a in image.get("axes", "tczyx")]
    names = [axis["name"].lower() for axis in axes]
    source = from_store(_open_array(group / dataset["path"]), names)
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
