"""QuPath's GeoJSON, which is in pixels from the corner of the image."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from jaxcell._core import Json
from jaxcell.io.formats import reading
from jaxcell.io.points.marks import UNCLASSIFIED, Context, Export, Marks, centroid

REGION = "region"


def _centres(geometry: Json) -> Iterator[Any]:
    shape, corners = geometry["type"], geometry.get("coordinates", [])
    if shape == "Point":
        yield corners[:2]
    elif shape == "MultiPoint":
        yield from (point[:2] for point in corners)
    elif shape in ("Polygon", "MultiPolygon") and corners:
        parts = [corners] if shape == "Polygon" else corners
        centres, areas = zip(*(centroid(np.array(p[0], float)[:, :2]) for p in parts), strict=True)
        yield np.average(centres, axis=0, weights=areas if sum(areas) else None)


def features_in(path: Path) -> list[Json]:
    content = json.loads(path.read_bytes())
    return content if isinstance(content, list) else content.get("features", [content])


def is_cell(feature: Json) -> bool:
    about = feature.get("properties") or {}
    role = about.get("objectType") or about.get("object_type") or feature.get("id") or ""
    return any(word in str(role).lower() for word in ("detection", "cell"))


def class_of(feature: Json) -> str:
    named = (feature.get("properties") or {}).get("classification") or {}
    if isinstance(named, dict):
        named = named.get("name") or ": ".join(named.get("names", []))
    return str(named)


def read_geojson(path: Path, context: Context) -> Marks:
    """Points and detections. Drawn outlines are regions, unless there is nothing else."""
    rows, kinds, drawn = [], [], []
    with reading(str(path)):
        for feature in features_in(path):
            geometry, named = feature.get("geometry", feature), class_of(feature)
            plane = geometry.get("plane", {})
            for x, y in _centres(feature.get("nucleusGeometry") or geometry):
                rows.append([plane.get("t", 0), plane.get("z", 0), y - 0.5, x - 0.5])
                kinds.append(str(named or UNCLASSIFIED[0]))
                drawn.append(not is_cell(feature) and "Polygon" in geometry["type"])
        table = np.array(rows, float).reshape(-1, 4)
    classes = np.array(kinds, str) if all(drawn) else np.where(drawn, REGION, kinds)
    return Marks(
        table[:, 1:] if table[:, 1].any() else table[:, 2:],
        classes,
        (REGION,),
        table[:, 0],
        names={REGION: ""},
    )


def write_geojson(path: Path, points: Export) -> None:
    """An annotation of many points for each class and plane, which QuPath's tool can edit."""
    features = []
    for label, own in points.by_class:
        zyx = points.zyx[own]
        planes = np.floor(zyx[:, 0] + 0.5).astype(int)
        order = np.argsort(planes, kind="stable")
        numbers, starts = np.unique(planes[order], return_index=True)
        about: Json = {"objectType": "annotation", "name": "Cells"}
        about |= {"classification": {"name": label}} if label else {}
        for z, rows in zip(numbers.tolist(), np.split(order, starts[1:]), strict=False):
            corners, plane = (zyx[rows, :0:-1] + 0.5).round(3).tolist(), {"c": -1, "z": z, "t": 0}
            geometry = {"type": "MultiPoint", "coordinates": corners, "plane": plane}
            features.append({"type": "Feature", "geometry": geometry, "properties": about})
    path.write_text(json.dumps({"type": "FeatureCollection", "features": features}))
