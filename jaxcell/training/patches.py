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
from jaxcell.training.doubles import doubles_among, with_doubles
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
        self.doubles = doubles_among([] if plain else examples)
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
            return self._empty_patch(steps, rng)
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
            near, points = _points_in(example, self.shape, origin, matrix)
            is_target = kept.contains(points)
            cells, centres = near[is_target], points[is_target]
            targets = self._targets(centres, example.sigmas[cells], grid)
            weights = weights & ~self._cut_cells(points[~is_target], kept, grid, scale)
            markers = self._markers(example, cells, centres, image, rng)
        if markers.size:  # nothing is learned of cells that are held out
            known = weights[tuple(slice(s // 2, None, s) for s in self.stride)]
            markers = markers * known[..., None, None]
        if self.config.augmentations == "published":
            image = vary_as_published(image, example.span, rng, self.config.augmentation)
        else:
            image = vary_appearance(image, grid.cell, rng, self.config.augmentation)
        is_stain = example.channels.colour and example.sign < 0
        image = vary_stain(image, is_stain, rng, self.config.augmentation)
        weights = weights * (1 + self.config.centre_weight * targets)
        inputs = network_inputs(image, example.channels, example.sign, self.inputs)
        return Batch(inputs, inside, targets, weights, markers)

    def _empty_patch(self, steps: Sequence[np.ndarray], rng: np.random.Generator) -> Batch:
        ones, first = np.ones(self.shape, np.float32), self.examples[0]
        field = empty_field((first.channels.count, *self.shape), first.grid.cell, rng)
        if rng.random() < 0.5:
            kept = self._random_part(rng)
            field = padded(field, kept.covers(steps), first.grid.cell, rng.random() < 0.8)
        inputs = network_inputs(field, first.channels, first.sign, self.inputs)
        return Batch(inputs, ones, 0 * ones, ones, self.unmarked)

    def _targets(self, centres: np.ndarray, sigmas: np.ndarray, grid: Grid) -> np.ndarray:
        if self.config.target_disk:
            sizes = self.config.target_disk * min(grid.voxel_size), self.config.sigma(grid)
            return draw_disks(self.shape, centres, *sizes, grid.spacing)
        return draw_gaussians(self.shape, centres, sigmas, grid.spacing)

    def _cut_cells(self, outside: np.ndarray, kept: Box, grid: Grid, scale: float) -> np.ndarray:
        """A mask. A cell that the patch's edge cuts may or may not be labelled at a real edge."""
        cut = outside[kept.grown(np.ceil(np.array(grid.cell) / 2)).contains(outside)]
        sigmas = np.full(len(cut), 0.3 * grid.diameter / scale)
        return draw_gaussians(self.shape, cut, sigmas, grid.spacing) >= 0.3

    def _markers(
        self,
        example: Example,
        cells: np.ndarray,
        centres: np.ndarray,
        image: np.ndarray,
        rng: np.random.Generator,
    ) -> np.ndarray:
        """Those of a `Batch`, for these rows of the example. Some become doubles in the `image`."""
        if example.markers is None:
            return self.unmarked
        has, sigmas, markers = example.markers[cells], example.sigmas[cells], self.unmarked.copy()
        if len(self.doubles):
            has = with_doubles(image, centres, has, example, self.doubles, rng)
        coarse = (centres + 0.5) / self.stride - 0.5
        spacing = tuple(np.multiply(example.grid.spacing, self.stride))
        for marker, side in np.ndindex(markers.shape[-2:]):
            own = (has[:, marker] != side) & has.any(axis=1)
            drawn = draw_gaussians(markers.shape[:-2], coarse[own], sigmas[own], spacing)
            markers[..., marker, side] = MARKER_WEIGHT * drawn
        return markers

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
        cuts[cuts.argmin(axis=0), range(ndim)] = 0  # a small island would be a cell called empty
        return Box.of(cuts[0], shape - cuts[1])


def _points_in(
    example: Example, shape: Shape, origin: np.ndarray, matrix: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The rows of the points in and around a patch, and where they lie in it."""
    grid, half = example.grid, np.divide(shape, 2)
    reach = np.linalg.norm(np.abs(matrix) @ (half + grid.cell) * grid.voxel_size)
    near = example.tree.query_ball_point((origin + matrix @ half) * grid.voxel_size, reach)
    return np.array(near, int), (example.points[near] - origin) @ np.linalg.inv(matrix).T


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
