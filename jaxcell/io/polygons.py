"""Areas as people draw them in Fiji and QuPath. They are x, y in pixels from the image's corner."""

from collections.abc import Iterator
from functools import reduce
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import shapely
from shapely.geometry import shape

from jaxcell._core import InputError
from jaxcell.io.formats import reading
from jaxcell.io.places import is_path
from jaxcell.io.points.geojson import class_of, features_in, is_cell
from jaxcell.io.points.imagej import AREAS, rois_in
from jaxcell.io.tables import MAX_TABLE_BYTES, composed

ROI_SUFFIXES, GEOJSON_SUFFIXES = (".zip", ".roi"), (".geojson", ".json")
MAX_AREAS, OVAL_CORNERS = 20_000, 720


class Area(NamedTuple):
    """`side` is left, right or empty. `plane` counts from 1, and is 0 for all planes."""

    name: str
    outline: shapely.Geometry
    side: str = ""
    plane: int = 0


def is_drawn(given: object) -> bool:
    return is_path(given) and Path(given).suffix.lower() in (*ROI_SUFFIXES, *GEOJSON_SUFFIXES)


def read_areas(path: Path) -> list[Area]:
    """Points, lines and QuPath's detections are passed over."""
    if not path.is_file():
        raise InputError(f"{path} does not exist. Check the path.")
    if path.stat().st_size > MAX_TABLE_BYTES:
        raise InputError(f"{path} is past {MAX_TABLE_BYTES >> 30} GB, the limit.")
    with reading(str(path)):
        each = _from_imagej(path) if path.suffix.lower() in ROI_SUFFIXES else _from_qupath(path)
        areas = [
            area._replace(name=composed(area.name.strip())) for area in each if area.outline.area
        ]
    if len(areas) > MAX_AREAS:
        raise InputError(f"{path} has {len(areas):,} outlines, and the limit is {MAX_AREAS:,}.")
    return areas


def _valid(outline: shapely.Geometry) -> shapely.Geometry:
    """A freehand line often crosses itself."""
    return shapely.make_valid(outline, method="structure", keep_collapsed=False)


def _from_qupath(path: Path) -> Iterator[Area]:
    """ABBA classes a region as Left: CA1. Regions without a name go by their class."""
    for number, feature in enumerate(features_in(path), 1):
        geometry = feature.get("geometry", feature) or {"type": ""}
        if "Polygon" not in geometry["type"] or is_cell(feature):
            continue
        side, _, classed = class_of(feature).partition(": ")
        if not classed or (side := side.lower()) not in ("left", "right"):
            side, classed = "", class_of(feature)
        name = (feature.get("properties") or {}).get("name") or classed or f"Region {number}"
        yield Area(
            str(name), _valid(shape(geometry)), side, geometry.get("plane", {}).get("z", 0) + 1
        )


def _from_imagej(path: Path) -> Iterator[Area]:
    for number, roi in enumerate(rois_in(path), 1):
        if roi.roitype.name in AREAS:
            # The rings of a composite are holes and islands in turn.
            rings = (_valid(shapely.Polygon(ring)) for ring in _rings(roi) if len(ring) > 2)
            outline = reduce(shapely.symmetric_difference, rings, shapely.Polygon())
            yield Area(
                roi.name or f"Region {number}", outline, plane=roi.z_position or roi.position
            )


def _rings(roi: Any) -> list[np.ndarray]:
    if roi.composite or roi.roitype.name not in ("RECT", "OVAL"):
        return list(roi.coordinates(multi=True))
    corner = np.array([roi.left, roi.top])
    size = np.array([roi.right - roi.left, roi.bottom - roi.top])
    if roi.subpixelrect:
        corner, size = np.array([roi.xd, roi.yd]), np.array([roi.widthd, roi.heightd])
    if roi.roitype.name == "RECT":
        return [corner + size * [(0, 0), (1, 0), (1, 1), (0, 1)]]
    angles = np.linspace(0, 2 * np.pi, OVAL_CORNERS, endpoint=False)
    return [corner + size * (1 + np.c_[np.cos(angles), np.sin(angles)]) / 2]
