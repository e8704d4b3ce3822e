"""A labelled image as training and tuning see it."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from jaxcell.detection.frame import Frame
from jaxcell.geometry import Box, Grid, Shape, times
from jaxcell.intensity import Levels
from jaxcell.io import Volume
from jaxcell.io.views import cropped
from jaxcell.regions import Regions

# What a network and the matching see around a labelled part, in diameters.
CONTEXT = 1.5


@dataclass(frozen=True, eq=False)
class LabelledImage:
    """`volume` and `points` are in the model's frame; `levels` are those that `detect` finds.

    `known` masks the voxels that were searched for cells; None means all.
    """

    name: str
    volume: Volume
    points: np.ndarray
    grid: Grid
    dark: bool
    levels: Levels
    known: np.ndarray | None = None

    @classmethod
    def of(cls, name: str, frame: Frame, points: np.ndarray, dark: bool) -> "LabelledImage":
        points = np.clip(frame.to_view(points), 0, np.subtract(frame.view.shape, 1))
        return cls(name, frame.view, points, frame.grid, dark, frame.levels(dark))

    @property
    def fingerprint(self) -> str:
        """Tells this image from another of the same name."""
        return f"{times(self.volume.shape)}, background {self.levels.background:.4g}"

    def around(self, box: Box, multiple: Shape) -> tuple["LabelledImage", Box]:
        """A box with its context, on the grid that the whole would use, and the box within it."""
        unit = np.multiply(multiple, self.grid.binning)
        wide = box.grown(np.ceil(CONTEXT * self.grid.diameter / np.array(self.grid.voxel_size)))
        wide = Box.of(wide.start // unit * unit, wide.stop).clipped(self.volume.shape)
        part = replace(
            self,
            volume=cropped(self.volume, wide),
            points=self.points[wide.contains(self.points)] - wide.start,
            known=None if self.known is None else self.known[wide.slices],
        )
        return part, box.within(wide)

    def is_known(self, points: np.ndarray) -> np.ndarray:
        if self.known is None:
            return np.ones(len(points), bool)
        voxels = np.clip(np.floor(points + 0.5).astype(int), 0, np.subtract(self.known.shape, 1))
        return self.known[tuple(voxels.T)]


def labelled_parts(
    whole: LabelledImage, frame: Frame, regions: Regions, multiple: Shape
) -> Iterator[LabelledImage]:
    """Each group of regions as a small image of its own, so that the rest is never read."""
    for hull in regions.hulls():
        start, stop = frame.to_view(np.array([hull.start, hull.stop]) - 0.5) + 0.5
        box = Box.of(np.floor(start), np.ceil(stop)).clipped(whole.volume.shape)
        part, inner = whole.around(box, multiple)
        corner = np.subtract(box.start, inner.start)
        steps = zip(np.indices(part.volume.shape, sparse=True), corner, frame.factors, strict=True)
        turned = [np.floor((along + first + 0.5) * f).astype(int) for along, first, f in steps]
        voxels = [turned[axis] for axis in np.argsort(frame.order)]
        part = replace(part, known=regions.covers(voxels) & hull.covers(voxels))
        yield replace(
            part, name=f"{whole.name} {hull}", points=part.points[part.is_known(part.points)]
        )
