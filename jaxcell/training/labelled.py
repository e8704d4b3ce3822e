"""A labelled image as training and tuning see it."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from jaxcell._core import Box, Grid, Shape, times
from jaxcell._core.regions import Regions
from jaxcell.io import Volume
from jaxcell.io.views import cropped
from jaxcell.models import Frame, Levels

# What a network and the matching see around a labelled part, in diameters.
CONTEXT = 3.0

# An array of indices for each axis. They broadcast.
Voxels = Sequence[np.ndarray]


@dataclass(frozen=True, eq=False)
class LabelledImage:
    """`volume` and `points` are in the model's frame; `levels` are those that `detect` finds.

    `known` says which voxels were searched for cells; None means all. It counts them in the
    image that this one was cut from, where the first of ours is at `corner`. `mask` is 1 in cells.
    `weight` is its share of the training patches, where that does not follow from its size.
    `markers` says which of the model's each point has.
    """

    name: str
    volume: Volume
    points: np.ndarray
    grid: Grid
    dark: bool
    levels: Levels
    known: Callable[[Voxels], np.ndarray] | None = None
    corner: Shape = (0, 0, 0)
    mask: Volume | None = None
    weight: float | None = None
    markers: np.ndarray | None = None

    @classmethod
    def of(
        cls, name: str, frame: Frame, points: np.ndarray, dark: bool, levels: Levels | None = None
    ) -> "LabelledImage":
        points = np.clip(frame.to_view(points), 0, np.subtract(frame.view.shape, 1))
        return cls(name, frame.view, points, frame.grid, dark, levels or frame.levels(dark))

    @property
    def frame(self) -> Frame:
        return Frame(self.volume, self.grid)

    @property
    def fingerprint(self) -> str:
        """Tells this image from another of the same name."""
        return f"{times(self.volume.shape)}, background {self.levels.background:.4g}"

    def around(self, box: Box, multiple: Shape) -> tuple["LabelledImage", Box]:
        """A box with its context, on the grid that the whole would use, and the box within it."""
        unit = np.multiply(multiple, self.grid.binning)
        wide = box.grown(np.ceil(CONTEXT * self.grid.diameter / np.array(self.grid.voxel_size)))
        wide = Box.of(wide.start // unit * unit, wide.stop).clipped(self.volume.shape)
        own = self.with_points(wide.contains(self.points))
        part = replace(
            own,
            volume=cropped(self.volume, wide),
            mask=self.mask and cropped(self.mask, wide),
            points=own.points - wide.start,
            corner=wide.shifted(self.corner[-self.grid.ndim :]).start,
        )
        return part, box.within(wide)

    def with_points(self, kept: np.ndarray) -> "LabelledImage":
        markers = None if self.markers is None else self.markers[kept]
        return replace(self, points=self.points[kept], markers=markers)

    def covers(self, voxels: Voxels) -> np.ndarray:
        if self.known is None:
            return np.ones(np.broadcast(*voxels).shape, bool)
        return self.known([v + c for v, c in zip(voxels, self.corner, strict=False)])

    def is_known(self, points: np.ndarray) -> np.ndarray:
        voxels = np.clip(np.floor(points + 0.5).astype(int), 0, np.subtract(self.volume.shape, 1))
        return self.covers(list(voxels.T))


def interiors(labels: Volume) -> Volume:
    """1 in a label image's cells, but 0 where two touch within a plane, so that they stay apart."""

    def read(box: Box) -> np.ndarray:
        wide = box.grown(1).clipped(labels.shape)
        values = labels.read(wide)
        inside = values != 0
        for ids, kept in (values, inside), (values.swapaxes(-1, -2), inside.swapaxes(-1, -2)):
            first, second = ids[..., :-1], ids[..., 1:]
            apart = (first == second) | (first == 0) | (second == 0)
            kept[..., :-1] &= apart
            kept[..., 1:] &= apart
        return inside[box.within(wide).slices].astype(np.uint8)

    return replace(labels, dtype=np.dtype(np.uint8), read=read)


def labelled_parts(
    whole: LabelledImage, frame: Frame, regions: Regions, multiple: Shape
) -> Iterator[LabelledImage]:
    """Each group of regions as a small image of its own, so that the rest is never read."""
    factors, back = frame.factors, np.argsort(frame.order).tolist()

    def known(hull: Box, near: Regions, voxels: Voxels) -> np.ndarray:
        stored = [np.floor((voxels[axis] + 0.5) * factors[axis]).astype(int) for axis in back]
        return near.covers(stored) & hull.covers(stored)

    for hull in regions.hulls():
        start, stop = frame.to_view(np.array([hull.start, hull.stop]) - 0.5) + 0.5
        box = Box.of(np.floor(start), np.ceil(stop)).clipped(whole.volume.shape)
        near = replace(regions, boxes=tuple(b for b in regions.boxes if (b & hull).size))
        part = replace(whole.around(box, multiple)[0], known=partial(known, hull, near))
        yield replace(part.with_points(part.is_known(part.points)), name=f"{whole.name} {hull}")
