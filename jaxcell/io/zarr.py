"""Zarr v2 and v3 arrays and OME-Zarr images, streamed through TensorStore."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import tensorstore

from jaxcell.errors import InputError
from jaxcell.geometry import Box
from jaxcell.io.source import Source, calibrated

# Decoded chunks are kept, because neighbouring blocks share them.
CACHE_BYTES = 256 << 20
AXIS_WORDS = {"channel": "c", "channels": "c", "time": "t"}


def is_zarr(path: Path) -> bool:
    return any((path / name).is_file() for name in ("zarr.json", ".zarray", ".zgroup"))


def open_zarr(path: Path) -> Source:
    """An array, or the finest level of an OME-Zarr image."""
    attributes = _attributes(path)
    if "bioformats2raw.layout" in attributes and not (path / "1").exists():
        return open_zarr(path / "0")
    if "multiscales" in attributes:
        path = path / attributes["multiscales"][0]["datasets"][0]["path"]
    if not ((path / ".zarray").exists() or _json(path / "zarr.json").get("node_type") == "array"):
        raise InputError(f"{path} is a Zarr group without an image. Name the array inside it.")
    spec = {
        "driver": "zarr3" if (path / "zarr.json").exists() else "zarr",
        "kvstore": {"driver": "file", "path": str(path.resolve())},
        "context": {"cache_pool": {"total_bytes_limit": CACHE_BYTES}},
        "recheck_cached_data": "open",
    }
    store = tensorstore.open(spec, read=True).result()
    names, spacing = _ome_axes(path)
    names = names or _attributes(path).get("_ARRAY_DIMENSIONS") or list(store.domain.labels)
    letters = [AXIS_WORDS.get(name.lower(), name.lower()) for name in names]

    def read(box: Box) -> np.ndarray:
        return store[box.slices].read().result()

    axes = "".join(letters) if set(letters) <= set("zyxct") else None
    return Source(store.shape, store.dtype.numpy_dtype, read, axes, spacing)


def _ome_axes(array: Path) -> tuple[list[str], dict[str, float]]:
    """Axis names and spacing of an array, from the multiscale image that it is a level of."""
    for group in list(array.absolute().parents)[:2]:
        for image in _attributes(group).get("multiscales", []):
            for level in image["datasets"]:
                if group / level["path"] == array.absolute():
                    return _level_axes(image, level)
    return [], {}


def _level_axes(image: dict[str, Any], level: dict[str, Any]) -> tuple[list[str], dict[str, float]]:
    # Before version 0.4 axes were bare names, and before 0.3 always these five.
    axes = [a if isinstance(a, dict) else {"name": a} for a in image.get("axes", "tczyx")]
    transforms = [t for o in (image, level) for t in o.get("coordinateTransformations") or []]
    scales = [t["scale"] for t in transforms if "scale" in t]
    scale = np.prod(scales, axis=0) if scales else np.zeros(len(axes))
    lengths = {a["name"].lower(): (s, a.get("unit")) for a, s in zip(axes, scale, strict=True)}
    return [axis["name"] for axis in axes], calibrated(lengths)


def _attributes(path: Path) -> dict[str, Any]:
    attributes = _json(path / "zarr.json").get("attributes") or _json(path / ".zattrs")
    return attributes.get("ome", attributes)


def _json(path: Path) -> dict[str, Any]:
    return json.loads(path.read_bytes()) if path.is_file() else {}
