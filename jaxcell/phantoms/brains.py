"""A small simulated atlas, and brains that differ from an atlas by a known warp.

Axes run from anterior, superior and right. Positions are in µm from a volume's corner.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import ndimage
from scipy.spatial.transform import Rotation

from jaxcell._core import Shape


class Part(NamedTuple):
    """An ellipsoid and its mirror image, in shares of the atlas. Later ones lie over earlier."""

    acronym: str
    name: str
    brightness: float
    centre: tuple[float, float, float]
    radii: tuple[float, float, float]


PARTS = (
    Part("BS", "Brain stem", 0.55, (0.72, 0.68, 0.5), (0.24, 0.2, 0.22)),
    Part("OB", "Olfactory bulb", 0.9, (0.15, 0.5, 0.41), (0.11, 0.17, 0.11)),
    Part("CB", "Cerebellum", 1.0, (0.8, 0.36, 0.5), (0.14, 0.22, 0.33)),
    Part("FC", "Frontal cortex", 0.7, (0.36, 0.48, 0.36), (0.19, 0.33, 0.23)),
    Part("OC", "Occipital cortex", 0.8, (0.53, 0.47, 0.3), (0.18, 0.38, 0.24)),
    Part("STR", "Striatum", 0.45, (0.35, 0.55, 0.35), (0.11, 0.19, 0.13)),
    Part("HIP", "Hippocampus", 1.1, (0.57, 0.38, 0.29), (0.1, 0.18, 0.15)),
    Part("TH", "Thalamus", 0.35, (0.53, 0.62, 0.45), (0.12, 0.2, 0.15)),
)
WAVES = 6


def simulated_atlas(shape: Shape) -> tuple[np.ndarray, np.ndarray]:
    """The annotation, in which `PARTS` count from 1, and the template."""
    a, s, r = np.meshgrid(*((np.arange(n) + 0.5) / n for n in shape), indexing="ij", sparse=True)
    ids = np.zeros(shape, np.uint16)
    for number, part in enumerate(PARTS, 1):
        spans = zip((a, s, np.minimum(r, 1 - r)), part.centre, part.radii, strict=True)
        ids[sum(((along - c) / radius) ** 2 for along, c, radius in spans) < 1] = number
    template = np.array([0, *(part.brightness for part in PARTS)], np.float32)[ids]
    return ids, ndimage.gaussian_filter(template, 0.7)


@dataclass(frozen=True, eq=False)
class KnownWarp:
    """From a sample to its atlas: turned, stretched and moved, then bent by a few long waves."""

    extent: np.ndarray
    matrix: np.ndarray
    offset: np.ndarray
    waves: np.ndarray
    phases: np.ndarray
    amplitudes: np.ndarray

    @classmethod
    def random(cls, extent: np.ndarray, rng: np.random.Generator, bend: float) -> "KnownWarp":
        """`bend` is the waves' root-mean-square displacement, as a share of the longest side."""
        turn = Rotation.from_rotvec(rng.normal(0, 3, 3), degrees=True).as_matrix()
        matrix = turn * rng.uniform(1.05, 1.2, 3)
        offset = extent / 2 - matrix @ (extent * rng.uniform(0.49, 0.51, 3))
        waves = rng.uniform(-2.5 * np.pi, 2.5 * np.pi, (3, WAVES)) / extent.max()
        amplitudes = rng.normal(size=(WAVES, 3))
        amplitudes *= bend * extent.max() * np.sqrt(2) / np.linalg.norm(amplitudes)
        return cls(extent, matrix, offset, waves, rng.uniform(0, 2 * np.pi, WAVES), amplitudes)

    def __call__(self, points: np.ndarray) -> np.ndarray:
        bent = np.sin(points @ self.waves + self.phases) @ self.amplitudes
        return points @ self.matrix.T + self.offset + bent

    def look_up(self, atlas: np.ndarray, points: np.ndarray, order: int = 0) -> np.ndarray:
        """The values of an image of the atlas at points of the sample."""
        index = np.moveaxis(self(points) / self.extent * atlas.shape - 0.5, -1, 0)
        return ndimage.map_coordinates(atlas, index, order=order, mode="grid-constant")

    def image(self, template: np.ndarray, shape: Shape) -> np.ndarray:
        """The sample on a grid of this shape, with another contrast and dimmer to one side."""
        plane = np.moveaxis(np.indices((1, *shape[1:])), 0, -1)[0] + 0.5
        planes = ((plane + np.array([z, 0, 0])) * self.extent / shape for z in range(shape[0]))
        values = np.stack([self.look_up(template, points, order=1) for points in planes])
        return (values / values.max()) ** 0.8 * np.linspace(1, 0.7, shape[2], dtype=np.float32)
