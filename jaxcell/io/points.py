"""Points from tables and Vaa3D markers."""

import re
from itertools import islice
from pathlib import Path

import numpy as np

from jaxcell.errors import InputError
from jaxcell.io.formats import reading
from jaxcell.io.tables import SEPARATORS, Table, find_column, find_table, read_lines

POINT_SUFFIXES = (".csv", ".tsv", ".marker", ".parquet")


def is_points(path: Path) -> bool:
    return path.suffix.lower() in POINT_SUFFIXES


def read_points(path: str | Path, marker_origin: int | None = None) -> np.ndarray:
    """(z, y, x) or (y, x) positions in voxels, counted from 0.

    An empty file gives shape (0, 0). `marker_origin` says whether a `.marker` file counts from
    0 or 1, and is needed only where the file does not show it.
    """
    path = Path(path)
    if path.suffix.lower() == ".parquet":
        return _read_parquet(path)
    if all(line.startswith("#") or not line.strip(SEPARATORS) for line in read_lines(path)):
        return np.empty((0, 0))
    table = find_table(path, lambda header: _axis_columns(header) is not None)
    if path.suffix.lower() == ".marker":
        return _read_markers(path, table, marker_origin)
    if table is None:
        raise InputError(
            f"{path} has no header that names the columns x and y (and z in 3D) once each, above "
            "rows of numbers, so their order is ambiguous. Add a first line such as z,y,x."
        )
    if "slice" in map(str.lower, table.header) and "z" not in map(str.lower, table.header):
        raise InputError(
            f"{path} looks like Fiji's results, whose X and Y may be in µm and whose Slice counts "
            "from 1. Give columns z, y and x in voxels, counted from 0."
        )
    return table.numbers(_axis_columns(table.header) or [])


def read_column(path: Path, name: str) -> np.ndarray:
    """A number for each point of a table, or NaN where it is missing."""
    if path.suffix.lower() == ".parquet":
        from pyarrow import parquet

        with reading(str(path)):
            names = parquet.read_schema(path).names
            wanted = names[find_column(names, name, path)]
            return parquet.read_table(path, columns=[wanted])[0].to_numpy().astype(float)
    table = find_table(path, lambda row: _axis_columns(row) is not None)
    column = find_column(table.header if table else [], name, path)
    assert table
    # The positions come along, because they may show the decimal mark.
    return table.numbers([column, *(_axis_columns(table.header) or [])], gaps=True)[:, 0]


def _axis_columns(header: list[str]) -> list[int] | None:
    """Where z (if any), y and x stand. napari's columns are axis-0, axis-1 and axis-2."""
    names = [re.sub(r"\s*[(\[](px|pixels?|voxels?)[)\]]$", "", name.lower()) for name in header]
    napari = [f"axis-{i}" for i in range(sum(name.startswith("axis-") for name in names))]
    axes = napari if len(napari) in (2, 3) else list("zyx" if "z" in names else "yx")
    return [names.index(a) for a in axes] if all(names.count(a) == 1 for a in axes) else None


def _read_parquet(path: Path) -> np.ndarray:
    from pyarrow import parquet

    with reading(str(path)):
        names = parquet.read_schema(path).names
        columns = _axis_columns(names)
        if columns is None:
            raise InputError(f"{path} needs the columns x and y (and z in 3D), once each.")
        table = parquet.read_table(path, columns=[names[i] for i in columns])
        points = np.column_stack([column.to_numpy() for column in table.columns]).astype(float)
    if not np.isfinite(points).all():
        raise InputError(f"{path} has rows without a position. Remove them.")
    return points


def _read_markers(path: Path, table: Table | None, origin: int | None) -> np.ndarray:
    """Vaa3D counts from 1. BCFind's files have the same suffix and count from 0."""
    named = table is not None
    table = table or Table(path, list("xyz"), 1, ",")
    has_more_columns = len(next(table.rows(), (0, []))[1]) > 3
    header_line = next(islice(read_lines(path), table.first_line - 2, None)) if named else ""
    if origin not in (None, 0, 1):
        raise InputError(f"--marker-origin must be 0 or 1, not {origin}.")
    if origin is None:
        if has_more_columns or header_line.startswith("##"):
            origin = 1
        elif header_line.startswith("#"):
            origin = 0
        else:
            raise InputError(
                f"{path} does not show whether it counts from 1 (Vaa3D) or from 0 (BCFind). "
                "Give --marker-origin 1 or 0."
            )
    return table.numbers(_axis_columns(table.header) or [], extra_cells=True) - origin


def as_rank(points: np.ndarray, ndim: int, name: object) -> np.ndarray:
    """Points for an image of this rank. A 2D image is the plane z = 0."""
    if not len(points):
        return np.empty((0, ndim))
    if points.shape[1] == 3 and ndim == 2 and np.abs(points[:, 0]).max() <= 0.5:
        return points[:, 1:]
    if points.shape[1] != ndim:
        raise InputError(f"{name} has {points.shape[1]}D points, where {ndim}D ones are needed.")
    return points
