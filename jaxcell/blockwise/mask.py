"""Where in a volume there is work to do."""

import base64
import hashlib
import math
import zlib
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from jaxcell._core import Box, InputError, Json, Shape
from jaxcell.blockwise.layout import Layout
from jaxcell.io import Volume, open_image

MAX_VOXELS = 10**11
MAX_EDGES = 1 << 24
READ_VOXELS = 1 << 25
COARSE = 256


@dataclass(frozen=True, eq=False)
class Mask:
    """A mask of `shape`, stretched over an image of `image_shape`.

    It is held as the flat indices at which each row's runs start and stop, so that even one at
    the image's own resolution is small.
    """

    edges: np.ndarray
    shape: Shape
    image_shape: Shape

    @classmethod
    def read(cls, volume: Volume, image_shape: Shape) -> "Mask":
        """True where `volume` is not 0. A plane stands for every plane of a 3D image."""
        shape, parts = volume.shape, []
        if math.prod(shape) > MAX_VOXELS:
            raise InputError(f"{volume.name} has more than {MAX_VOXELS:.0e} voxels. Downsample it.")
        depth = (volume.chunks or (1,))[0]
        rows = min(max(1, READ_VOXELS // (depth * shape[-1])), shape[-2])
        depth *= max(1, READ_VOXELS // (depth * rows * shape[-1]))
        for block in Layout.tiles(shape, (depth, rows, shape[-1])[-len(shape) :]):
            inside = volume.read(block.write) != 0
            *row, x = np.nonzero(np.diff(inside, prepend=False, append=False))
            corner = [along + first for along, first in zip(row, block.write.start, strict=False)]
            parts.append(np.ravel_multi_index((*corner, 0), shape) + x)
            if sum(map(len, parts)) > MAX_EDGES:
                raise InputError(
                    f"The mask {volume.name} is too finely speckled. It should outline the "
                    "tissue, not the cells: smooth or downsample it."
                )
        edges = np.sort(np.concatenate(parts))
        if not len(edges):
            raise InputError(f"The mask {volume.name} is 0 everywhere, so it leaves no work.")
        return cls(edges, (1, *shape)[-len(image_shape) :], image_shape)

    @classmethod
    def around(cls, boxes: Sequence[Box], image_shape: Shape) -> "Mask":
        """A coarse one that holds the boxes."""
        inside = np.zeros(np.minimum(image_shape, COARSE), bool)
        scale = np.divide(inside.shape, image_shape)
        for box in boxes:
            coarse = Box.of(np.floor(box.start * scale), np.ceil(box.stop * scale))
            inside[coarse.clipped(inside.shape).slices] = True
        return cls.read(open_image(inside, (1,) * inside.ndim), image_shape)

    @classmethod
    def decoded(cls, stored: Json, image_shape: Shape) -> "Mask":
        gaps = np.frombuffer(zlib.decompress(base64.b64decode(stored["runs"])), "<i8")
        return cls(gaps.cumsum(), tuple(stored["shape"]), image_shape)

    @property
    def encoded(self) -> Json:
        """For a record: the lengths of the runs, false and true in turn."""
        gaps = np.diff(self.edges, prepend=0).astype("<i8").tobytes()
        return {"shape": self.shape, "runs": base64.b64encode(zlib.compress(gaps)).decode()}

    @property
    def digest(self) -> str:
        return hashlib.sha256(np.r_[self.shape, self.edges].astype("<i8").tobytes()).hexdigest()

    @property
    def bounds(self) -> Box:
        """The voxels of the image outside which the mask is false."""
        firsts = np.unravel_index(self.edges[::2], self.shape)
        lasts = np.unravel_index(self.edges[1::2] - 1, self.shape)
        start, stop = np.min(firsts, axis=1), np.max(lasts, axis=1) + 1
        scale = np.divide(self.image_shape, self.shape)
        return Box.of(np.floor(start * scale), np.ceil(stop * scale)).clipped(self.image_shape)

    def _own(self, points: np.ndarray) -> np.ndarray:
        """The mask's voxels under positions in the image."""
        own = np.floor((points + 0.5) * self.shape / self.image_shape).astype(np.int64)
        return np.clip(own, 0, np.subtract(self.shape, 1))

    def contains(self, points: np.ndarray) -> np.ndarray:
        flat = np.ravel_multi_index(tuple(self._own(points).T), self.shape)
        return self.edges.searchsorted(flat, "right") % 2 == 1

    def on_lattice(self, axes: Sequence[np.ndarray]) -> np.ndarray:
        """At every combination of these positions along each axis."""
        spans = zip(axes, self.shape, self.image_shape, strict=True)
        own = (
            np.floor((along + 0.5) * n / length).clip(0, n - 1).astype(int)
            for along, n, length in spans
        )
        distinct, repeats = zip(
            *(np.unique(each, return_inverse=True) for each in own), strict=True
        )
        flat = np.ravel_multi_index(np.ix_(*distinct), self.shape)
        return (self.edges.searchsorted(flat, "right") % 2 == 1)[np.ix_(*repeats)]

    def in_box(self, box: Box, shape: Shape) -> np.ndarray:
        """At the voxels of a box, in a grid of this shape over the same image."""
        return replace(self, image_shape=shape).on_lattice([np.r_[span] for span in box.slices])

    def touches(self, box: Box) -> bool:
        first, last = self._own(np.array([box.start, box.stop]) - 0.5)
        rows = np.ix_(*map(np.arange, first[:-1], last[:-1] + 1))
        flat = np.ravel_multi_index((*rows, 0), self.shape).ravel()
        before, through = (self.edges.searchsorted(flat + x[-1], "right") for x in (first, last))
        return bool(((before % 2 == 1) | (through > before)).any())
