"""The cells of one slab or of a folder of them, and the files that go with each."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from jaxcell._core import InputError, LengthsLike
from jaxcell._core.classes import Classes, markers_of
from jaxcell._core.geometry import parse_lengths
from jaxcell._core.types import ManyPoints
from jaxcell.atlas.counts import ids_and_sides
from jaxcell.atlas.parcellations import fitted_labels, from_labels
from jaxcell.atlas.searched import Searched
from jaxcell.io import Volume, is_path
from jaxcell.io.folders import files_by_stem, stem
from jaxcell.io.formats import is_folder, is_image
from jaxcell.io.labels import open_labels
from jaxcell.io.located import ImageGeometry, classes_of, located, tables_of
from jaxcell.io.points import is_outlines, is_points


def _is_areas(path: Path) -> bool:
    is_drawing = path.suffix.lower() in (".zip", ".roi", ".geojson") and not is_outlines(path)
    return is_image(path) or is_drawing


# What a slab's name is followed by in the names of its files, the likeliest first, and their test.
KINDS: dict[str, tuple[tuple[str, ...], Callable[[Path], bool]]] = {
    "regions": (("_layers", "_labels", "_regions", ""), is_image),
    "areas": (("_regions", "_RoiSet", "_rois", "_labels", ""), _is_areas),
    "exclude": (("_exclude", "_RoiSet", ""), _is_areas),
    "boxes": (("_boxes", "_regions", ""), is_points),
    "markers": (("_markers", ""), is_points),
}


@dataclass(frozen=True, eq=False)
class Slab:
    name: str
    source: Any
    points: np.ndarray
    image: ImageGeometry
    classes: Classes

    def of_type(self, wanted: str) -> "Slab":
        kept = self.classes.of_type(str(wanted), self.image.name)
        return replace(self, points=self.points[kept], classes=self.classes[kept])

    def own(self, given: Any, kind: str = "regions") -> Any:
        return file_of(self.name, given, kind)

    def regions(
        self, labels: Any, voxel_size: LengthsLike | None, through: int = 0
    ) -> "SlabRegions":
        """A 2D mask of a 3D slab is projected `through` that axis."""
        labels, image = self.own(labels), self.image
        axes = list(range(len(image.voxel_size)))
        if open_labels(labels).ndim == 2 < len(axes):
            del axes[through]
        return SlabRegions(fitted_labels(labels, voxel_size, image.along(axes)), axes, image)


@dataclass(frozen=True)
class SlabRegions:
    """`labels` lie along these `axes` of the image."""

    labels: Volume
    axes: list[int]
    image: ImageGeometry

    def ids_at(self, points: np.ndarray) -> np.ndarray:
        size = self.image.along(self.axes).voxel_size
        return ids_and_sides(from_labels(self.labels).keys_at(points[:, self.axes], size))[0]

    def sizes(self) -> dict[int, float]:
        """Of each region, in mm² or mm³ as the labels have them, as far as it was searched."""
        by_key = from_labels(self.labels).sizes(Searched.of(self.image), self.axes)
        sizes = {ids_and_sides(key)[0]: float(size) for key, size in sorted(by_key.items())}
        sizes.pop(0, None)
        if not sizes:
            raise InputError(f"{self.labels.name} is 0 everywhere. Number its regions from 1.")
        return sizes


def open_slabs(
    cells: ManyPoints,
    voxel_size: LengthsLike | None,
    marker_origin: int | None,
    ndim: int | None = None,
) -> list[Slab]:
    """In the order of the numbers in their names, and all with the same markers.

    `ndim` is the rank to take where the cells show none. Without it, they lie in their image.
    """
    tables = tables_of(cells)
    if "" in tables:
        tables = {stem(Path(cells)) if is_path(cells) else "cells": tables[""]}
    usual = ndim or (3 if voxel_size is None else max(2, len(parse_lengths(voxel_size))))
    names = sorted(tables, key=by_numbers)
    each = {name: located(tables[name], voxel_size, marker_origin, usual) for name in names}
    recorded = [marker for _, image in each.values() for marker in image.record.get("classes", ())]
    markers = [*recorded, *markers_of(marks.classes for marks, _ in each.values())]
    slabs: list[Slab] = []
    for name, (marks, image) in each.items():
        if ndim is None:
            image.check_holds(marks.positions)
        if slabs and len(image.voxel_size) != len(slabs[0].image.voxel_size):
            raise InputError(f"{image.name} and {slabs[0].image.name} are not both 2D or both 3D.")
        classes = classes_of(marks, tables[name], list(dict.fromkeys(markers)))
        slabs.append(Slab(name, tables[name], marks.positions, image, classes))
    return slabs


def by_numbers(name: str) -> list[Any]:
    """
    >>> sorted(["s10", "s9"], key=by_numbers)
    ['s9', 's10']
    """
    return [int(part) if i % 2 else part for i, part in enumerate(re.split(r"(\d+)", name))]


def file_of(slab: str, given: Any, kind: str) -> Any:
    """What is `given` for a slab: a file for all, or its own from a folder or a dict."""
    if not (isinstance(given, Mapping) or is_folder(given)):
        return given
    names = [slab + ending for ending in KINDS[kind][0]]
    if isinstance(given, Mapping):
        found = [given[name] for name in names if name in given][:1]
    else:
        files, is_wanted = files_by_stem(Path(given)), KINDS[kind][1]
        each = (list(filter(is_wanted, files.get(name, []))) for name in names)
        found = next(filter(None, each), [])
        # Beside its drawing, an image of the same stem is the section itself.
        found = [path for path in found if not is_image(path)] or found
    if not found and kind == "exclude":
        return None
    if len(found) != 1:
        place = given if is_path(given) else "The dict"
        raise InputError(f"{place} has {len(found)} files for {slab}, and needs one.")
    return found[0]
