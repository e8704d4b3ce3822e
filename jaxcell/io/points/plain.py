"""Points in plain tables, Parquet and napari's CSV. Other programs' tables are told apart here."""

from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from jaxcell._core import InputError
from jaxcell._core.classes import CLASS
from jaxcell.io.cell_tables import arrow_table, table_writer
from jaxcell.io.formats import reading
from jaxcell.io.points.columns import AXIS, axis_columns, find_points, is_blank, others_of
from jaxcell.io.points.exports import (
    numbered,
    read_counter_measures,
    read_fiji,
    read_imaris,
    read_qupath,
    read_qupath_points,
)
from jaxcell.io.points.marks import Columns, Context, Export, Marks, Others, write_rows
from jaxcell.io.points.xml import CELL, COUNTER, NO_CLASSES, REJECTED
from jaxcell.io.tables import any_column, find_column

QUPATH_COLUMNS = {"class", "name", "color"}
FIJI_COLUMNS = ("area", "mean", "xm", "label", "perim_", "min", "counter")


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
    last, names = AXIS.fullmatch(header[axes[-1]].lower()), [name.lower() for name in header]
    if {"c-pos", "z-pos"} <= set(names):
        return read_counter_measures(table)
    if (
        table.separator == "\t"
        and names[:2] == ["x", "y"]
        and set(names) & QUPATH_COLUMNS
        and set(names) <= {*"xyzct", *QUPATH_COLUMNS}
    ):
        return read_qupath_points(table, axes)
    if len(axes) == 2 and not (last and last["program"]) and _names_another_z(header):
        raise InputError(f"{path} has z in another unit than x and y. Give all three in voxels.")
    if last and last["program"] == "position":
        return read_imaris(table, axes, context)
    if last and last["program"] == "centroid":
        return read_qupath(table, axes, bool(last["microns"]), context)
    is_measured = not header[0] and any_column(header, FIJI_COLUMNS) is not None
    with path.open("rb") as file:  # Fiji heads its row numbers with a space
        is_measured |= file.read(2) in (b" ,", b" \t")
    if len(axes) == 2 and (is_measured or any_column(header, ["slice"]) is not None):
        return read_fiji(table, axes, context)
    positions = table.numbers(axes)
    if (last and last["microns"]) or context.unit == "um":
        positions /= context.sizes(path, len(axes))
    others = others_of(table, axes)
    if [name for name in names if name][:4] == ["x", "y", "z", "type"]:
        kinds = np.array([row[names.index("type")].strip() for _, row in table.records()])
        if set(kinds) <= {REJECTED, CELL, "-1"}:  # cellfinder's
            return Marks(positions, kinds, (REJECTED,), others=others, names=NO_CLASSES)
    column = any_column(header, [CLASS])
    return Marks(positions, None if column is None else table.words(column), others=others)


def _names_another_z(header: Sequence[str]) -> bool:
    matches = map(AXIS.fullmatch, map(str.lower, header))
    return any(m and m["axis"] == "z" and not m["program"] for m in matches)


def read_parquet(path: Path, context: Context) -> Marks:
    from pyarrow import parquet

    def read(names: list[str]) -> list[np.ndarray]:
        with reading(str(path)):
            return [column.to_numpy() for column in parquet.read_table(path, columns=names)]

    with reading(str(path)):
        return read_columns(parquet.read_schema(path).names, read, path, context)


def read_columns(
    header: list[str],
    read: Callable[[list[str]], list[np.ndarray]],
    source: object,
    context: Context,
) -> Marks:
    """From a table that holds arrays by name: Parquet, a data frame or `Cells`."""
    axes = axis_columns(header)
    last = axes and AXIS.fullmatch(header[axes[-1]].lower())
    if not axes or (last and (last["program"] or last["microns"])):
        raise InputError(f"{source} needs the columns x and y (and z in 3D) in voxels, once each.")

    def columns(*names: str) -> Columns:
        if not names:
            others = [name for i, name in enumerate(header) if i not in axes]
            return dict(zip(others, read(others), strict=True))
        arrays = read([header[find_column(header, name, source)] for name in names])
        with reading(str(source)):
            return {name: each.astype(float) for name, each in zip(names, arrays, strict=True)}

    positions = np.column_stack(list(columns(*(header[i] for i in axes)).values()))
    if context.unit == "um":
        positions /= context.sizes(source, len(axes))
    kinds = None
    if (column := any_column(header, [CLASS])) is not None:
        kinds = read([header[column]])[0].astype(str)
    return Marks(positions, kinds, others=Others(header, columns))


def write_table(path: Path, points: Export) -> None:
    """CSV or Parquet, with the columns that came with the points."""
    axes = "zyx"[-points.positions.shape[1] :]
    columns = dict(zip(axes, points.positions.round(4).T, strict=True))
    columns |= {n: v for n, v in points.columns.items() if n.lower() not in (*"zyx", "slice")}
    with table_writer(path, arrow_table(path, columns)):
        pass


def write_napari(path: Path, points: Export) -> None:
    ndim = points.positions.shape[1]
    header = ",".join(["index", *(f"axis-{i}" for i in range(ndim))])
    write_rows(path, header + "\n", "%d" + ",%.4f" * ndim + "\n", numbered(points.positions, 0))


def read_cellfinder_yaml(path: Path, context: Context) -> Marks:
    import yaml

    with reading(str(path)):
        content = yaml.load(path.read_bytes(), getattr(yaml, "CSafeLoader", yaml.SafeLoader))
        if COUNTER not in content:
            raise InputError(f"{path} is not from cellfinder.")
        cells = next((value for value in content.values() if isinstance(value, list)), [])
        positions = np.array([[cell[axis] for axis in "zyx"] for cell in cells], float)
        kinds = np.array([str(cell["type"]) for cell in cells], str)
    return Marks(positions.reshape(-1, 3), kinds, (REJECTED,), names=NO_CLASSES)
