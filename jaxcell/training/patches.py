"""Random training patches: where they lie, and how they are turned and scaled."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from jaxcell._core import Box, Grid, Shape
from jaxcell._core.compiling import Numeric
from jaxcell.models.contrast import network_inputs
from jaxcell.training.augment import (
    empty_field,
    padded,
    vary_appearance,
    vary_as_published,
    vary_stain,
)
from jaxcell.training.config import TrainingConfig
from jaxcell.training.examples import Example
from jaxcell.training.targets import draw_disks, draw_gaussians

EMPTY_SHARE = 0.07
ON_A_CELL_SHARE = 0.5
PADDED_SHARE = 0.05
THIN_SHARE = 0.05
# Of telling a cell's markers, beside finding it.
MARKER_WEIGHT = 3.0


class Batch(NamedTuple):
    """`markers` has, at the network's stride, the weights for and against each marker."""

    images: Numeric
    inside: np.ndarray
    targets: np.ndarray
    weights: np.ndarray
    markers: np.ndarray


class PatchSampler:
    """Batches that depend on the seed and the step alone. `plain` ones are only turned."""

    def __init__(
        self,
        examples: Sequence[Example],
        shape: Shape,
        config: TrainingConfig,
        plain: bool = False,
        inputs: int = 1,
        stride: Shape = (),
    ) -> None:
        self.examples, self.shape, self.plain, self.inputs = examples, shape, plain, inputs
        self.config = replace(config, augmentation=0) if plain else config
        sizes = np.array([max(example.known_voxels, 1) for example in examples])
        self.stride, self.rarities = stride, _rarities(examples)
        counts = np.array([own.sum() for own in self.rarities.values()]) + 1e-30
        count = 0 if examples[0].markers is None else examples[0].markers.shape[1]
        self.unmarked = np.zeros((*(np.floor_divide(shape, stride) if count else ()), count, 2))
        self.by_size, self.by_count = (_chances(examples, each) for each in (sizes, counts))
        steps = sizes @ [1 / math.prod(example.grid.binning) for example in examples]
        # The batches that hold as many voxels as the examples.
        self.epoch = float(steps) / math.prod(shape) / config.batch_size

    def batch(self, step: int) -> Batch:
        rng = np.random.default_rng([self.config.seed, step])
        patches = [self._patch(rng) for _ in range(self.config.batch_size)]
        return Batch(*(np.stack(part, dtype=np.float32) for part in zip(*patches, strict=True)))

    def _patch(self, rng: np.random.Generator) -> Batch:
        steps = np.indices(self.shape, np.float32, sparse=True)
        if rng.random() < EMPTY_SHARE and not self.plain:
            ones, first = np.ones(self.shape, np.float32), self.examples[0]
            field = empty_field((first.channels.count, *self.shape), first.grid.cell, rng)
            if rng.random() < 0.5:
                kept = self._random_part(rng)
                field = padded(field, kept.covers(steps), first.grid.cell, rng.random() < 0.8)
            return Batch(
                network_inputs(field, first.channels, first.sign, self.inputs),
                ones,
                0 * ones,
                ones,
                self.unmarked,
            )
        on_a_cell = rng.random() < ON_A_CELL_SHARE
        chances = self.by_count if on_a_cell else self.by_size
        example = self.examples[chances.searchsorted(rng.random() * chances[-1], "right")]
        grid = example.grid
        matrix, scale = self._random_matrix(grid, rng)
        origin = self._random_origin(example, matrix, on_a_cell, rng)

        # An even bin is stored half a voxel after its centre.
        first = origin + (1 - np.mod(grid.binning, 2)) / 2
        voxels = [
            np.rint(start + sum(m * s for m, s in zip(row, steps, strict=True) if m)).astype(int)
            for start, row in zip(first.tolist(), matrix.tolist(), strict=True)
        ]
        inside = Box.whole(example.shape).covers(voxels)
        nearest = [np.clip(along, 0, n - 1) for along, n in zip(voxels, example.shape, strict=True)]
        image, weights = example.bins(nearest), inside & example.known(nearest)

        kept = Box.whole(self.shape)
        if rng.random() < PADDED_SHARE and not self.plain:
            kept = self._random_part(rng)
            image = padded(image, kept.covers(steps), grid.cell, rng.random() < 0.8)
        elif grid.ndim == 3 and rng.random() < THIN_SHARE and not self.plain:
            top = rng.integers(self.shape[0])
            kept = Box.of((top, 0, 0), (top + rng.geometric(0.4), *self.shape[1:]))
            inside = inside & kept.covers(steps)
            weights = weights & inside
        if example.mask:
            targets, markers = example.mask(nearest)[0] * kept.covers(steps), self.unmarked
        else:
            targets, is_sure, markers = self._centres(example, origin, matrix, scale, kept)
            weights = weights & is_sure
        if markers.size:  # nothing is learned of cells that are held out
            markers = (
                markers
                * weights[tuple(slice(s // 2, None, s) for s in self.stride)][..., None, None]
            )
        if self.config.augmentations == "published":
            image = vary_as_published(image, example.span, rng, self.config.augmentation)
        else:
            image = vary_appearance(image, grid.cell, rng, self.config.augmentation)
        image = vary_stain(image, example.channels, rng, self.config.augmentation)
        weights = weights * (1 + self.config.centre_weight * targets)
        return Batch(
            network_inputs(image, example.channels, example.sign, self.inputs),
            inside,
            targets,
            weights,
            markers,
        )

    def _centres(
        self, example: Example, origin: np.ndarray, matrix: np.ndarray, scale: float, kept: Box
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The map of the centres in the `kept` part of a patch, where it holds, and the markers."""
        grid, half = example.grid, np.divide(self.shape, 2)
        reach = np.linalg.norm(np.abs(matrix) @ (half + grid.cell) * grid.voxel_size)
        near = example.tree.query_ball_point((origin + matrix @ half) * grid.voxel_size, reach)
        points = (example.points[near] - origin) @ np.linalg.inv(matrix).T
        is_target = kept.contains(points)
        if self.config.target_disk:
            sizes = self.config.target_disk * min(grid.voxel_size), self.config.sigma(grid)
            targets = draw_disks(self.shape, points[is_target], *sizes, grid.spacing)
        else:
            sigmas = example.sigmas[near][is_target]
            targets = draw_gaussians(self.shape, points[is_target], sigmas, grid.spacing)
        # A cell that the patch's edge cuts may or may not have been labelled at a real edge.
        cut = kept.grown(np.ceil(np.array(grid.cell) / 2)).contains(points) & ~is_target
        wide = np.full(cut.sum(), 0.3 * grid.diameter / scale)
        markers = self.unmarked.copy()
        if example.markers is not None:
            has, sigmas = example.markers[near][is_target], example.sigmas[near][is_target]
            coarse = (points[is_target] + 0.5) / self.stride - 0.5
            spacing = tuple(np.multiply(grid.spacing, self.stride))
            for marker, side in np.ndindex(markers.shape[-2:]):
                own = (has[:, marker] != side) & has.any(axis=1)
                drawn = draw_gaussians(markers.shape[:-2], coarse[own], sigmas[own], spacing)
                markers[..., marker, side] = MARKER_WEIGHT * drawn
        return targets, draw_gaussians(self.shape, points[cut], wide, grid.spacing) < 0.3, markers

    def _random_matrix(self, grid: Grid, rng: np.random.Generator) -> tuple[np.ndarray, float]:
        """From steps of the patch to voxels of the image, and the voxels' mean magnification."""
        ndim, strength = grid.ndim, self.config.augmentation
        angle = float(rng.integers(4)) * np.pi / 2
        scales = np.ones(ndim)
        if rng.random() < 0.6 * min(strength, 1) and self.config.augmentations == "varied":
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
        size, middle = np.array(example.shape), (np.array(self.shape) - 1) / 2
        half = np.linalg.norm(matrix * middle, axis=1)
        centre = rng.uniform(0, size - 1)
        if on_a_cell and len(example.points):
            rarities = None if example.markers is None else self.rarities[example]
            chosen = rng.choice(
                len(example.points), p=None if rarities is None else rarities / rarities.sum()
            )
            centre = example.points[chosen] + rng.uniform(-half, half)
        edge = (np.array(example.grid.binning) - 1) / 2
        room = np.minimum(half + edge, (size - 1) / 2)
        origin = np.clip(centre, room, size - 1 - room) - matrix @ middle
        return np.rint(origin - edge) + edge

    def _random_part(self, rng: np.random.Generator) -> Box:
        """What is left of a patch at the edge or corner of a stitched, zero-filled image."""
        ndim, shape = len(self.shape), np.array(self.shape)
        cuts = rng.integers(0, shape // 2 + 1, (2, ndim))
        cuts[rng.random((2, ndim)) >= 0.6] = 0
        return Box.of(cuts[0], shape - cuts[1])


def _chances(examples: Sequence[Example], amounts: np.ndarray) -> np.ndarray:
    """Summed up. Examples without a weight share what the others leave, by their amounts."""
    weights = np.array([example.weight or 0 for example in examples], float)
    amounts = np.where(weights == 0, amounts, 0)
    return np.cumsum(weights + (1 - weights.sum()) * amounts / max(amounts.sum(), 1e-300))


def _rarities(examples: Sequence[Example]) -> dict[Example, np.ndarray]:
    """How often to show each cell. A class with a quarter of the cells gets half of the turns."""
    marked = [example.markers for example in examples if example.markers is not None]
    if not marked:
        return {example: np.ones(len(example.points)) for example in examples}
    _, index, counts = np.unique(np.concatenate(marked), False, True, True, axis=0)
    each = np.split(counts[index] ** -0.5, np.cumsum([len(own) for own in marked])[:-1])
    return dict(zip(examples, each, strict=True))
