"""Cells as a command is given them (a file, `Cells` or an array), and what is known of them."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from jaxcell._core import log
from jaxcell._core.cells import MEASURES, Cells
from jaxcell._core.classes import CLASS, Classes, check_few, markers_of
from jaxcell._core.errors import InputError
from jaxcell._core.geometry import Lengths, Shape, as_voxel_size, differ, outside, times
from jaxcell._core.types import ImageLike, Json, LengthsLike, ManyPoints, PathLike, PointsLike
from jaxcell.io.cell_tables import check_whole, read_record
from jaxcell.io.folders import image_of, points_in
from jaxcell.io.formats import is_folder, is_image, open_source
from jaxcell.io.images import RECORDED, Volume, open_image
from jaxcell.io.outputs import digest
from jaxcell.io.places import is_path
from jaxcell.io.points import as_rank, read_marks
from jaxcell.io.points.marks import Columns, Context, Marks
from jaxcell.io.points.plain import read_columns
from jaxcell.io.source import Source
from jaxcell.io.tables import is_data_frame


class ImageGeometry(NamedTuple):
    """What is known of the image in which some cells were found. `record` is that of their run."""

    name: str
    voxel_size: Lengths
    shape: Shape | None
    record: Json = {}  # noqa: RUF012

    def along(self, axes: Sequence[int]) -> "ImageGeometry":
        shape = self.shape and tuple(self.shape[axis] for axis in axes)
        return ImageGeometry(self.name, tuple(self.voxel_size[axis] for axis in axes), shape)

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


def points_name(cells: PointsLike) -> str:
    return str(cells) if is_path(cells) else "the points given"


def context_of(
    sides: Sequence[PointsLike], voxel_size: LengthsLike | None, marker_origin: int | None
) -> Context:
    """For a file of points, which may be in the same image as the other `sides`."""

    @cache
    def image() -> Source | None:
        paths = [Path(side) for side in sides if is_path(side)]
        records = [record for record in map(_record_of, sides) if record.get("input")]
        found = [(image_of(path), None) for path in paths]
        found += [(Path(record["input"]), record.get("series")) for record in records]
        return next((open_source(p, 0, series) for p, series in found if p and p.exists()), None)

    records = (_record_of(side).get("voxel_size") for side in sides)
    size = next(filter(None, records), None) if voxel_size is None else voxel_size
    return Context(marker_origin, size, image=image)


def marks_of(cells: PointsLike, context: Context) -> Marks:
    if is_path(cells):
        marks = read_marks(Path(cells), context)
        check_whole(Path(cells), _record_of(cells), marks.positions)
        return marks
    if isinstance(cells, Cells) or is_data_frame(cells):
        table: Any = cells.columns if isinstance(cells, Cells) else cells
        known = {str(name): np.asarray(table[name]) for name in table}
        marks = read_columns(
            [*known], lambda names: [known[n] for n in names], "The table", context
        )
    else:
        marks = Marks(np.asarray(cells, float))
    points = marks.positions
    if len(points) and not (points.shape[1:] in ((2,), (3,)) and np.isfinite(points).all()):
        raise InputError(
            f"Points are finite z, y, x or y, x rows; these have shape {points.shape}."
        )
    return marks


def recorded_markers(cells: PointsLike) -> list[str]:
    return list(_record_of(cells).get("classes", ()))


def classes_of(marks: Marks, cells: PointsLike, others: Sequence[str] = ()) -> Classes:
    """By the markers of their run, also where no cell has one, and by any `others`."""
    labels, known = marks.classes, (*others, *recorded_markers(cells))
    spellings = {marker.casefold(): marker for marker in (*known, *markers_of([labels]))[::-1]}
    markers = [spellings[key] for key in dict.fromkeys(map(str.casefold, known))]
    markers += sorted(set(spellings.values()).difference(markers))
    check_few(markers, points_name(cells))
    return Classes.of(labels, markers)


def of_type(marks: Marks, wanted: str | None, cells: PointsLike) -> Marks:
    if wanted is None:
        return marks
    return marks.where(classes_of(marks, cells).of_type(str(wanted), points_name(cells)))


def tables_of(cells: ManyPoints) -> dict[str, PointsLike]:
    """Those of a folder or a dict by stem, or a single one by ""."""
    tables = points_in(Path(str(cells))) if is_folder(cells) else cells
    if not isinstance(tables, Mapping):
        return {"": tables}
    if not tables:
        raise InputError(f"There are no tables of cells in {cells}. Check the path.")
    return dict(tables)


def column_of(marks: Marks, name: str, source: Any) -> np.ndarray:
    """With NaN where a value is missing."""
    if marks.others is None:
        raise InputError(
            f"There is no {name} in {points_name(source)}. Give the Cells, or their table."
        )
    return marks.others.read(name)[name].astype(float)


def located(
    cells: PointsLike, voxel_size: LengthsLike | None, marker_origin: int | None, ndim: int
) -> tuple[Marks, ImageGeometry]:
    """The points, and their image. `ndim` is the rank to take where the cells show none."""
    marks = marks_of(cells, context_of([cells], voxel_size, marker_origin))
    shape = shape_of([cells])
    if shape:
        ndim = len(shape)
    elif len(marks.positions) and not (ndim == 2 and not marks.positions[:, :-2].any()):
        ndim = marks.positions.shape[1]
    record = _record_of(cells)
    if is_path(cells) and "sha256" in record and record["sha256"] != digest(Path(cells)):
        message = "%s was edited after it was written, and has %d cells where it had %s."
        log.warning(message, cells, len(marks.positions), record.get("cells"))
        record = record | {"edited": True}
    image = ImageGeometry(
        points_name(cells), voxel_size_of([cells], voxel_size, ndim), shape, record
    )
    return replace(marks, positions=as_rank(marks.positions, ndim, image.name)), image


def read_points(
    path: PathLike, marker_origin: int | None = None, *, voxel_size: LengthsLike | None = None
) -> np.ndarray:
    """(z, y, x) or (y, x) positions in voxels, counted from 0, from any file of points.

    An empty file gives shape (0, 0). `marker_origin` says whether Vaa3D's files count from 0 or 1,
    where they do not show it. `voxel_size` is for a file in µm that has no image beside it.
    """
    return marks_of(path, context_of([path], voxel_size, marker_origin)).positions


def read_cells(
    path: Any, *, voxel_size: LengthsLike | None = None, marker_origin: int | None = None
) -> Cells:
    """A result as `detect` returned it, or any file of points with NaN for what it lacks."""
    marks, image = located(path, voxel_size, marker_origin, 3)
    return _as_cells(path, marks, image, _measures(marks))


def with_all_columns(table: Any, voxel_size: LengthsLike | None) -> Cells:
    """Like `read_cells`, with the table's further columns as descriptors."""
    if isinstance(table, Cells):
        return table
    marks, image = located(table, voxel_size, None, 3)
    every = marks.others.read() if marks.others else {}
    measures: Columns = {n.lower(): v for n, v in every.items() if n.lower() in MEASURES}
    if any(values.dtype.kind != "f" for values in measures.values()):
        measures = _measures(marks)  # which names the row that has no number
    cells = _as_cells(table, marks, image, {n: v.astype(float) for n, v in measures.items()})
    more = {name: v for name, v in every.items() if name.lower() not in (*MEASURES, CLASS)}
    return replace(cells, descriptors=cells.descriptors | more)


