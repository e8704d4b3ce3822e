"""The cells of one slab or of a folder of them, and the files that go with each."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from jaxcell._core import InputError, LengthsLike
from jaxcell._core.geometry import parse_lengths
from jaxcell._core.types import ManyPoints
from jaxcell.atlas.counts import ids_and_sides
from jaxcell.atlas.parcellations import fitted_labels, from_labels
from jaxcell.atlas.searched import Searched
from jaxcell.io import Volume, is_path
from jaxcell.io.folders import files_by_stem, stem
from jaxcell.io.formats import is_folder, is_image
from jaxcell.io.labels import open_labels
from jaxcell.io.located import ImageGeometry, located, tables_of
from jaxcell.io.points import is_points

# What a slab's name is followed by in the names of its files, the likeliest first.
ENDINGS = {
    "regions": ("_layers", "_labels", "_regions", ""),
    "boxes": ("_boxes", "_regions", ""),
    "markers": ("_markers", ""),
}


@dataclass(frozen=True, eq=False)
class Slab:
    name: str
    source: Any
    points: np.ndarray
    image: ImageGeometry

    def own(self, given: Any, kind: str = "regions") -> Any:
        """What is `given` for this slab: a file for all, or its own from a folder or a dict."""
        if not (isinstance(given, Mapping) or is_folder(given)):
            return given
        names = [self.name + ending for ending in ENDINGS[kind]]
        if isinstance(given, Mapping):
            found = [given[name] for name in names if name in given][:1]
        else:
            files, is_wanted = (
                files_by_stem(Path(given)),
                is_image if kind == "regions" else is_points,
            )
            each = (list(filter(is_wanted, files.get(name, []))) for name in names)
            found = next(filter(None, each), [])
        if len(found) != 1:
            place = given if is_path(given) else "The dict"
            raise InputError(f"{place} has {len(found)} files for {self.name}, and needs one.")
        return found[0]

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
        voxel = float(np.prod(np.divide(self.labels.known_voxel_size, 1000)))
        voxels = from_labels(self.labels).voxels(Searched.of(self.image), self.axes)
        sizes = {ids_and_sides(key)[0]: count * voxel for key, count in sorted(voxels.items())}
        sizes.pop(0, None)
        if not sizes:
            raise InputError(f"{self.labels.name} is 0 everywhere. Number its regions from 1.")
        return sizes


def open_slabs(
    cells: ManyPoints, voxel_size: LengthsLike | None, marker_origin: int | None
) -> list[Slab]:
    """In the order of the numbers in their names."""
    tables = tables_of(cells)
    if "" in tables:
        tables = {stem(Path(cells)) if is_path(cells) else "cells": tables[""]}
    slabs: list[Slab] = []
    for name in sorted(tables, key=by_numbers):
        ndim = 3 if voxel_size is None else max(2, len(parse_lengths(voxel_size)))
        marks, image = located(tables[name], voxel_size, marker_origin, ndim)
        image.check_holds(marks.positions)
        if slabs and len(image.voxel_size) != len(slabs[0].image.voxel_size):
            raise InputError(f"{image.name} and {slabs[0].image.name} are not both 2D or both 3D.")
        slabs.append(Slab(name, tables[name], marks.positions, image))
    return slabs


def by_numbers(name: str) -> list[Any]:
    """
    >>> sorted(["s10", "s9"], key=by_numbers)
    ['s9', 's10']
    """
    return [int(part) if i % 2 else part for i, part in enumerate(re.split(r"(\d+)", name))]
