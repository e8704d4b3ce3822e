"""Points in tables: plain ones and Parquet, and those of napari, Fiji, Imaris and QuPath."""

import re
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from jaxcell.errors import InputError
from jaxcell.geometry import parse_lengths
from jaxcell.io.cells import table_writer
from jaxcell.io.formats import reading
from jaxcell.io.points.marks import Columns, Context, Export, Marks, Others, write_rows
from jaxcell.io.source import calibrated
from jaxcell.io.tables import (
    SEPARATORS,
    Table,
    any_column,
    as_text,
    find_column,
    find_table,
    is_missing,
    is_number,
    read_lines,
)

# An axis, as x, X (px), Position X or Centroid X µm. A µ that is not UTF-8 reads as odd characters.
AXIS = re.compile(
    r"(?P<program>position|centroid)?[ _]?(?P<axis>[xyz])"
    r"(?:[ _]*[(\[]?(?:(?P<pixels>px|pixels?|voxels?)|(?P<microns>(u|[^ -~]+)m|microns?))[)\]]?)?"
)
FIJI_COLUMNS = ("area", "mean", "xm", "label", "perim_", "min", "counter")


def is_blank(path: Path) -> bool:
    return all(line.startswith("#") or not line.strip(SEPARATORS) for line in read_lines(path))


def axis_columns(header: Sequence[str]) -> list[int] | None:
    """Where z (if any), y and x stand. Columns in voxels go before those in µm."""
    names = [name.lower() for name in header]
    napari = [f"axis-{i}" for i in range(sum(name.startswith("axis-") for name in names))]
    if len(napari) in (2, 3) and set(napari) <= set(names):
        return list(map(names.index, napari))
    matches = {i: m for i, name in enumerate(names) if (m := AXIS.fullmatch(name))}
    for program in None, "position", "centroid":
        for in_microns in False, True:
            own = {
                i: m["axis"]
                for i, m in matches.items()
                if m["program"] == program and bool(m["microns"]) == in_microns
            }
            if {"x", "y"} <= set(own.values()):
                ordered = sorted(own, key=own.__getitem__, reverse=True)
                return ordered if len(set(own.values())) == len(own) else None
    return None


def find_points(path: Path) -> Table | None:
    return find_table(path, lambda header: axis_columns(header) is not None)


def read_table(path: Path, context: Context) -> Marks:
    if is_blank(path):
        return Marks(
            np.empty((0, 0)), others=Others([], lambda *names: dict.fromkeys(names, np.empty(0)))
        )
    if (table := find_points(path)) is None:
        raise InputError(
            f"{path} has no header that names the columns x and y (and z in 3D) once each, above "
            "rows of numbers, so their order is ambiguous. Add a first line such as z,y,x."
        )
    header, axes = table.header, axis_columns(table.header) or []
    if any_column(header, ["vertex_index"]) is not None:
        raise InputError(f"{path} holds napari's shapes. Save a layer of points.")
    last = AXIS.fullmatch(header[axes[-1]].lower())
    if len(axes) == 2 and not (last and last["program"]) and _names_another_z(header):
        raise InputError(f"{path} has z in another unit than x and y. Give all three in voxels.")
    if last and last["program"] == "position":
        return _read_imaris(table, axes, context)
    if last and last["program"] == "centroid":
        return _read_qupath(table, axes, bool(last["microns"]), context)
    is_measured = not header[0] and any_column(header, FIJI_COLUMNS) is not None
    if len(axes) == 2 and (is_measured or any_column(header, ["slice"]) is not None):
        return _read_fiji(table, axes, context)
    positions = table.numbers(axes)
    if (last and last["microns"]) or context.unit == "um":
        positions /= context.sizes(path, len(axes))
    return Marks(positions, others=_others(table, axes))


def _names_another_z(header: Sequence[str]) -> bool:
    matches = map(AXIS.fullmatch, map(str.lower, header))
    return any(m and m["axis"] == "z" and not m["program"] for m in matches)


def _others(table: Table, axes: list[int]) -> Others:
    return Others(table.header, partial(_other_columns, table, axes))


def _other_columns(table: Table, axes: list[int], *names: str) -> Columns:
    """Numbers with NaN where they are missing. Without `names`, text too."""
    if names:
        wanted = [find_column(table.header, name, table.path) for name in names]
        # The positions come along, because they may show the decimal mark.
        return dict(zip(names, table.numbers([*wanted, *axes], gaps=True).T, strict=False))
    others = [i for i, name in enumerate(table.header) if name and i not in axes]
    first = next(table.records(), (0, table.header))[1]
    numeric = [i for i in others if is_number(first[i])]
    with suppress(InputError):  # text further down
        if numeric == others:
            values = table.numbers([*others, *axes], gaps=True).T
            return {table.header[i]: column for i, column in zip(others, values, strict=False)}
    columns = {}
    cells = np.array([[row[i] for i in others] for _, row in table.records()], object)
    for i, texts in zip(others, cells.reshape(-1, len(others)).T, strict=True):
        is_numeric = all(is_missing(text) or is_number(text) for text in set(texts))
        words = np.array([text.strip() for text in texts], str)
        columns[table.header[i]] = table.parse(list(texts)) if is_numeric else words
    return columns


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


