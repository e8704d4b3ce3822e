"""Open and check labelled images."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from scipy.spatial import KDTree

from jaxcell._core import Box, ImageLike, InputError, PathLike, PointsLike, listed, times
from jaxcell._core.classes import MAX_MARKERS, Classes, check_few, markers_of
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
from jaxcell.io.suggested import notes_on
from jaxcell.models import Card, Frame
from jaxcell.training.labelled import LabelledImage, interiors, labelled_parts

CACHE_BYTES = 256 << 20
# In diameters. People mark a double positive by clicking it once for each marker.
SAME_CELL = 0.4


class Labelled(NamedTuple):
    name: str
    volume: Volume
    points: np.ndarray
    regions: Regions | None
    classes: np.ndarray
    mask: Volume | None = None

    def for_model(self, card: Card) -> list[LabelledImage]:
        """The image, or its labelled parts, in the frame that the card's model works in."""
        card.check_channels(self.volume.channels, self.volume.name)
        frame, offset = Frame.for_cells(self.volume, card), card.normalisation.offset
        points, has = self.points, None
        if markers := card.architecture.markers:
            near = SAME_CELL * card.diameter / np.array(self.volume.known_voxel_size)
            points, has = _merged(points, Classes.of(self.classes, markers).has, near)
        whole = LabelledImage.of(
            self.name, frame, points, card.dark, frame.levels(card.dark, offset)
        )
        mask = self.mask and replace(frame, volume=self.mask).view
        whole = replace(whole, mask=mask, markers=has)
        if self.regions is None:
            return [whole]
        return list(labelled_parts(whole, frame, self.regions, card.network.multiple))


def _merged(points: np.ndarray, has: np.ndarray, near: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Points of different markers that are `near` each other become one cell."""
    pairs = KDTree(points / near).query_pairs(1, output_type="ndarray")
    pairs = pairs[np.argsort(np.linalg.norm(np.subtract(*points[pairs.T]) / near, axis=1))]
    points, has, kept = points.copy(), has.copy(), np.ones(len(points), bool)
    for i, j in pairs.tolist():
        if kept[i] and kept[j] and not (has[i] & has[j]).any():
            points[i], has[i], kept[j] = (points[i] + points[j]) / 2, has[i] | has[j], False
    return points[kept], has[kept]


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
) -> tuple[np.ndarray, Regions | None, np.ndarray]:
    """The distinct points, the labelled regions, and each point's class."""
    context = Context(marker_origin, volume.voxel_size, image=cache(partial(open_source, image)))
    name = points_name(table)
    marks = marks_of(table, context)
    points, first, same = np.unique(
        as_rank(marks.positions, volume.ndim, name), return_index=True, return_inverse=True, axis=0
    )
    labels = marks.classes.astype(object)
    classes = labels[first]
    for row in np.flatnonzero(classes[same] != labels):
        classes[same[row]] += f"+{labels[row]}"
    classes = classes.astype(str)
    if len(strays := points[outside(points, volume.shape)]):
        raise InputError(
            f"{name} has {len(strays)} of {len(points)} points outside {volume.name} "
            f"({times(volume.shape)}), such as {tuple(strays[0].tolist())}. "
            "Points are in voxels: check their unit and the names of the columns."
        )
    if not (is_path(image) and (marked := regions_beside(Path(image)))):
        return points, None, classes
    regions = read_regions(marked, volume.ndim, volume.shape)
    inside = regions.contains(np.minimum(points, np.subtract(volume.shape, 1)))
    if len(points) and not inside.any():
        raise InputError(
            f"No point of {name} lies in a region of {marked.name}. Both are in voxels of the "
            "whole image."
        )
    return points[inside], regions, classes[inside]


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
    for name, volume, points, regions, _, mask in dataset:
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


def markers_to_learn(dataset: Sequence[Labelled]) -> tuple[str, ...]:
    """There are none where all cells are alike."""
    markers = markers_of(item.classes for item in dataset)
    check_few(markers, "The data")
    labels = {label for item in dataset for label in Classes.of(item.classes, markers).labels}
    return markers if len(labels - {""}) > 1 else ()


def check_markers(dataset: Sequence[Labelled], card: Card) -> None:
    known = card.architecture.markers
    for item in dataset if known else ():
        for marker in markers_of([item.classes]):
            if marker.casefold() not in map(str.casefold, known):
                raise InputError(
                    f"The points of {item.name} have the class {marker}, and the model knows only "
                    f"{listed(known, MAX_MARKERS)}. Spell it alike, or train again."
                )
