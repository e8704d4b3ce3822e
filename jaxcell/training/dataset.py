"""Open and check labelled images."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from jaxcell._core import Box, ImageLike, InputError, PathLike, PointsLike, listed, times
from jaxcell._core.geometry import outside
from jaxcell._core.regions import Regions
from jaxcell.blockwise.record import checksum_of
from jaxcell.io import Reading, Volume, is_path, open_image
from jaxcell.io.boxes import read_regions
from jaxcell.io.cache import cached_together
from jaxcell.io.folders import labelled_images_in, labels_beside, regions_beside
from jaxcell.io.formats import open_source
from jaxcell.io.images import common_rank
from jaxcell.io.labels import open_labels
from jaxcell.io.located import marks_of, points_name
from jaxcell.io.points import as_rank
from jaxcell.io.points.marks import Context
from jaxcell.models import Card, Frame
from jaxcell.training.labelled import LabelledImage, interiors, labelled_parts
from jaxcell.training.suggested import notes_on

CACHE_BYTES = 256 << 20


class Labelled(NamedTuple):
    name: str
    volume: Volume
    points: np.ndarray
    regions: Regions | None
    mask: Volume | None = None

    def for_model(self, card: Card) -> list[LabelledImage]:
        """The image, or its labelled parts, in the frame that the card's model works in."""
        card.check_channels(self.volume.channels, self.volume.name)
        frame, offset = Frame.for_cells(self.volume, card), card.normalisation.offset
        whole = LabelledImage.of(self.name, frame, self.points, card.dark, offset)
        whole = replace(whole, mask=self.mask and replace(frame, volume=self.mask).view)
        if self.regions is None:
            return [whole]
        return list(labelled_parts(whole, frame, self.regions, card.network.multiple))


Pair = tuple[ImageLike, PointsLike]
Pairs = Mapping[str, Pair]
# A folder, an image with its points, or a list or dict of such pairs.
LabelledData = PathLike | Pair | Sequence[Pair] | Pairs


def pairs_in(data: LabelledData) -> Pairs:
    if is_path(data):
        return labelled_images_in(Path(data))
    given: Any = data
    if isinstance(given, list | tuple):
        is_one_pair = len(given) == 2 and not isinstance(given[0], list | tuple)
        given = {f"image {i}": pair for i, pair in enumerate([given] if is_one_pair else given)}
    pairs = given.values() if isinstance(given, Mapping) else ()
    if not pairs or not all(isinstance(p, list | tuple) and len(p) == 2 for p in pairs):
        raise InputError("The data is a folder, an (image, points) pair, or a list of such pairs.")
    return given


def open_labelled(
    pairs: Pairs,
    how: Reading,
    marker_origin: int | None = None,
    masks: bool | None = False,
    checked: bool = False,
) -> list[Labelled]:
    """`masks` of None takes those of 2D images.

    Points that are still as `suggest` wrote them are refused, unless they were `checked`.
    """
    unchanged, suggested = notes_on(Path(table) for _, table in pairs.values() if is_path(table))
    if unchanged and not checked:
        raise InputError(
            f"{listed([table.name for table in unchanged], 4)} in {unchanged[0].parent} "
            "hold the model's own guesses, unchanged, and would teach it nothing. Correct them, "
            "or give `checked=True` if you have looked at them and they are right."
        )
    if len(suggested) == 1 and not how.channels.signal and (own := suggested.pop()).signal:
        how = replace(how, channels=own, inherited=True)
    volumes = [how.open(image) for image, _ in pairs.values()]
    if not all(volume.channels.colour for volume in volumes) and not how.channels.signal:
        volumes = [volume.grey for volume in volumes]
    if how.channels.count == 1 and how.channels.signal:  # even where crops hold no other
        volumes = [replace(volume, channels=how.channels) for volume in volumes]
    ndim = common_rank(volumes)
    masks = ndim == 2 if masks is None else masks
    drawn = {
        name: _open_labels(path, volume, how.axes)
        for (name, (image, _)), volume in zip(pairs.items(), volumes, strict=True)
        if masks and is_path(image) and (path := labels_beside(Path(image)))
    }
    volumes = cached_together([*volumes, *drawn.values()], CACHE_BYTES)
    drawn = dict(zip(drawn, map(interiors, volumes[len(pairs) :]), strict=True))
    dataset = [
        Labelled(name, volume, *_labels(*pair, volume, marker_origin), drawn.get(name))
        for (name, pair), volume in zip(pairs.items(), volumes, strict=False)
    ]
    if not any(len(item.points) for item in dataset):
        raise InputError(f"The points of {listed([*pairs], 4)} are all empty. Mark some cells.")
    return dataset


def _labels(
    image: ImageLike, table: PointsLike, volume: Volume, marker_origin: int | None
) -> tuple[np.ndarray, Regions | None]:
    context = Context(marker_origin, volume.voxel_size, image=cache(partial(open_source, image)))
    name = points_name(table)
    points = as_rank(marks_of(table, context).positions, volume.ndim, name)
    if len(strays := points[outside(points, volume.shape)]):
        raise InputError(
            f"{name} has {len(strays)} of {len(points)} points outside {volume.name} "
            f"({times(volume.shape)}), such as {tuple(strays[0].tolist())}. "
            "Points are in voxels: check their unit and the names of the columns."
        )
    if not (is_path(image) and (marked := regions_beside(Path(image)))):
        return np.unique(points, axis=0), None
    regions = read_regions(marked, volume.ndim, volume.shape)
    inside = regions.contains(np.minimum(points, np.subtract(volume.shape, 1)))
    if len(points) and not inside.any():
        raise InputError(
            f"No point of {name} lies in a region of {marked.name}. Both are in voxels of the "
            "whole image."
        )
    return np.unique(points[inside], axis=0), regions


def _open_labels(path: Path, volume: Volume, axes: str | None) -> Volume:
    space = "".join(axis for axis in (axes or "").lower() if axis in "zyx")
    fits = len(space) == len(open_source(path).shape)
    labels = (
        open_image(path, volume.voxel_size, space) if fits else open_labels(path, volume.voxel_size)
    )
    if labels.shape != volume.shape:
        raise InputError(
            f"{path} is {times(labels.shape)} voxels and its image {times(volume.shape)}. "
            "Mend it, or give `masks=False`."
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


def voxels_checksum(dataset: Sequence[Labelled]) -> int:
    """Of the voxels around up to some hundred points of each image, which training will read."""
    sums = []
    for _, volume, points, *_ in dataset:
        for point in points[:: len(points) // 100 + 1]:
            sums.append(
                checksum_of(volume.read(Box.of(point, point).grown(8).clipped(volume.shape)))
            )
    return checksum_of(np.array(sums, "<u8"))