def _measures(marks: Marks) -> Columns:
    others = marks.others
    names = [name for name in MEASURES if others and name in map(str.lower, others.names)]
    return others.read(*names) if others and names else {}


def _as_cells(path: Any, marks: Marks, image: ImageGeometry, columns: Columns) -> Cells:
    record, missing = image.record, np.full(len(marks.positions), np.nan)
    score, radius, intensity, contrast = (columns.get(name, missing) for name in MEASURES)
    if not record and is_path(path) and (beside := image_of(Path(path))):
        record = {"input": str(beside), "shape": image.shape}
    measured = score, radius, intensity, image.voxel_size, record
    classes = {CLASS: marks.classes} if record.get("classes") or markers_of([marks.classes]) else {}
    return Cells(marks.positions, *measured, classes, contrast=contrast)


def _record_of(cells: PointsLike) -> Json:
    if isinstance(cells, Cells):
        return cells.record | {"voxel_size": cells.voxel_size}
    record = read_record(Path(cells)) if is_path(cells) and not is_image(Path(cells)) else {}
    if Path(record.get("table", "")).suffix.lower() in ("", Path(str(cells)).suffix.lower()):
        return record
    # An export beside its table shares the run, but not the rows. It lies on the finest level.
    record = {k: v for k, v in record.items() if k not in ("sha256", "landmarks", "cells")}
    return _on_finest(record, record["finest_shape"])[0] if "finest_shape" in record else record


