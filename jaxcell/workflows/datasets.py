"""Open and check a folder of labelled images."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from jaxcell.detection import Card
from jaxcell.detection.frame import place
from jaxcell.detection.labelled import LabelledImage, interiors, labelled_parts
from jaxcell.errors import InputError
from jaxcell.geometry import Box, outside, times
from jaxcell.io import Volume, open_image
from jaxcell.io.cache import cached_together
from jaxcell.io.folders import labels_beside, regions_beside
from jaxcell.io.formats import open_source
from jaxcell.io.points import Context, as_rank, read_marks
from jaxcell.io.regions import read_regions
from jaxcell.io.suggested import notes_on
from jaxcell.progress import listed
from jaxcell.regions import Regions
from jaxcell.workflows.channel_choice import ChannelChoice
from jaxcell.workflows.models import common_rank

CACHE_BYTES = 256 << 20


class Labelled(NamedTuple):
    name: str
    volume: Volume
    points: np.ndarray
    regions: Regions | None
    mask: Volume | None = None

    def for_model(self, card: Card) -> list[LabelledImage]:
        """The image, or its labelled parts, in the frame that the card's model works in."""
        frame = place(self.volume, card)
        whole = LabelledImage.of(
            self.name, frame, self.points, card.dark, card.normalisation.offset
        )
        whole = replace(whole, mask=self.mask and place(self.mask, card).view)
        if self.regions is None:
            return [whole]
        return list(labelled_parts(whole, frame, self.regions, card.network.multiple))


def open_labelled(
    pairs: Mapping[str, tuple[Path, Path]],
    voxel_size: Any,
    axes: str | None,
    choice: ChannelChoice,
    marker_origin: int | None,
    masks: bool | None = False,
    checked: bool = False,
) -> list[Labelled]:
    """From each image and its points file, by name. `masks` of None takes those of 2D images.

    Points that are still as `suggest` wrote them are refused, unless they were `checked`.
    """
    unchanged, suggested = notes_on(table for _, table in pairs.values())
    if unchanged and not checked:
        raise InputError(
            f"{listed([table.name for table in unchanged], 4)} in {unchanged[0].parent} "
            "hold the model's own guesses, unchanged, and would teach it nothing. Correct them, "
            "or give --checked if you have looked at them and they are right."
        )
    if len(suggested) == 1 and not choice.channels.signal and (own := suggested.pop()).signal:
        choice = ChannelChoice(own, choice.card, remembered=True)
    dataset: list[Labelled] = []
    volumes = [choice.open(image, voxel_size, axes) for image, _ in pairs.values()]
    if not all(volume.channels.colour for volume in volumes) and not choice.channels.signal:
        volumes = [volume.grey for volume in volumes]
    if choice.channels.count == 1 and choice.channels.signal:  # even where crops hold no other
        volumes = [replace(volume, channels=choice.channels) for volume in volumes]
    ndim = common_rank(volumes)
    masks = ndim == 2 if masks is None else masks
    drawn = {
        name: _open_labels(path, volume, axes)
        for (name, (image, _)), volume in zip(pairs.items(), volumes, strict=True)
        if masks and (path := labels_beside(image))
    }
    volumes = cached_together([*volumes, *drawn.values()], CACHE_BYTES)
    drawn = dict(zip(drawn, map(interiors, volumes[len(pairs) :]), strict=True))
    for (name, (image, table)), volume in zip(pairs.items(), volumes, strict=False):
        context = Context(
            marker_origin, volume.voxel_size, image=cache(partial(open_source, image))
        )
        points = as_rank(read_marks(table, context).positions, volume.ndim, table)
        if len(strays := points[outside(points, volume.shape)]):
            raise InputError(
                f"{table} has {len(strays)} of {len(points)} points outside {image.name} "
                f"({times(volume.shape)}), such as {tuple(strays[0].tolist())}. "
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
        dataset.append(Labelled(name, volume, np.unique(points, axis=0), regions, drawn.get(name)))
    if not any(len(item.points) for item in dataset):
        raise InputError(f"The points files in {table.parent} are all empty. Mark some cells.")
    return dataset


def _open_labels(path: Path, volume: Volume, axes: str | None) -> Volume:
    space = "".join(axis for axis in (axes or "").lower() if axis in "zyx")
    fits = len(space) == len(open_source(path).shape)
    labels = open_image(path, volume.voxel_size, space if fits else None)
    if labels.shape != volume.shape:
        raise InputError(
            f"{path} is {times(labels.shape)} voxels and its image {times(volume.shape)}. "
            "Mend it, or give --no-masks."
        )
    return labels


def checksum(dataset: Sequence[Labelled]) -> str:
    """Of the names, sizes and labels, and of some voxels beside each image's first point."""
    digest = hashlib.sha256()
    for name, volume, points, regions, mask in dataset:
        first = points[0] if len(points) else np.zeros(volume.ndim)
        box = Box.of(first, first).grown(4).clipped(volume.shape)
        voxels = [each.grey.read(box) for each in (volume, mask) if each]
        boxes = [end for b in regions.boxes for end in (b.start, b.stop)] if regions else []
        digest.update(name.encode(errors="replace"))
        for numbers in volume.shape, volume.known_voxel_size, points, boxes, voxels:
            digest.update(np.asarray(numbers, "<f8").tobytes())
    return digest.hexdigest()[:16]
