"""The parts of an image that a report shows. Nothing else of it is read."""

import base64
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import imagecodecs
import numpy as np

from jaxcell.geometry import Box, Shape, round_up
from jaxcell.intensity import bin_voxels
from jaxcell.io import Volume

# A field's size in cells, and the pixels that a cell gets at least, along z, y and x.
FIELD_CELLS, CELL_PIXELS = np.array([6, 32, 32]), np.array([3, 10, 10])
MIN_FIELD = np.array([8, 192, 192])
# An image up to this many fields wide is shown whole, if it is no larger than they are.
WHOLE = 1.6
THUMBNAIL_CELLS = 3.5
QUALITIES, MAX_PLANES_BYTES = (85, 70, 50, 30, 15), 7_000_000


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
    missing = [(0, -n % stride) for n, stride in zip(plane.shape, strides, strict=True)]
    return np.asarray(bin_voxels(np.pad(plane, missing, "edge"), strides))


@dataclass(frozen=True)
class Greys:
    """One scale for all pictures of an image, so that a faint cell looks faint."""

    low: float
    high: float

    @classmethod
    def of(cls, parts: Sequence[np.ndarray]) -> "Greys":
        values = np.concatenate([part.ravel()[:: part.size // 500_000 * 2 + 1] for part in parts])
        return cls(*np.percentile(values.astype(np.float32), [0.2, 99.9]).tolist())

    def jpeg(self, plane: np.ndarray, quality: int = QUALITIES[0]) -> str:
        grey = np.clip((plane - self.low) / (self.high - self.low or 1), 0, 1)
        content = imagecodecs.jpeg8_encode(np.rint(255 * grey).astype(np.uint8), level=quality)
        return data_uri(bytes(content), "jpeg")


def data_uri(content: bytes, kind: str = "png") -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"


def stack_of(
    volume: Volume, box: Box, voxels: np.ndarray, diameter: float, greys: Greys, share: float
) -> dict[str, Any]:
    """A field for the page's viewer, in this `share` of the room for all of them."""
    strides, size = (1, *_strides(volume, diameter))[-3:], (1, *volume.known_voxel_size)[-3:]
    planes = [_smaller(p, strides[1:]) for p in voxels.reshape(-1, *box.shape[-2:])[:: strides[0]]]
    for quality in QUALITIES:
        pictures = [greys.jpeg(plane, quality) for plane in planes]
        if sum(map(len, pictures)) < share * MAX_PLANES_BYTES:
            break
    start, shape = (0, *box.start)[-3:], (1, *box.shape)[-3:]
    return {"planes": pictures, "start": start, "shape": shape, "strides": strides, "size": size}


def thumbnail(volume: Volume, point: np.ndarray, diameter: float, greys: Greys) -> str:
    """The plane through a point, which lies in its middle."""
    reach = np.ceil(THUMBNAIL_CELLS / 2 * diameter / np.array(volume.known_voxel_size))
    reach[:-2] = 0
    centre = np.clip(np.rint(point), 0, np.subtract(volume.shape, 1))
    box = Box.of(centre, centre + 1).grown(reach)
    inside, values = box.clipped(volume.shape), np.full(box.shape, greys.low, np.float32)
    values[inside.within(box).slices] = volume.read(inside)
    return greys.jpeg(_smaller(values.reshape(box.shape[-2:]), _strides(volume, diameter)[-2:]))
