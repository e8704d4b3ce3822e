"""Open and check a folder of labelled images."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from jaxcell.errors import InputError
from jaxcell.geometry import times
from jaxcell.io import Volume, open_image, read_points
from jaxcell.io.folders import labelled_images_in, stem
from jaxcell.io.points import as_rank


class Labelled(NamedTuple):
    name: str
    volume: Volume
    points: np.ndarray


def open_labelled(
    folder: Path, voxel_size: Any, axes: str | None, channel: int | None, marker_origin: int | None
) -> list[Labelled]:
    dataset: list[Labelled] = []
    for image, table in labelled_images_in(folder):
        volume = open_image(image, voxel_size, axes, channel)
        if dataset and volume.ndim != dataset[0].volume.ndim:
            raise InputError(
                f"{folder} mixes 2D and 3D images, such as {image.name}. Keep one kind."
            )
        points = as_rank(read_points(table, marker_origin), volume.ndim, table)
        # Viewers that count from a pixel's corner put a click on the last pixel up to its size.
        outside = ((points < -0.5) | (points > volume.shape)).any(axis=1)
        if outside.any():
            raise InputError(
                f"{table} has {outside.sum()} of {len(points)} points outside {image.name} "
                f"({times(volume.shape)}), such as {tuple(points[outside][0].tolist())}. "
                "Points are in voxels: check their unit and the names of the columns."
            )
        dataset.append(Labelled(stem(image), volume, np.unique(points, axis=0)))
    if not any(len(item.points) for item in dataset):
        raise InputError(f"The points files in {folder} are all empty. Mark some cells.")
    return dataset
