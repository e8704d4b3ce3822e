"""Cells' brightness in channels that are not searched. It is sampled at the cells alone."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from jaxcell._core import Box, Channels, ImageLike, InputError
from jaxcell._core.types import ChannelsLike
from jaxcell.io import Reading, Volume
from jaxcell.io.cache import Caching, cached
from jaxcell.models.contrast import POOL, REACH
from jaxcell.models.inputs import Scaling

# A cell's core, in diameters, and the most voxels along an axis that are sampled in it.
CORE, CORE_SAMPLES = 0.2, 5
CELLS_AT_ONCE = 4096


def open_measured(image: ImageLike, how: Reading, given: ChannelsLike | None) -> dict[int, Volume]:
    channels = Channels.of(given, option="`measure`").signal
    if channels and isinstance(image, Volume) and not image.channels.colour:
        raise InputError(
            f"{image.name} is opened as {image.channels}. To `measure`, give its file."
        )
    each = (replace(how, channels=Channels((i,)), inherited=False) for i in channels)
    return {i: own.open(image) for i, own in zip(channels, each, strict=True)}


@dataclass(frozen=True)
class Measuring:
    """The tissue is the median of a lattice in the cell's plane, as wide as the detector's."""

    volumes: dict[int, Volume]
    diameter: float

    @property
    def columns(self) -> list[str]:
        return [f"{name}_{i}" for i in self.volumes for name in ("intensity", "contrast")]

    @property
    def bytes_per_voxel(self) -> int:
        return sum(volume.dtype.itemsize for volume in self.volumes.values())

    def cached(self, caching: Caching) -> "Measuring":
        own = replace(caching, size=caching.size // max(len(self.volumes), 1))
        return replace(self, volumes={i: cached(v, own) for i, v in self.volumes.items()})

    @cached_property
    def _offsets(self) -> tuple[np.ndarray, np.ndarray]:
        """Of the voxels of the core, and of the tissue."""
        cell = self.diameter / np.array(next(iter(self.volumes.values())).known_voxel_size)
        ball = (
            np.indices((CORE_SAMPLES,) * len(cell)).reshape(len(cell), -1).T / (CORE_SAMPLES // 2)
            - 1
        )
        core = ball[np.linalg.norm(ball, axis=1) <= 1] * CORE * cell
        square = np.indices((2 * REACH + 1,) * 2).reshape(2, -1).T - REACH
        tissue = np.pad(square * POOL * cell[-2:], [(0, 0), (len(cell) - 2, 0)])
        return np.unique(np.rint(core).astype(int), axis=0), np.rint(tissue).astype(int)

    def at(self, positions: np.ndarray, scaling: Scaling) -> np.ndarray:
        """The `columns` for cells that lie near each other."""
        values = np.empty((len(positions), len(self.volumes), 2))
        if not values.size:
            return values.reshape(len(positions), len(self.columns))
        core, offsets = len(self._offsets[0]), np.concatenate(self._offsets)
        shape = next(iter(self.volumes.values())).shape
        centres = np.rint(positions).astype(int).clip(0, np.subtract(shape, 1))
        reach = np.abs(offsets).max(axis=0)
        box = Box.of(centres.min(axis=0), centres.max(axis=0) + 1).grown(reach).clipped(shape)
        for number, volume in enumerate(self.volumes.values()):
            voxels = volume.read(box)
            for rows in np.array_split(
                np.arange(len(centres)), math.ceil(len(centres) / CELLS_AT_ONCE)
            ):
                # Mirrored at the image's faces.
                near = (centres[rows, axis, None] + offsets[:, axis] for axis in range(len(shape)))
                index = tuple(
                    (n - 1 - np.abs(n - 1 - np.abs(along))).clip(0) - start
                    for along, n, start in zip(near, shape, box.start, strict=True)
                )
                samples = voxels[index].astype(np.float32)
                intensity, around = samples[:, :core].mean(axis=1), np.sort(samples[:, core:])
                low, level, high = (around[:, len(around.T) * q // 4] for q in (1, 2, 3))
                noise = np.maximum((high - low) / 1.349, scaling.least / 2 + 1e-30)
                light = np.maximum(np.abs(level - scaling.black), noise)
                values[rows, number] = np.c_[intensity, scaling.sign * (intensity - level) / light]
        return values.reshape(len(positions), -1)