def _on_finest(record: Json, finest: Shape) -> tuple[Json, np.ndarray]:
    """The record of a coarser level's run as if it were of the finest, and the factor between."""
    shape = tuple((1, *finest)[-len(record["shape"]) :])
    zoom = np.divide(shape, record["shape"])
    # A level's shape is rounded, and its factor is mostly whole.
    whole = np.rint(zoom)
    zoom = np.where(np.abs(whole * record["shape"] - shape) < whole, whole, zoom)
    size = tuple(np.divide(record["voxel_size"], zoom).tolist())
    return record | {"level": 0, "shape": shape, "voxel_size": size}, zoom


def shape_of(sides: Sequence[PointsLike]) -> Shape | None:
    """Of the image that these cells lie in, if anything records it."""
    return next((tuple(known.shape) for known in _recorded(sides) if known.shape), None)


def voxel_size_of(sides: Sequence[PointsLike], option: Any, ndim: int) -> Lengths:
    size = recorded_geometry(sides)[1] if option is None else option
    if size is None:
        raise InputError(
            f"Nothing records the voxel size of {points_name(sides[0])}. "
            f"Give it in µm with `voxel_size` {','.join('ZYX'[-ndim:])}."
        )
    return as_voxel_size(size, ndim, points_name(sides[0]))


def recorded_geometry(sides: Sequence[PointsLike]) -> tuple[Shape | None, Any]:
    """The shape and the voxel size, as far as they are known."""
    return shape_of(sides), next((k.voxel_size for k in _recorded(sides) if k.voxel_size), None)


class _Recorded(NamedTuple):
    shape: Any = None
    voxel_size: LengthsLike | None = None


def _recorded(sides: Sequence[PointsLike]) -> Iterator[_Recorded]:
    """From a detection's record, a label image, or the image beside a table."""
    for side in sides:
        if record := _record_of(side):
            yield _Recorded(record.get("shape"), record["voxel_size"])
        elif is_path(side) and (image := side if is_image(Path(side)) else image_of(Path(side))):
            source = open_source(image)
            yield _Recorded(source.space_shape, source.voxel_size)


def open_recorded(image: ImageLike, cells: Cells, **options: object) -> Volume:
    """The image as it was read for these cells, but for the `options` that are not None."""
    every = *((name, cells.record.get(name)) for name in RECORDED), *options.items()
    given: Json = {name: value for name, value in every if value is not None}
    return open_image(image, cells.voxel_size, colour=True, **given)


def _finest_shape(record: Json, name: str) -> Shape:
    if "finest_shape" not in record and not (
        record.get("input") and Path(record["input"]).exists()
    ):
        raise InputError(
            f"{name} is of level {record['level']} of an image that has moved. Put it back."
        )
    return record.get("finest_shape") or open_source(record["input"]).space_shape


def finest_zoom(record: Json, name: str) -> np.ndarray:
    """How many of the finest voxels, in which other programs count, lie along each of a run's."""
    return _on_finest(record, _finest_shape(record, name))[1] if record.get("level") else np.ones(2)


def at_finest_level(cells: PointsLike) -> Cells | None:
    """Cells of a coarser level of a pyramid, in the finest voxels."""
    if not (record := _record_of(cells)).get("level"):
        return None
    record, zoom = _on_finest(record, _finest_shape(record, points_name(cells)))
    found = cells if isinstance(cells, Cells) else read_cells(cells)
    positions = np.minimum((found.positions + 0.5) * zoom - 0.5, np.subtract(record["shape"], 1))
    size = record["voxel_size"]
    return replace(found, positions=positions, voxel_size=size, record=record, labels=None)
