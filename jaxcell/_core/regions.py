"""The parts of an image in which every cell has been marked."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce

import numpy as np
from scipy import ndimage
from scipy.sparse import csgraph

from jaxcell._core.geometry import Box, Shape


@dataclass(frozen=True, eq=False)
class Regions:
    """The union of `boxes`, or else a `mask` whose voxels each stand for `scale` of the image's."""

    boxes: tuple[Box, ...]
    mask: np.ndarray | None = None
    scale: Shape = ()

    @classmethod
    def from_mask(cls, mask: np.ndarray, scale: Shape) -> "Regions":
        parts = ndimage.find_objects(ndimage.label(mask, np.ones((3,) * mask.ndim))[0])
        boxes = (Box.of((s.start for s in part), (s.stop for s in part)) for part in parts)
        return cls(tuple(box.scaled(scale) for box in boxes), mask, scale)

    def covers(self, voxels: Sequence[np.ndarray]) -> np.ndarray:
        """Which voxels are labelled, from an array of indices for each axis. They broadcast."""
        if self.mask is None:
            return reduce(np.logical_or, (box.covers(voxels) for box in self.boxes))
        axes = zip(voxels, self.scale, self.mask.shape, strict=True)
        return self.mask[tuple(np.clip(along // k, 0, n - 1) for along, k, n in axes)]

    def contains(self, points: np.ndarray) -> np.ndarray:
        return self.covers(list(np.maximum(np.floor(points + 0.5), 0).astype(int).T))

    def hulls(self) -> list[Box]:
        """Boxes that hold all regions and do not overlap."""
        starts, stops = (
            np.array(ends) for ends in zip(*((b.start, b.stop) for b in self.boxes), strict=True)
        )
        while True:
            before = (starts[:, None] < stops).all(axis=2)
            count, group = csgraph.connected_components(before & before.T)
            if count == len(starts):
                return list(map(Box.of, starts, stops))
            starts = np.array([starts[group == g].min(axis=0) for g in range(count)])
            stops = np.array([stops[group == g].max(axis=0) for g in range(count)])
