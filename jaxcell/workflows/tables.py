"""Cells as a command is given them (a table, `Cells` or an array), and what is known of them."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from jaxcell.errors import InputError
from jaxcell.geometry import Lengths, Shape, as_voxel_size, differ, times
from jaxcell.io import read_points
from jaxcell.io.cells import read_record
from jaxcell.io.folders import image_of
from jaxcell.io.formats import is_image, open_source
from jaxcell.io.places import is_path
from jaxcell.io.points import as_rank, read_column
from jaxcell.io.tables import find_column
from jaxcell.points import Cells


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


def located(
    cells: Any, voxel_size: Any, marker_origin: int | None, ndim: int
) -> tuple[np.ndarray, Image]:
    """The positions, and their image. `ndim` is the rank to take where the cells show none."""
    points, shape = positions_of(cells, marker_origin), shape_of([cells])
    if shape:
        ndim = len(shape)
    elif len(points) and not (ndim == 2 and not points[:, :-2].any()):
        ndim = points.shape[1]
    image = Image(name_of(cells), voxel_size_of([cells], voxel_size, ndim), shape)
    return as_rank(points, ndim, image.name), image


def name_of(cells: Any) -> str:
    return str(cells) if is_path(cells) else "the points given"


def positions_of(cells: Any, marker_origin: int | None) -> np.ndarray:
    if is_path(cells):
        return read_points(cells, marker_origin)
    points = np.asarray(cells, float)
    if len(points) and not (points.shape[1:] in ((2,), (3,)) and np.isfinite(points).all()):
        raise InputError(
            f"Points are finite z, y, x or y, x rows; these have shape {points.shape}."
        )
    return points


def column_of(cells: Any, name: str) -> np.ndarray:
    """With NaN where a value is missing."""
    if isinstance(cells, Cells):
        columns = cells.columns
        return list(columns.values())[find_column(list(columns), name, "The table")].astype(float)
    if not is_path(cells):
        raise InputError(f"Plain positions have no {name}. Give the Cells, or their table.")
    return read_column(Path(cells), name)


def shape_of(sides: Sequence[Any]) -> Shape | None:
    """Of the image that these cells lie in, if anything records it."""
    return next((tuple(known.shape) for known in _recorded(sides) if known.shape), None)


def voxel_size_of(sides: Sequence[Any], option: Any, ndim: int) -> Lengths:
    recorded = (known.voxel_size for known in _recorded(sides) if known.voxel_size)
    size = option if option is not None else next(recorded, None)
    if size is None:
        raise InputError(
            f"Nothing records the voxel size of {name_of(sides[0])}. "
            f"Give it in µm with --voxel-size {','.join('ZYX'[-ndim:])}."
        )
    return as_voxel_size(size, ndim, name_of(sides[0]))


class _Recorded(NamedTuple):
    shape: Any = None
    voxel_size: Any = None


def _recorded(sides: Sequence[Any]) -> Iterator[_Recorded]:
    """From a detection's record, a label image, or the image beside a table."""
    for side in sides:
        if isinstance(side, Cells):
            yield _Recorded(side.record.get("shape"), side.voxel_size)
        elif not is_path(side):
            continue
        elif not is_image(path := Path(side)) and (record := read_record(path)):
            yield _Recorded(record["shape"], record["voxel_size"])
        elif image := path if is_image(path) else image_of(path):
            source = open_source(image)
            yield _Recorded(source.space_shape, source.voxel_size)
