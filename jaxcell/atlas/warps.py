"""Smooth maps from one volume to another, and the atlas that they lead to."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import ndimage

from jaxcell._core import Box
from jaxcell.atlas.counts import LEFT, OUTSIDE, RIGHT, SIDES, keys_of


def centres(box: Box, step: np.ndarray) -> np.ndarray:
    """Of a box's voxels, in µm from the volume's corner, along a last axis."""
    return (np.moveaxis(np.indices(box.shape), 0, -1) + np.add(box.start, 0.5)) * step


def interpolated(values: np.ndarray, indices: Sequence[np.ndarray]) -> np.ndarray:
    """Linearly, at every combination of these indices along the last axes. The faces go on.

    >>> interpolated(np.array([[0, 2], [4, 6]]), [np.array([0.5]), np.array([-1, 0.25])]).tolist()
    [[2.0, 2.5]]
    """
    axes = range(-len(indices), 0)
    for axis in sorted(axes, key=lambda a: len(indices[a]) / values.shape[a]):  # shrink first
        below = np.floor(indices[axis]).astype(int)
        share = np.float32(indices[axis] - below).reshape(-1, *[1] * (-1 - axis))
        low, high = (values.take(i, axis, mode="clip") for i in (below, below + 1))
        values = low + share * (high - low)
    return values


@dataclass(frozen=True, eq=False)
class Warp:
    """`field[:, z, y, x]` is where a voxel's centre goes. The voxels fill a volume of `extent`.

    Positions on both sides are in µm from the outer corner of the first voxel.
    """

    field: np.ndarray
    extent: np.ndarray

    @property
    def step(self) -> np.ndarray:
        return self.extent / self.field.shape[1:]

    @cached_property
    def _continued(self) -> np.ndarray:
        """In a straight line, for the outer halves of the outer voxels."""
        return np.pad(self.field, [(0, 0), *[(1, 1)] * 3], "reflect", reflect_type="odd")

    def __call__(self, points: np.ndarray) -> np.ndarray:
        index = np.ascontiguousarray(np.moveaxis(np.asarray(points) / self.step + 0.5, -1, 0))
        parts = (
            ndimage.map_coordinates(f, index, order=1, mode="nearest") for f in self._continued
        )
        return np.stack(list(parts), axis=-1)

    def on_lattice(self, places: Sequence[np.ndarray]) -> np.ndarray:
        """At every combination of these positions along each axis, ten times as fast."""
        indices = [along / step + 0.5 for along, step in zip(places, self.step, strict=True)]
        return np.moveaxis(interpolated(self._continued, indices), 0, -1)

    def on_grid(self, box: Box, step: np.ndarray) -> np.ndarray:
        """At the `centres` of a box's voxels."""
        spans = zip(box.slices, step, strict=True)
        return self.on_lattice([(np.r_[span] + 0.5) * length for span, length in spans])


@dataclass(frozen=True, eq=False)
class Annotation:
    """An atlas's region ids, in the standard orientation.

    `sides` holds the hemisphere of each voxel; without it the midline is the volume's middle.
    Where only one was `imaged`, the other is outside: a warp leads the medium there.
    """

    ids: np.ndarray
    extent: np.ndarray
    sides: np.ndarray | None = None
    imaged: str | None = None

    @property
    def step(self) -> np.ndarray:
        return self.extent / self.ids.shape

    def keys_at(self, points: np.ndarray) -> np.ndarray:
        voxels = np.floor(np.moveaxis(points, -1, 0).T / np.float32(self.step)).T.astype(np.int32)
        index = tuple(v.clip(0, n - 1) for v, n in zip(voxels, self.ids.shape, strict=True))
        inside = np.equal(index, voxels).all(axis=0)
        if self.sides is None:
            sides = np.where(points[..., 2] < self.extent[2] / 2, RIGHT, LEFT)
        else:
            sides = self.sides[index]
        if self.imaged:
            inside &= sides == SIDES.index(self.imaged)
        return np.where(inside, keys_of(self.ids[index], sides), keys_of(OUTSIDE))
