"""`jaxcell convert`, for points."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from jaxcell._core import ImageLike, InputError, LengthsLike, PointsLike, log, times
from jaxcell._core.classes import CLASS, markers_of
from jaxcell._core.geometry import as_voxel_size, outside, parse_lengths
from jaxcell.io.cell_tables import read_record
from jaxcell.io.folders import image_of
from jaxcell.io.formats import TIFF_SUFFIXES, open_source
from jaxcell.io.located import (
    at_finest_level,
    context_of,
    marks_of,
    of_type,
    points_name,
    recorded_geometry,
    shape_of,
)
from jaxcell.io.outputs import Output
from jaxcell.io.places import is_path, local_paths
from jaxcell.io.points import as_rank, is_points, read_marks, writer_for
from jaxcell.io.points.marks import Export

UNITS = {"um": "um", "µm": "um", "μm": "um", "px": "px"}


def convert_points(
    source: PointsLike,
    target: Path,
    *,
    format: str | None,
    image: ImageLike | None,
    voxel_size: LengthsLike | None,
    unit: str | None,
    corner: Any,
    kind: str | None,
    time: int | None,
    marker_origin: int | None,
) -> None:
    write = writer_for(target, format)
    if target.suffix.lower() in TIFF_SUFFIXES and is_path(source) and not is_points(Path(source)):
        raise InputError(f"Cannot write {target}: images become a folder whose name ends in .zarr.")
    output = Output(target, "export of points", (), local_paths(source, image))
    if unit is not None and unit.lower() not in UNITS:
        raise InputError(f"`unit` is um or px, not {unit}.")
    if (finest := at_finest_level(source)) and (
        image is None or open_source(image).space_shape != shape_of([source])
    ):
        source, image = finest, image or finest.record["input"]
        image = image if local_paths(image) and Path(str(image)).exists() else None
    context = context_of([source], voxel_size, marker_origin)
    context = replace(context, unit=unit and UNITS[unit.lower()], corner=_corner(corner))
    shape, size = recorded_geometry([source])
    if image is not None:
        opened = open_source(image)
        shape, size = opened.space_shape, opened.voxel_size or size
        context = replace(context, image=lambda: opened)
    if voxel_size is not None:
        context = replace(context, states_size=True)
    if is_path(source):
        marks = read_marks(Path(source), context, kind, time)
    else:
        marks = of_type(marks_of(source, context), kind, source)
    size, points = size if voxel_size is None else parse_lengths(voxel_size), marks.positions
    ndim = points.shape[1] if len(points) or points.shape[1:] in ((2,), (3,)) else 3
    if shape or (size and len(size) == 2):
        ndim = len(shape or size)
    points = as_rank(points, ndim, points_name(source))
    if shape and (strays := outside(points, shape).sum()):
        raise InputError(
            f"{strays} of the {len(points)} points of {points_name(source)} lie outside its "
            f"image of {times(shape)} voxels. Check `unit`, `corner` and `voxel_size`."
        )
    size = size and as_voxel_size(size[-ndim:], ndim, points_name(source))
    wants_columns = target.suffix.lower() in (".csv", ".parquet", ".precomputed")
    columns = marks.others.read() if marks.others and wants_columns and not format else {}
    columns = {name: values for name, values in columns.items() if name.lower() != CLASS}
    if markers_of([marks.classes]):
        columns[CLASS] = marks.classes
    export = Export(points, columns, size, shape, _image_name(source, image), context.image())
    with output.writing() as scratch:
        write(scratch, export)
    log.info("%s: %d points", target, len(points))


def _corner(corner: Any) -> list[float] | None:
    try:
        given = corner.split(",") if isinstance(corner, str) else corner
        values = None if corner is None else np.array(given, float)
    except ValueError:
        values = np.empty(0)
    if values is not None and not (values.shape in ((2,), (3,)) and np.isfinite(values).all()):
        raise InputError(f"`corner` is z,y,x or y,x in µm, not {corner}.")
    return None if values is None else values.tolist()


def _image_name(source: PointsLike, image: object) -> str:
    """Cell Counter loads markers only over an image of the name that they give."""
    if not is_path(image) and is_path(source):
        image = read_record(Path(source)).get("input") or image_of(Path(source))
    return Path(image).name if is_path(image) else ""
