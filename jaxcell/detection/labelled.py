"""A labelled image as training and tuning see it."""

from dataclasses import dataclass

import numpy as np

from jaxcell.detection.frame import Frame
from jaxcell.geometry import Grid, times
from jaxcell.intensity import Levels
from jaxcell.io import Volume


@dataclass(frozen=True, eq=False)
class LabelledImage:
    """`volume` and `points` are at the model's voxel size; `levels` are those `detect` finds."""

    name: str
    volume: Volume
    points: np.ndarray
    levels: Levels

    @classmethod
    def of(
        cls, name: str, volume: Volume, points: np.ndarray, grid: Grid, dark: bool
    ) -> "LabelledImage":
        frame = Frame.of(volume, grid.voxel_size)
        levels = frame.levels(grid, dark)
        points = np.clip(frame.to_view(points), 0, np.subtract(frame.view.shape, 1))
        return cls(name, frame.view, points, levels)

    @property
    def fingerprint(self) -> str:
        """Tells this image from another of the same name."""
        return f"{times(self.volume.shape)}, background {self.levels.background:.4g}"
