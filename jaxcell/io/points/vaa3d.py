"""Vaa3D's markers and point clouds, and BCFind's markers."""

from itertools import islice
from pathlib import Path

import numpy as np

from jaxcell._core import InputError
from jaxcell.io.points.columns import axis_columns, find_points, is_blank
from jaxcell.io.points.marks import Context, Export, Marks, write_rows
from jaxcell.io.tables import Table, read_lines

APO_COLUMNS = "n,orderinfo,name,comment,z,x,y"
# The volume, in voxels, of the ball that Vaa3D draws.
BALL = 100


def _positions(table: Table) -> np.ndarray:
    return table.numbers(axis_columns(table.header) or [], extra_cells=True)


def read_markers(path: Path, context: Context) -> Marks:
    """Vaa3D counts from 1. BCFind's files have the same suffix and count from 0."""
    if is_blank(path):
        return Marks(np.empty((0, 0)))
    named, origin = find_points(path), context.marker_origin
    table = named or Table(path, list("xyz"), 1, ",")
    header = next(islice(read_lines(path), table.first_line - 2, None)) if named else ""
    if origin is None:
        if len(next(table.rows(), (0, []))[1]) > 3 or header.startswith("##"):
            origin = 1
        elif header.startswith("#"):
            origin = 0
        else:
            raise InputError(
                f"{path} does not show whether it counts from 1 (Vaa3D) or from 0 (BCFind). "
                "Give `marker_origin` 1 or 0."
            )
    return Marks(_positions(table) - origin)


def read_cloud(path: Path, context: Context) -> Marks:
    """Vaa3D draws these where they are, while it takes 1 from a marker."""
    if is_blank(path):
        return Marks(np.empty((0, 0)))
    table = find_points(path) or Table(path, APO_COLUMNS.split(","), 1, ",")
    return Marks(_positions(table) - (context.marker_origin or 0))


def write_markers(path: Path, points: Export) -> None:
    header = "##x,y,z,radius,shape,name,comment,color_r,color_g,color_b\n"
    write_rows(path, header, "%.3f,%.3f,%.3f,0,1,,,255,128,0\n", points.zyx[:, ::-1] + 1)


def write_bcfind(path: Path, points: Export) -> None:
    write_rows(path, "#x, y, z\n", "%.3f,%.3f,%.3f\n", points.zyx[:, ::-1])


def write_cloud(path: Path, points: Export) -> None:
    header = f"##{APO_COLUMNS},pixmax,intensity,sdev,volsize,mass,,,,color_r,color_g,color_b\n"
    values = np.c_[np.arange(len(points.zyx)), points.zyx[:, [0, 2, 1]]]
    write_rows(path, header, f"%d,,,,%.3f,%.3f,%.3f,0,0,0,{BALL},0,,,,255,128,0\n", values)
