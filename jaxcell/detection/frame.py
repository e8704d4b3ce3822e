"""Bring a volume to the voxel size that a model was trained at."""

import itertools
from dataclasses import dataclass

import numpy as np

from jaxcell.errors import InputError
from jaxcell.geometry import Lengths, Shape, times
from jaxcell.io import Volume
from jaxcell.io.views import resampled, transposed

# Training varies the scale by far more than this, so it is not worth resampling for.
TOLERANCE = 0.05
MAX_FACTOR = 16


@dataclass(frozen=True)
class Frame:
    """A view of a volume. Its axis i is axis `order[i]`, with voxels `factors[i]` times as long."""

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
        return cls(
            resampled(transposed(volume, order), tuple(target.tolist())), order, target / own
        )

    def to_view(self, points: np.ndarray) -> np.ndarray:
        return (points[:, self.order] + 0.5) / self.factors - 0.5

    def from_view(self, points: np.ndarray) -> np.ndarray:
        return ((points + 0.5) * self.factors - 0.5)[:, np.argsort(self.order)]


def _alike(a: np.ndarray, b: Lengths) -> np.ndarray:
    return np.abs(np.log(a / b)) <= TOLERANCE
