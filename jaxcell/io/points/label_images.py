"""Points as the centres of a label image's objects."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from jaxcell._core import Box, InputError, tiles_of
from jaxcell._core.objects import Objects
from jaxcell.io.cache import tile_for
from jaxcell.io.drawings import write_tiff
from jaxcell.io.images import Volume
from jaxcell.io.labels import open_labels, separated
from jaxcell.io.points.marks import Context, Export, Marks


def read_centres(path: Path, context: Context) -> Marks:
    """Each connected part of a label is an object."""
    labels = open_labels(path)

    def checked(box: Box) -> np.ndarray:
        values = labels.read(box)
        if values.size > 1000 and np.count_nonzero(np.diff(values)) > values.size / 2:
            raise InputError(f"{path} is a picture and not a label image. Use jaxcell detect.")
        return values

    volume = separated(replace(labels, read=checked))
    tiles = ((box, volume.read(box)) for box in tiles_of(volume.shape, tile_for(volume)))
    return Marks(Objects.of(tiles).centres)


def write_label_image(path: Path, points: Export) -> None:
    """One voxel for each point, which holds its row's number from 1."""
    shape, voxels = points.reach, np.floor(points.positions + 0.5).astype(np.int64)
    if not Box.whole(shape).contains(voxels).all():
        raise InputError("Some points lie outside the image, so a label image would lose them.")
    flat = np.ravel_multi_index(tuple(voxels.T), shape)
    places, rows = np.unique(flat, return_index=True)
    if len(places) < len(flat):
        raise InputError("Some points share a voxel, so a label image would lose them.")
    dtype = np.dtype(np.uint16 if len(rows) < 2**16 else np.uint32)

    def read(box: Box) -> np.ndarray:
        ends = np.ravel_multi_index(tuple(np.c_[box.start, np.subtract(box.stop, 1)]), shape)
        near = rows[places.searchsorted(ends[0]) : places.searchsorted(ends[1], "right")]
        own, values = near[box.contains(voxels[near])], np.zeros(box.shape, dtype)
        values[tuple((voxels[own] - box.start).T)] = own + 1
        return values

    write_tiff(path, Volume(str(path), shape, dtype, tuple(points.sizes[-len(shape) :]), read))
