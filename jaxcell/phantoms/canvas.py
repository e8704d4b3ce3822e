"""What every part of the simulator draws with. Lengths are in cell diameters."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from jaxcell._core import Shape


@dataclass(frozen=True)
class Canvas:
    """`cell` is a diameter in voxels along each axis."""

    shape: Shape
    cell: np.ndarray
    rng: np.random.Generator

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def room(self) -> float:
        """The volume, in cubes of one diameter."""
        return float(np.prod(self.shape / self.cell))

    def chance(self, probability: float) -> bool:
        return self.rng.random() < probability

    def or_zero(self, value: float, probability: float) -> float:
        """The value, with this probability."""
        return value if self.chance(probability) else 0

    def between(self, low: float, high: float) -> float:
        return float(self.rng.uniform(low, high))

    def log_between(self, low: float, high: float) -> float:
        return float(np.exp(self.rng.uniform(np.log(low), np.log(high))))

    def directions(self, count: int) -> np.ndarray:
        vectors = self.rng.normal(size=(count, self.ndim))
        return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)

    def field(self, scale: float) -> np.ndarray:
        """Smooth noise of deviation 1, whose bumps are about `scale` wide."""
        knots = np.maximum(scale * self.cell / 2, 1)
        field = self.rng.standard_normal((self.shape / knots).astype(int) + 4, np.float32)
        for length, spacing in zip(self.shape, knots, strict=True):
            along = np.arange(length)[:, None] / spacing + self.between(1, 2)
            distance = np.minimum(np.abs(along - np.arange(len(field))), 5)
            weights = np.exp(-((distance / (0.6 if spacing == 1 else 1)) ** 2))
            weights /= np.linalg.norm(weights, axis=1, keepdims=True)
            field = np.tensordot(field, weights.astype(np.float32), (0, 1))
        return field

    def blur(self, image: np.ndarray, sigma: float | np.ndarray) -> np.ndarray:
        return ndimage.gaussian_filter(image, sigma * self.cell, truncate=3)

    def splat(self, points: np.ndarray, heights: np.ndarray, sigma: float) -> np.ndarray:
        """A Gaussian of each height on the voxel nearest to each point."""
        voxels = np.rint(points).astype(int)
        inside = ((voxels >= 0) & (voxels < self.shape)).all(axis=1)
        image = np.zeros(self.shape, np.float32)
        np.add.at(image, tuple(voxels[inside].T), heights[inside])
        volume = np.prod(np.maximum(np.sqrt(2 * np.pi) * sigma * self.cell, 1))
        return self.blur(image, sigma) * np.float32(volume)

    def voxels_under(self, points: np.ndarray) -> tuple[np.ndarray, ...]:
        return tuple(np.clip(np.rint(points).astype(int), 0, np.subtract(self.shape, 1)).T)
