"""Cells as a command is given them (a file, `Cells` or an array), and what is known of them."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from jaxcell.errors import InputError
from jaxcell.geometry import Lengths, Shape, as_voxel_size, differ, outside, times
from jaxcell.io.cells import read_record
from jaxcell.io.folders import image_of
from jaxcell.io.formats import is_image, open_source
from jaxcell.io.places import is_path
from jaxcell.io.points import Context, Marks, Others, as_rank, read_marks
from jaxcell.io.source import Source
from jaxcell.io.tables import find_column
from jaxcell.points import MEASURES, Cells


class Image(NamedTuple):
    """What is known of the image in which some cells were found."""

    name: str
    voxel_size: Lengths
    shape: Shape | None

    def along(self, axes: Sequence[int]) -> "Image":
        shape = self.shape and tuple(self.shape[axis] for axis in axes)
        return Image(self.name, tuple(self.voxel_size[axis] for axis in axes), shape)

    def check_extent(self, other: str, extent: np.ndarray, step: Any, cure: str) -> None:
        if self.shape is None:
            return
        own = np.multiply(self.shape, self.voxel_size)
        if differ(extent, own, np.maximum(step, self.voxel_size) * 0.55):
            raise InputError(
                f"{other} spans {times(extent)} µm, but the image of {self.name} spans "
                f"{times(own)} µm. {cure}"
            )

    def check_holds(self, points: np.ndarray) -> None:
        if self.shape and outside(points, self.shape).any():
            raise InputError(
                f"{self.name} has cells outside its image of {times(self.shape)} voxels. "
                "Positions are in voxels, from 0."
            )


def name_of(cells: Any) -> str:
    return str(cells) if is_path(cells) else "the points given"


def context_of(sides: Sequence[Any], voxel_size: Any, marker_origin: int | None) -> Context:
    """For a file of points, which may be in the same image as the other `sides`."""

    @cache
    def image() -> Source | None:
        paths = [Path(side) for side in sides if is_path(side)]
        named = (_record_of(side).get("input") for side in sides)
        found = [*map(image_of, paths), *(name for name in named if name and Path(name).exists())]
        return next((open_source(each) for each in found if each), None)

    records = (_record_of(side).get("voxel_size") for side in sides)
    size = next(filter(None, records), None) if voxel_size is None else voxel_size
    return Context(marker_origin, size, image=image)


def marks_of(cells: Any, context: Context) -> Marks:
    if is_path(cells):
        return read_marks(Path(cells), context)
    points = np.asarray(cells, float)
    if len(points) and not (points.shape[1:] in ((2,), (3,)) and np.isfinite(points).all()):
        raise InputError(
            f"Points are finite z, y, x or y, x rows; these have shape {points.shape}."
        )
    if not isinstance(cells, Cells):
        return Marks(points)
    known = cells.columns

    def columns(*names: str) -> dict[str, np.ndarray]:
        return {n: [*known.values()][find_column([*known], n, "The table")] for n in names or known}

    return Marks(points, others=Others(list(known), columns))


def column_of(marks: Marks, name: str, source: Any) -> np.ndarray:
    """With NaN where a value is missing."""
    if marks.others is None:
        raise InputError(
            f"There is no {name} in {name_of(source)}. Give the Cells, or their table."
        )
    return marks.others.read(name)[name].astype(float)


def located(
    cells: Any, voxel_size: Any, marker_origin: int | None, ndim: int
) -> tuple[Marks, Image]:
    """The points, and their image. `ndim` is the rank to take where the cells show none."""
    marks, shape = (
        marks_of(cells, context_of([cells], voxel_size, marker_origin)),
        shape_of([cells]),
    )
    if shape:
        ndim = len(shape)
    elif len(marks.positions) and not (ndim == 2 and not marks.positions[:, :-2].any()):
        ndim = marks.positions.shape[1]
    image = Image(name_of(cells), voxel_size_of([cells], voxel_size, ndim), shape)
    return replace(marks, positions=as_rank(marks.positions, ndim, image.name)), image


def read_points(
    path: str | Path, marker_origin: int | None = None, *, voxel_size: Any = None
) -> np.ndarray:
    """(z, y, x) or (y, x) positions in voxels, counted from 0, from any file of points.

    An empty file gives shape (0, 0). `marker_origin` says whether Vaa3D's files count from 0 or 1,
    where they do not show it. `voxel_size` is for a file in µm that has no image beside it.
    """
    return marks_of(path, context_of([path], voxel_size, marker_origin)).positions


def read_cells(path: Any, *, voxel_size: Any = None, marker_origin: int | None = None) -> Cells:
    """A result as `detect` returned it, or any file of points with NaN for what it lacks."""
    marks, image = located(path, voxel_size, marker_origin, 3)
    record, missing = _record_of(path), np.full(len(marks.positions), np.nan)
    others = marks.others
    names = [name for name in MEASURES if others and name in map(str.lower, others.names)]
    columns = others.read(*names) if others and names else {}
    score, radius, intensity, contrast = (columns.get(name, missing) for name in MEASURES)
    if not record and is_path(path) and (beside := image_of(Path(path))):
        record = {"input": str(beside), "shape": image.shape}
    measured = score, radius, intensity, image.voxel_size, record
    return Cells(marks.positions, *measured, contrast=contrast)


def _record_of(cells: Any) -> dict[str, Any]:
    if isinstance(cells, Cells):
        return cells.record | {"voxel_size": cells.voxel_size}
    return read_record(Path(cells)) if is_path(cells) and not is_image(Path(cells)) else {}


def shape_of(sides: Sequence[Any]) -> Shape | None:
    """Of the image that these cells lie in, if anything records it."""
    return next((tuple(known.shape) for known in _recorded(sides) if known.shape), None)


def voxel_size_of(sides: Sequence[Any], option: Any, ndim: int) -> Lengths:
    size = recorded_geometry(sides)[1] if option is None else option
    if size is None:
        raise InputError(
            f"Nothing records the voxel size of {name_of(sides[0])}. "
            f"Give it in µm with --voxel-size {','.join('ZYX'[-ndim:])}."
        )
    return as_voxel_size(size, ndim, name_of(sides[0]))


def recorded_geometry(sides: Sequence[Any]) -> tuple[Shape | None, Any]:
    """The shape and the voxel size, as far as they are known."""
    return shape_of(sides), next((k.voxel_size for k in _recorded(sides) if k.voxel_size), None)


class _Recorded(NamedTuple):
    shape: Any = None
    voxel_size: Any = None


def _recorded(sides: Sequence[Any]) -> Iterator[_Recorded]:
    """From a detection's record, a label image, or the image beside a table."""
    for side in sides:
        if record := _record_of(side):
            yield _Recorded(record.get("shape"), record["voxel_size"])
        elif is_path(side) and (image := side if is_image(Path(side)) else image_of(Path(side))):
            source = open_source(image)
            yield _Recorded(source.space_shape, source.voxel_size)
