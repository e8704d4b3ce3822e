"""Bring a volume to the voxel size that a model was trained at."""

import itertools
import math
from dataclasses import dataclass

import numpy as np

from jaxcell.detection.sample import sample_tiles
from jaxcell.errors import InputError
from jaxcell.geometry import Grid, Lengths, Shape, times
from jaxcell.intensity import Levels, estimate_levels
from jaxcell.io import Volume
from jaxcell.io.views import resampled, transposed

# Training varies the scale by far more than this, so it is not worth resampling for.
TOLERANCE = 0.05
MAX_FACTOR = 16


@dataclass(frozen=True)
class Frame:
    """A view of a volume. Its axis i is axis `order[i]`, with voxels `factors[i]` times as long.

    `turned` is the same view before resampling.
    """

    turned: Volume
    view: Volume
    order: Shape
    factors: np.ndarray

    @classmethod
    def of(cls, volume: Volume, voxel_size: Lengths) -> "Frame":
        if volume.ndim != len(voxel_size):
            raise InputError(
                f"{volume.name} is {volume.ndim}D and the model is {len(voxel_size)}D. "
                "Train a model on such images, or check --axes."
            )
        own = np.array(volume.known_voxel_size)
        orders = list(itertools.permutations(range(volume.ndim)))
        order = next((o for o in orders if _alike(own[list(o)], voxel_size).all()), orders[0])
        own = own[list(order)]
        target = np.where(_alike(own, voxel_size), own, voxel_size)
        if np.abs(np.log(target / own)).max() > np.log(MAX_FACTOR):
            raise InputError(
                f"{volume.name} has voxels of {times(own)} µm and the model needs "
                f"{times(voxel_size)}: more than {MAX_FACTOR} times apart. Check that "
                "--voxel-size and --diameter are in µm."
            )
        turned = transposed(volume, order)
        return cls(turned, resampled(turned, tuple(target.tolist())), order, target / own)

    def levels(self, grid: Grid, dark: bool) -> Levels:
        """Measured before resampling, whose interpolation would hide the noise."""
        size = np.divide(grid.voxel_size, self.factors)
        binning = np.maximum(np.rint(self.factors * grid.binning), 1).astype(int)
        own = Grid(tuple(size.tolist()), grid.diameter, tuple(binning.tolist()))
        levels = estimate_levels(sample_tiles(self.turned, own, dark), own.cell)
        louder = math.sqrt(math.prod(own.spacing) / math.prod(grid.spacing))
        return levels._replace(noise=louder * levels.noise, grain=louder * levels.grain)

    def to_view(self, points: np.ndarray) -> np.ndarray:
        return (points[:, self.order] + 0.5) / self.factors - 0.5

    def from_view(self, points: np.ndarray) -> np.ndarray:
        return ((points + 0.5) * self.factors - 0.5)[:, np.argsort(self.order)]


def _alike(a: np.ndarray, b: Lengths) -> np.ndarray:
    return np.abs(np.log(a / b)) <= TOLERANCE
