"""QuPath's GeoJSON, which is in pixels from the corner of the image."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from jaxcell._core import Json
from jaxcell.io.formats import reading
from jaxcell.io.points.marks import Context, Export, Marks, centroid

REGION, UNCLASSIFIED = "region", "unclassified"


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


def read_geojson(path: Path, context: Context) -> Marks:
    """Points and detections. Drawn outlines are regions, unless there is nothing else."""
    rows, kinds, drawn = [], [], []
    with reading(str(path)):
        content = json.loads(path.read_bytes())
        for feature in content if isinstance(content, list) else content.get("features", [content]):
            geometry, about = feature.get("geometry", feature), feature.get("properties") or {}
            role = about.get("objectType") or about.get("object_type") or feature.get("id") or ""
            is_cell = any(word in str(role).lower() for word in ("detection", "cell"))
            named = about.get("classification") or {}
            if isinstance(named, dict):
                named = named.get("name") or ": ".join(named.get("names", []))
            plane = geometry.get("plane", {})
            for x, y in _centres(feature.get("nucleusGeometry", geometry)):
                rows.append([plane.get("t", 0), plane.get("z", 0), y - 0.5, x - 0.5])
                kinds.append(str(named or UNCLASSIFIED))
                drawn.append(not is_cell and "Polygon" in geometry["type"])
        table = np.array(rows, float).reshape(-1, 4)
    classes = np.array(kinds, str) if all(drawn) else np.where(drawn, REGION, kinds)
    return Marks(
        table[:, 1:] if table[:, 1].any() else table[:, 2:], classes, (REGION,), table[:, 0]
    )


def write_geojson(path: Path, points: Export) -> None:
    """An annotation of many points on each plane, which QuPath's points tool can edit."""
    planes, features = np.floor(points.zyx[:, 0] + 0.5).astype(int), []
    order = np.argsort(planes, kind="stable")
    numbers, starts = np.unique(planes[order], return_index=True)
    for z, rows in zip(numbers.tolist(), np.split(order, starts[1:]), strict=False):
        corners = (points.zyx[rows, :0:-1] + 0.5).round(3).tolist()
        geometry = {
            "type": "MultiPoint",
            "coordinates": corners,
            "plane": {"c": -1, "z": z, "t": 0},
        }
        about = {"objectType": "annotation", "name": "Cells"}
        features.append({"type": "Feature", "geometry": geometry, "properties": about})
    path.write_text(json.dumps({"type": "FeatureCollection", "features": features}))
