"""Labelled regions from a table of boxes or from a mask."""

from pathlib import Path

import numpy as np

from jaxcell._core import Box, InputError, Shape, times
from jaxcell._core.regions import Regions
from jaxcell.io.formats import is_image
from jaxcell.io.images import open_image
from jaxcell.io.tables import TableSource, find_table

MAX_REGIONS = 5000
MAX_MASK_VOXELS = 1_000_000_000


def read_regions(path: TableSource, ndim: int, shape: Shape | None) -> Regions:
    """`shape` is that of the image, where it is known."""
    if isinstance(path, Path) and is_image(path):
        regions = _read_mask(path, ndim, shape)
    else:
        regions = Regions(read_boxes(path, ndim, shape))
    if not 0 < len(regions.boxes) <= MAX_REGIONS:
        raise InputError(
            f"{path} has {len(regions.boxes)} regions, and jaxcell takes 1 to {MAX_REGIONS}. "
            "It should outline the parts that were searched for cells, not the cells."
        )
    return regions


def box_columns(ndim: int) -> list[str]:
    return [f"{axis}_{end}" for end in ("start", "stop") for axis in "zyx"[-ndim:]]


def read_boxes(path: TableSource, ndim: int, shape: Shape | None) -> tuple[Box, ...]:
    names = box_columns(ndim)

    def columns(header: list[str]) -> list[int]:
        found = [name.lower().replace(" ", "_").replace("-", "_") for name in header]
        return [found.index(name) for name in names if found.count(name) == 1]

    table = find_table(path, lambda header: len(columns(header)) == len(names))
    if table is None:
        raise InputError(f"{path} needs the columns {', '.join(names)}, once each, in voxels.")
    boxes = [
        Box.of(row[:ndim], row[ndim:]) for row in np.rint(table.numbers(columns(table.header)))
    ]
    for box in boxes:
        if min(box.clipped(shape).shape if shape else box.shape) <= 0:
            raise InputError(
                f"{path}: the box {box} holds no voxel of the image. A box runs from start up to "
                "but not including stop, in voxels."
            )
    return tuple(box.clipped(shape) if shape else box for box in boxes)


def _read_mask(path: Path, ndim: int, shape: Shape | None) -> Regions:
    mask = open_image(path, (1,) * ndim)
    if np.prod(mask.shape, dtype=float) > MAX_MASK_VOXELS:
        raise InputError(
            f"{path} has more than {MAX_MASK_VOXELS:.0e} voxels. Downsample it, or list boxes."
        )
    if shape is None:
        raise InputError(f"The mask {path} needs its image beside it, to show its scale.")
    scale = np.maximum(np.rint(np.divide(shape, mask.shape)), 1).astype(int)
    if (np.abs(scale * mask.shape - shape) >= scale).any():
        raise InputError(
            f"{path} is {times(mask.shape)} and its image {times(shape)}. A mask has the image's "
            "shape, or that divided by whole numbers."
        )
    return Regions.from_mask(mask.read(Box.whole(mask.shape)) != 0, tuple(scale.tolist()))
