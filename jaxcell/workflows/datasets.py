"""Open and check a folder of labelled images."""

import math
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from jaxcell.detection import Card
from jaxcell.detection.frame import place
from jaxcell.detection.labelled import LabelledImage, labelled_parts
from jaxcell.errors import InputError
from jaxcell.geometry import times
from jaxcell.io import Volume, open_image, read_points
from jaxcell.io.cache import cached
from jaxcell.io.folders import labelled_images_in, regions_beside, stem
from jaxcell.io.points import as_rank
from jaxcell.io.regions import read_regions
from jaxcell.regions import Regions
from jaxcell.workflows.models import common_rank


class Labelled(NamedTuple):
    name: str
    volume: Volume
    points: np.ndarray
    regions: Regions | None

    def for_model(self, card: Card) -> list[LabelledImage]:
        """The image, or its labelled parts, in the frame that the card's model works in."""
        frame = place(self.volume, card)
        whole = LabelledImage.of(self.name, frame, self.points, card.dark)
        if self.regions is None:
            return [whole]
        return list(labelled_parts(whole, frame, self.regions, card.network.multiple))

    @property
    def voxels(self) -> int:
        """How many are labelled, at most."""
        boxes = self.regions.hulls() if self.regions else [self.volume]
        return sum(math.prod(box.shape) for box in boxes)


def open_labelled(
    folder: Path, voxel_size: Any, axes: str | None, channel: int | None, marker_origin: int | None
) -> list[Labelled]:
    dataset: list[Labelled] = []
    pairs = labelled_images_in(folder)
    volumes = [cached(open_image(image, voxel_size, axes, channel)) for image, _ in pairs]
    common_rank(volumes)
    for (image, table), volume in zip(pairs, volumes, strict=True):
        points = as_rank(read_points(table, marker_origin), volume.ndim, table)
        # Viewers that count from a pixel's corner put a click on the last pixel up to its size.
        outside = ((points < -0.5) | (points > volume.shape)).any(axis=1)
        if outside.any():
            raise InputError(
                f"{table} has {outside.sum()} of {len(points)} points outside {image.name} "
                f"({times(volume.shape)}), such as {tuple(points[outside][0].tolist())}. "
                "Points are in voxels: check their unit and the names of the columns."
            )
        regions = None
        if marked := regions_beside(image):
            regions = read_regions(marked, volume.ndim, volume.shape)
            inside = regions.contains(np.minimum(points, np.subtract(volume.shape, 1)))
            if len(points) and not inside.any():
                raise InputError(
                    f"No point of {table} lies in a region of {marked.name}. Both are in voxels "
                    "of the whole image."
                )
            points = points[inside]
        dataset.append(Labelled(stem(image), volume, np.unique(points, axis=0), regions))
    if not any(len(item.points) for item in dataset):
        raise InputError(f"The points files in {folder} are all empty. Mark some cells.")
    return dataset
