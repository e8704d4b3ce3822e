"""The tables that Fiji, Imaris and QuPath export."""

import re
from pathlib import Path

import numpy as np

from jaxcell._core import InputError
from jaxcell._core.geometry import parse_lengths
from jaxcell.io.points.columns import others_of
from jaxcell.io.points.marks import Context, Export, Marks, formatted, write_rows
from jaxcell.io.source import calibrated
from jaxcell.io.tables import Table, any_column, as_text, find_column


def _words(table: Table, *names: str) -> np.ndarray | None:
    column = any_column(table.header, names)
    return None if column is None else np.array([row[column].strip() for _, row in table.records()])


def _counted(table: Table, *names: str) -> np.ndarray | None:
    """A column that counts from 1, as one that counts from 0."""
    if (column := any_column(table.header, names)) is None:
        return None
    values = table.numbers([column])[:, 0]
    if (values % 1).any() or (values < 1).any():
        raise InputError(f"{table.path}: {table.header[column]} should count 1, 2, 3 and so on.")
    return values - 1


def read_fiji(table: Table, axes: list[int], context: Context) -> Marks:
    """X and Y are in the unit that the image had in Fiji, which the file does not name."""
    positions, image = table.numbers(axes), context.image()
    unit = context.unit or ("um" if context.states_size else None)
    if unit is None and image is None:
        raise InputError(
            f"{table.path} looks like Fiji's results, whose X and Y may be in µm or in pixels. "
            "Keep its image beside it, or use jaxcell convert with `voxel_size` or `unit='px'`."
        )
    if unit == "um":
        positions /= context.sizes(table.path, 2)
    elif unit is None and image:
        shown = [image.imagej.get(axis, (image.spacing.get(axis, 1), 0)) for axis in "yx"]
        positions = positions / np.array(shown)[:, 0] + np.array(shown)[:, 1]
    # A particle's centroid counts from the corner of the first pixel, and a point from its centre.
    if (area := any_column(table.header, ["area"])) is not None:
        positions[table.numbers([area, *axes], gaps=True)[:, 0] > 0] -= 0.5
    if (planes := _counted(table, "slice")) is not None:
        positions = np.column_stack([planes, positions])
    return Marks(
        positions, _words(table, "counter"), (), _counted(table, "frame"), others_of(table, axes)
    )


def read_counter_measures(table: Table) -> Marks:
    """The table of Cell Counter's Measure button, whose X and Y are pixels."""
    columns = [find_column(table.header, name, table.path) for name in ("Z-pos", "Y", "X")]
    positions = table.numbers(columns) - (1, 0, 0)
    return Marks(positions, _words(table, "type"), times=_counted(table, "t_pos"))


def read_qupath_points(table: Table, axes: list[int]) -> Marks:
    """Those of the counting tool, which count from the corner of the first pixel."""
    positions, time = table.numbers(axes), any_column(table.header, ["t"])
    positions[:, -2:] -= 0.5
    times = None if time is None else table.numbers([time])[:, 0]
    return Marks(positions, _words(table, "class"), times=times)


def read_imaris(table: Table, axes: list[int], context: Context) -> Marks:
    """Positions are those of the stage, in which the image's corner need not be 0."""
    positions, units = table.numbers(axes), _words(table, "unit")
    for unit in set() if units is None else set(units.tolist()):
        name = re.sub("^[^ -~]+m$", "um", unit.lower())
        if not (factor := calibrated({"x": (1, name)})):
            raise InputError(f"{table.path} is in {unit!r}, which is no unit of length.")
        positions[units == unit] *= factor["x"]
    corner, image = context.corner, context.image()
    if corner is None:
        corner = [image.corner.get(axis, 0) if image else 0 for axis in "zyx"]
    size = context.voxel_size or (image and image.voxel_size)
    if size and len(parse_lengths(size)) == 2:
        positions = positions[:, -2:]
    ndim = positions.shape[1]
    positions = (positions - np.array(corner)[-ndim:]) / context.sizes(table.path, ndim) - 0.5
    return Marks(
        positions, times=_counted(table, "time_index", "time"), others=others_of(table, axes)
    )


def read_qupath(table: Table, axes: list[int], in_microns: bool, context: Context) -> Marks:
    """Centroids count from the corner of the first pixel."""
    if (images := _words(table, "image")) is not None and len(set(images)) > 1:
        raise InputError(f"{table.path} has the cells of several images. Export each by itself.")
    positions = table.numbers(axes)
    if in_microns:
        positions /= context.sizes(table.path, len(axes))
    positions -= 0.5
    if (z := any_column(table.header, ["z_slice", "z_index"])) is not None and len(axes) == 2:
        positions = np.column_stack([table.numbers([z]), positions])
    kinds, objects = _words(table, "classification", "class"), _words(table, "object_type")
    if objects is not None and {"Cell", "Detection"} & set(objects):
        kinds = np.where(objects == "Annotation", "annotation", "" if kinds is None else kinds)
    elif objects is not None and set(objects) == {"Annotation"}:
        shapes = _words(table, "roi")
        if shapes is None or set(shapes) != {"Points"} or any_column(table.header, ["num_points"]):
            raise InputError(
                f"{table.path} lists QuPath's annotations, which are regions or sets of points, "
                "and no cells. Export the detections, or save the points as GeoJSON."
            )
    time = any_column(table.header, ["timepoint", "time_index"])
    times = None if time is None else table.numbers([time])[:, 0]
    return Marks(positions, kinds, ("annotation",), times, others_of(table, axes))


def numbered(values: np.ndarray, first: int) -> np.ndarray:
    return np.column_stack([np.arange(len(values)) + first, values])


def write_fiji(path: Path, points: Export) -> None:
    """In µm where the voxel size is known."""
    z, y, x = (points.zyx * (1, *points.sizes[1:]) if points.voxel_size else points.zyx).T
    write_rows(path, " ,X,Y,Slice\n", "%d,%.4f,%.4f,%d\n", numbered(np.c_[x, y, np.rint(z) + 1], 1))


def write_imaris(path: Path, points: Export) -> None:
    header = "Position X,Position Y,Position Z,Unit,Category,Collection,Time,ID\n"
    values = numbered((points.zyx + 0.5) * points.sizes, 0)[:, ::-1]
    write_rows(path, header, "%.4f,%.4f,%.4f,um,Spot,Position,1,%d\n", values)


def write_qupath(path: Path, points: Export) -> None:
    """As its counting tool loads them."""
    z, y, x = points.zyx.T
    values = np.c_[x + 0.5, y + 0.5, np.rint(z)][:, : points.positions.shape[1]]
    names, fields = "xyz"[: values.shape[1]], ("%.4f", "%.4f", "%d")[: values.shape[1]]
    with path.open("w", encoding="utf-8", newline="") as file:
        file.write("\t".join([*names, "class", "name", "color"]) + "\n")
        for label, own in points.by_class:
            named = as_text(" ".join(label.split())).replace("%", "%%")
            file.writelines(formatted("\t".join([*fields, named, "Cells", "\n"]), values[own]))