def _read_fiji(table: Table, axes: list[int], context: Context) -> Marks:
    """X and Y are in the unit that the image had in Fiji, which the file does not name."""
    positions, unit = table.numbers(axes), context.unit or ("um" if context.states_size else None)
    if unit is None and (image := context.image()):
        unit = "um" if "x" in image.spacing else "px"
        context = Context(voxel_size=image.voxel_size_along("yx"))
    if unit is None:
        raise InputError(
            f"{table.path} looks like Fiji's results, whose X and Y may be in µm or in pixels. "
            "Keep its image beside it, or use jaxcell convert with --voxel-size or --unit px."
        )
    if unit == "um":
        positions /= context.sizes(table.path, 2)
    # A particle's centroid counts from the corner of the first pixel, and a point from its centre.
    if (area := any_column(table.header, ["area"])) is not None:
        positions -= 0.5 * (table.numbers([area, *axes], gaps=True)[:, :1] > 0)
    if (planes := _counted(table, "slice")) is not None:
        positions = np.column_stack([planes, positions])
    return Marks(
        positions, _words(table, "counter"), (), _counted(table, "frame"), _others(table, axes)
    )


def _read_imaris(table: Table, axes: list[int], context: Context) -> Marks:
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
        positions, times=_counted(table, "time_index", "time"), others=_others(table, axes)
    )


def _read_qupath(table: Table, axes: list[int], in_microns: bool, context: Context) -> Marks:
    """Centroids count from the corner of the first pixel."""
    if (images := _words(table, "image")) is not None and len(set(images)) > 1:
        raise InputError(f"{table.path} has the cells of several images. Export each by itself.")
    positions = table.numbers(axes)
    if in_microns:
        positions /= context.sizes(table.path, len(axes))
    positions -= 0.5
    if (z := any_column(table.header, ["z_index"])) is not None and len(axes) == 2:
        positions = np.column_stack([table.numbers([z]), positions])
    kinds, objects = _words(table, "classification", "class"), _words(table, "object_type")
    if objects is not None and {"Cell", "Detection"} & set(objects):
        kinds = np.where(objects == "Annotation", "annotation", "" if kinds is None else kinds)
    return Marks(positions, kinds, ("annotation",), others=_others(table, axes))


def read_parquet(path: Path, context: Context) -> Marks:
    from pyarrow import parquet

    with reading(str(path)):
        header = parquet.read_schema(path).names
    axes = axis_columns(header)
    last = axes and AXIS.fullmatch(header[axes[-1]].lower())
    if not axes or (last and (last["program"] or last["microns"])):
        raise InputError(f"{path} needs the columns x and y (and z in 3D) in voxels, once each.")

    def columns(*names: str) -> Columns:
        wanted = [header[find_column(header, name, path)] for name in names]
        wanted = wanted or [name for i, name in enumerate(header) if i not in axes]
        with reading(str(path)):
            arrays = (column.to_numpy() for column in parquet.read_table(path, columns=wanted))
            own = (array.astype(float) if names else array for array in arrays)
            return dict(zip(names or wanted, own, strict=True))

    positions = np.column_stack(list(columns(*(header[i] for i in axes)).values()))
    if context.unit == "um":
        positions /= context.sizes(path, len(axes))
    return Marks(positions, others=Others(header, columns))


def write_table(path: Path, points: Export) -> None:
    """CSV or Parquet, with the columns that came with the points."""
    import pyarrow

    axes = "zyx"[-points.positions.shape[1] :]
    columns: dict[str, Any] = dict(zip(axes, points.positions.round(4).T, strict=True))
    safe = str if path.suffix.lower() == ".parquet" else as_text
    for name, values in points.columns.items():
        if name.lower() not in (*"zyx", "slice"):
            is_text = values.dtype.kind in "OU"
            columns[safe(name)] = [safe(str(v or "")) for v in values] if is_text else values
    table = pyarrow.table({n: pyarrow.array(v, from_pandas=True) for n, v in columns.items()})
    with path.open("wb") as file, table_writer(file, path, table.schema) as writer:
        writer.write_table(table)


def _numbered(values: np.ndarray, first: int) -> np.ndarray:
    return np.column_stack([np.arange(len(values)) + first, values])


def write_napari(path: Path, points: Export) -> None:
    ndim = points.positions.shape[1]
    header = ",".join(["index", *(f"axis-{i}" for i in range(ndim))])
    write_rows(path, header + "\n", "%d" + ",%.4f" * ndim + "\n", _numbered(points.positions, 0))


def write_fiji(path: Path, points: Export) -> None:
    """In µm where the voxel size is known."""
    z, y, x = (points.zyx * (1, *points.sizes[1:]) if points.voxel_size else points.zyx).T
    write_rows(
        path, " ,X,Y,Slice\n", "%d,%.4f,%.4f,%d\n", _numbered(np.c_[x, y, np.rint(z) + 1], 1)
    )


def write_imaris(path: Path, points: Export) -> None:
    header = "Position X,Position Y,Position Z,Unit,Category,Collection,Time,ID\n"
    values = _numbered((points.zyx + 0.5) * points.sizes, 0)[:, ::-1]
    write_rows(path, header, "%.4f,%.4f,%.4f,um,Spot,Position,1,%d\n", values)


def write_qupath(path: Path, points: Export) -> None:
    """As a table of measurements, in pixels."""
    z, y, x = points.zyx.T
    values = np.c_[x + 0.5, y + 0.5, np.rint(z)][:, : points.positions.shape[1]]
    names, fields = ("Centroid X px", "Centroid Y px", "Z index"), ("%.4f", "%.4f", "%d")
    header, row = ("\t".join(each[: values.shape[1]]) + "\n" for each in (names, fields))
    write_rows(path, header, row, values)
