"""The parts of an image that a report shows. Nothing else of it is read."""

import base64
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import cycle, zip_longest

import imagecodecs
import numpy as np
from scipy import ndimage

from jaxcell._core import Box, Channels, Json, Shape, round_up
from jaxcell._core.classes import Classes
from jaxcell._core.geometry import bin_voxels
from jaxcell.io import Volume

# A field's size in cells, and the pixels that a cell gets at least, along z, y and x.
FIELD_CELLS, CELL_PIXELS = np.array([6, 32, 32]), np.array([3, 10, 10])
MIN_FIELD = np.array([8, 192, 192])
# An image up to this many fields wide is shown whole, if it is no larger than they are.
WHOLE = 1.6
THUMBNAIL_CELLS = 3.5
# Green, magenta, cyan and yellow; and a dim blue for the autofluorescence.
TINTS, BACKGROUND_TINT = np.array([[0, 1, 0], [1, 0, 1], [0, 1, 1], [1, 1, 0.0]]), (0.2, 0.2, 0.7)
# Of an atlas's right and left, and of classes.
BORDER_COLOURS = np.array([[1.0, 0.55, 0.0], [0.1, 0.8, 1.0]])
CLASS_COLOURS = ("#ffe14d", "#29d3ff", "#ff4d4d", "#7dff6b", "#c792ff", "#ffffff", "#ff9f40")
QUALITIES, MAX_PLANES_BYTES = (85, 70, 50, 30, 15), 7_000_000


def borders_of(ids: np.ndarray, width: int = 1) -> np.ndarray:
    return ndimage.maximum_filter(ids, width + 1) != ndimage.minimum_filter(ids, width + 1)


def class_colours(classes: Classes) -> dict[str, str]:
    """The same for every image with these markers."""
    return dict(zip(classes.types, cycle(CLASS_COLOURS), strict=False))


def choose_boxes(volume: Volume, diameter: float, points: np.ndarray, count: int) -> list[Box]:
    """Where the `points` are densest, of middling density, and sparse."""
    cell, shape = diameter / np.array(volume.known_voxel_size), np.array(volume.shape)
    side = np.maximum(np.ceil(FIELD_CELLS[-volume.ndim :] * cell), MIN_FIELD[-volume.ndim :])
    if (shape <= WHOLE * side)[-2:].all() and shape.prod() <= count * side.prod():
        return [Box.whole(volume.shape)]
    side = np.minimum(side, shape).astype(int)
    counts, centres = -(-shape // side), [shape / 2]
    if len(points):
        tiles = np.ravel_multi_index(tuple((points // side).astype(int).T), tuple(counts), "clip")
        numbers, sizes = np.unique(tiles, return_counts=True)
        ranks = (np.array([1, 0.5, 0.1])[:count] * (len(numbers) - 1)).astype(int)
        chosen = numbers[np.argsort(sizes, kind="stable")[list(dict.fromkeys(ranks))]]
        centres = [points[tiles == number].mean(axis=0) for number in chosen]
    starts = np.clip(np.rint(np.array(centres) - side / 2), 0, shape - side)
    return list(dict.fromkeys(Box.of(start, start + side) for start in starts))


def _strides(volume: Volume, diameter: float) -> Shape:
    cell = diameter / np.array(volume.known_voxel_size)
    return round_up(np.maximum(cell // CELL_PIXELS[-volume.ndim :], 1), 1)


def _smaller(plane: np.ndarray, strides: Shape) -> np.ndarray:
    missing = [(0, -n % stride) for n, stride in zip_longest(plane.shape, strides, fillvalue=1)]
    return np.asarray(bin_voxels(np.pad(plane, missing, "edge"), strides))


@dataclass(frozen=True, eq=False)
class Palette:
    """One scale for all pictures of an image, so that a faint cell looks faint.

    `tints` has the red, green and blue of each channel, where there are several.
    """

    low: np.ndarray
    high: np.ndarray
    tints: np.ndarray | None

    @classmethod
    def of(cls, parts: Sequence[np.ndarray], channels: Channels) -> "Palette":
        rows = (part.reshape(-1, channels.count) for part in parts)
        values = np.concatenate([each[:: len(each) // 500_000 * 2 + 1] for each in rows])
        # Colours share their scale, or the hues would change.
        is_shared = channels.colour or channels.count == 1
        low, high = np.percentile(values.astype("f4"), [0.2, 99.9], None if is_shared else 0)
        tints = np.eye(3) if channels.colour else np.resize(TINTS, (channels.count, 3))
        if channels.background is not None:
            tints[-1] = BACKGROUND_TINT
        return cls(low, high, tints if channels.count > 1 else None)

    def shown(self, plane: np.ndarray) -> np.ndarray:
        """From 0 to 1, in grey or in red, green and blue."""
        span = np.where(self.high > self.low, self.high - self.low, 1)
        shown = np.clip((plane - self.low) / span, 0, 1)
        return shown if self.tints is None else np.minimum(shown @ self.tints, 1)

    def jpeg(self, plane: np.ndarray, quality: int = QUALITIES[0]) -> str:
        shown = self.shown(plane)
        content = imagecodecs.jpeg8_encode(np.rint(255 * shown).astype(np.uint8), level=quality)
        return data_uri(bytes(content), "jpeg")


def data_uri(content: bytes, kind: str = "png") -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"


def stack_of(
    volume: Volume, box: Box, voxels: np.ndarray, diameter: float, palette: Palette, share: float
) -> Json:
    """A field for the page's viewer, in this `share` of the room for all of them."""
    strides, size = (1, *_strides(volume, diameter))[-3:], (1, *volume.known_voxel_size)[-3:]
    planes = [
        _smaller(p, strides[1:])
        for p in voxels.reshape(-1, *voxels.shape[volume.ndim - 2 :])[:: strides[0]]
    ]
    for quality in QUALITIES:
        pictures = [palette.jpeg(plane, quality) for plane in planes]
        if sum(map(len, pictures)) < share * MAX_PLANES_BYTES:
            break
    start, shape = (0, *box.start)[-3:], (1, *box.shape)[-3:]
    return {"planes": pictures, "start": start, "shape": shape, "strides": strides, "size": size}


def thumbnail(volume: Volume, point: np.ndarray, diameter: float, palette: Palette) -> str:
    """The plane through a point, which lies in its middle."""
    reach = np.ceil(THUMBNAIL_CELLS / 2 * diameter / np.array(volume.known_voxel_size))
    reach[:-2] = 0
    centre = np.clip(np.rint(point), 0, np.subtract(volume.shape, 1))
    box = Box.of(centre, centre + 1).grown(reach)
    inside = box.clipped(volume.shape)
    values = np.full(box.shape + volume.dtype.shape, palette.low, np.float32)
    values[inside.within(box).slices] = volume.read(inside)
    return palette.jpeg(
        _smaller(values.reshape(values.shape[volume.ndim - 2 :]), _strides(volume, diameter)[-2:])
    )
