"""Random training patches: where they lie, and how they are turned and scaled."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from jaxcell.config import Normalisation, TrainingConfig
from jaxcell.detection.labelled import LabelledImage
from jaxcell.geometry import Box, Grid, Shape, round_up
from jaxcell.training.augment import empty_field, vary_appearance
from jaxcell.training.targets import adaptive_sigmas, draw_gaussians

EMPTY_SHARE = 0.07
ON_A_CELL_SHARE = 0.5
PADDED_SHARE = 0.05
THIN_SHARE = 0.05


class Batch(NamedTuple):
    images: np.ndarray
    inside: np.ndarray
    targets: np.ndarray
    weights: np.ndarray


@dataclass(frozen=True)
class Example:
    """An image in the model's frame, with its points. The loss sees only what is `known`."""

    bins: np.ndarray
    points: np.ndarray
    sigmas: np.ndarray
    grid: Grid
    black: float
    known: np.ndarray

    @classmethod
    def of(cls, image: LabelledImage, config: TrainingConfig, held_out: Box | None) -> "Example":
        """Normalise the image and average its bins at every offset, once.

        A turned or scaled patch then picks the nearest bin, and so keeps the image's own noise
        and sharpness, which interpolation would not.
        """
        grid = image.grid
        voxels = image.volume.read(Box.whole(image.volume.shape)).astype(np.float32, order="C")
        bins = ndimage.uniform_filter(voxels, grid.binning, output=voxels, mode="nearest")
        unit = image.levels.unit(Normalisation())
        black = -image.levels.background / unit
        bins /= -unit if image.dark else unit
        bins += black
        known = np.ones(bins.shape, bool) if image.known is None else image.known.copy()
        if held_out:
            known[held_out.slices] = False
        sigma = config.target_sigma * grid.diameter
        sigmas = adaptive_sigmas(image.points * grid.voxel_size, sigma)
        return cls(bins, image.points, sigmas, grid, black, known)


def patch_shape(grid: Grid, multiple: Shape) -> Shape:
    """A cube of about three cells in 3D, and a square of about eight in 2D."""
    side = np.maximum(grid.cell, 3.6) * (2.7 if grid.ndim == 3 else 8)
    return round_up(side, multiple)


class PatchSampler:
    """Batches that depend on the seed and the step alone."""

    def __init__(
        self,
        examples: Sequence[Example],
        shape: Shape,
        config: TrainingConfig,
        seed: int,
    ) -> None:
        self.examples, self.shape = examples, shape
        self.config, self.seed = config, seed
        sizes = np.array([np.count_nonzero(example.known) for example in examples], float)
        counts = np.array([len(example.points) for example in examples], float)
        self.by_size, self.by_count = sizes / sizes.sum(), counts / counts.sum()

    def batch(self, step: int) -> Batch:
        rng = np.random.default_rng([self.seed, step])
        patches = [self._patch(rng) for _ in range(self.config.batch_size)]
        return Batch(*(np.stack(part, dtype=np.float32) for part in zip(*patches, strict=True)))

    def _patch(self, rng: np.random.Generator) -> Batch:
        steps = np.indices(self.shape, np.float32, sparse=True)
        if rng.random() < EMPTY_SHARE:
            ones = np.ones(self.shape, np.float32)
            field = empty_field(self.shape, self.examples[0].grid.cell, rng)
            if rng.random() < 0.5:
                black = np.float32(self.examples[int(rng.integers(len(self.examples)))].black)
                field = np.where(self._random_part(rng).covers(steps), field, black)
            return Batch(np.arcsinh(field), ones, 0 * ones, ones)
        on_a_cell = rng.random() < ON_A_CELL_SHARE
        chances = self.by_count if on_a_cell else self.by_size
        example = self.examples[rng.choice(len(chances), p=chances)]
        grid = example.grid
        matrix, scale = self._random_matrix(grid, rng)
        origin = self._random_origin(example, matrix, on_a_cell, rng)

        # An even bin is stored half a voxel after its centre.
        first = origin + (1 - np.mod(grid.binning, 2)) / 2
        voxels = [
            np.rint(start + sum(m * s for m, s in zip(row, steps, strict=True) if m)).astype(int)
            for start, row in zip(first.tolist(), matrix.tolist(), strict=True)
        ]
        index = np.ravel_multi_index(voxels, example.bins.shape, "clip")
        image = example.bins.ravel()[index]
        inside = Box.whole(example.bins.shape).covers(voxels)
        weights = inside & example.known.ravel()[index]

        points = (example.points - origin) @ np.linalg.inv(matrix).T
        kept = Box.whole(self.shape)
        if rng.random() < PADDED_SHARE:
            kept = self._random_part(rng)
            image = np.where(kept.covers(steps), image, np.float32(example.black))
        elif grid.ndim == 3 and rng.random() < THIN_SHARE:
            top = rng.integers(self.shape[0])
            kept = Box.of((top, 0, 0), (top + rng.geometric(0.4), *self.shape[1:]))
            inside = inside & kept.covers(steps)
            weights = weights & inside
        is_target = kept.contains(points)
        targets = draw_gaussians(
            self.shape, points[is_target], example.sigmas[is_target], grid.spacing
        )
        # A cell that the patch's edge cuts may or may not have been labelled at a real edge.
        cut = kept.grown(np.ceil(np.array(grid.cell) / 2)).contains(points) & ~is_target
        wide = np.full(cut.sum(), 0.3 * grid.diameter / scale)
        weights = weights & (draw_gaussians(self.shape, points[cut], wide, grid.spacing) < 0.3)
        image = vary_appearance(image, grid.cell, rng, self.config.augmentation)
        return Batch(np.arcsinh(image), inside, targets, weights)

    def _random_matrix(self, grid: Grid, rng: np.random.Generator) -> tuple[np.ndarray, float]:
        """From steps of the patch to voxels of the image, and the voxels' mean magnification."""
        ndim, strength = grid.ndim, self.config.augmentation
        angle = float(rng.integers(4)) * np.pi / 2
        scales = np.ones(ndim)
        if rng.random() < 0.6 * min(strength, 1):
            angle = rng.uniform(0, 2 * np.pi)
        if rng.random() < 0.7:
            scales = np.exp(strength * (rng.normal(0, 0.13) + rng.normal(0, 0.06, ndim)))
        # Picking the nearest of a few thick planes would move cells by much of their size.
        scales[np.multiply(grid.cell, grid.binning) < 4] = 1
        turn = np.eye(ndim)
        turn[-2:, -2:] = np.round(
            [[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]], 9
        )
        in_um = turn * scales * rng.choice([-1, 1], ndim) * grid.spacing
        return in_um / np.array(grid.voxel_size)[:, None], float(scales.mean())

    def _random_origin(
        self, example: Example, matrix: np.ndarray, on_a_cell: bool, rng: np.random.Generator
    ) -> np.ndarray:
        """The voxel under the patch's first step. Patches often end at a face of the image."""
        size, middle = np.array(example.bins.shape), (np.array(self.shape) - 1) / 2
        half = np.linalg.norm(matrix * middle, axis=1)
        centre = rng.uniform(0, size - 1)
        if on_a_cell:
            centre = example.points[rng.integers(len(example.points))] + rng.uniform(-half, half)
        edge = (np.array(example.grid.binning) - 1) / 2
        room = np.minimum(half + edge, (size - 1) / 2)
        origin = np.clip(centre, room, size - 1 - room) - matrix @ middle
        return np.rint(origin - edge) + edge

    def _random_part(self, rng: np.random.Generator) -> Box:
        """What is left of a patch at the edge or corner of a stitched, zero-filled image."""
        ndim, shape = len(self.shape), np.array(self.shape)
        cuts = rng.integers(0, shape // 2 + 1, (2, ndim)) * (rng.random((2, ndim)) < 0.6)
        return Box.of(cuts[0], shape - cuts[1])
