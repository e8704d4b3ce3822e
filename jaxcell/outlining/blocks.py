"""What is done to one block. It answers for the whole of each cell whose centre it owns."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from jaxcell.blockwise import Block, Layout, Result
from jaxcell.channels import Channels
from jaxcell.contrast import Pooling
from jaxcell.detection import Model
from jaxcell.detection.frame import Frame, place
from jaxcell.detection.sight import Scaling, Sight, read_around
from jaxcell.detection.steps import draw_maps
from jaxcell.errors import InputError
from jaxcell.geometry import Box, Shape
from jaxcell.intensity import Levels
from jaxcell.io import Volume
from jaxcell.morphology.descriptors import describe
from jaxcell.morphology.growth import MAX_CELLS, flood, grow, local_contrast
from jaxcell.morphology.labels import enlarged, in_one_piece, runs_of


class Seeds(NamedTuple):
    """Cells with their `rows` in the table, their `voxels` in the image and `steps` in the grid."""

    rows: np.ndarray
    voxels: np.ndarray
    steps: np.ndarray
    radii: np.ndarray

    def select(self, which: np.ndarray) -> "Seeds":
        return Seeds(*(column[which] for column in self))


class Pixels(NamedTuple):
    """`bins` lie around a block's read box, and the others in the `box` that its cells reach."""

    seeds: Seeds
    bins: np.ndarray
    box: Box
    grey: np.ndarray
    colours: np.ndarray | None


@dataclass
class OutlineStep:
    """Gives two results: the runs of its cells' voxels, and rows of table row and descriptors.

    `image` is in colour if it has any, and the cells were found in its `channels`. `reach` is how
    many steps an outline gets from its centre. It can be pickled.
    """

    image: Volume
    channels: Channels
    model: Model | None
    diameter: float
    dark: bool
    levels: Levels
    layout: Layout
    reach: Shape
    seeds_in: Callable[[Box], Seeds]
    growth: str
    keeps_runs: bool

    def __post_init__(self) -> None:
        is_rgb, self.card = self.image.channels.colour, self.model.card if self.model else None
        self.searched = self.image.narrowed(self.channels) if is_rgb else self.image
        self.frame: Frame = place(self.searched, self.card, self.diameter)

    def __call__(self, index: int) -> tuple[Result, Result]:
        block = self.layout[index]
        return self.compute(block, self.read(block))

    def read(self, block: Block) -> Pixels | None:
        frame, seeds = self.frame, self.seeds_in(block.read)
        if not block.write.contains(seeds.steps).any():
            return None
        if len(seeds.rows) > MAX_CELLS:
            raise InputError(
                f"{len(seeds.rows)} cells lie in one block, and {MAX_CELLS} is the limit. Check "
                "--diameter and --threshold, or give less --memory."
            )
        box = frame.voxels_under(block.write.grown(self.reach).clipped(frame.steps))
        colours = self.image.read(box) if self.image.channels.colour else None
        if colours is None or self.channels.signal:
            grey = self.searched.grey.read(box)
        else:
            grey = self.image.to_grey(colours)
        return Pixels(seeds, read_around(frame.view, frame.grid, block.read), box, grey, colours)

    def compute(self, block: Block, pixels: Pixels | None) -> tuple[Result, Result]:
        if pixels is None:
            return Result(block.write), Result(block.write)
        (seeds, _, box, grey, colours), frame = pixels, self.frame
        is_own = block.write.contains(seeds.steps)
        # The block's own cells count from 1, and all others are -1.
        numbers = np.r_[0, np.where(is_own, np.cumsum(is_own), -1)].astype(np.int32)
        labels, own = numbers[self._grown(block, pixels)], seeds.select(is_own)
        spans = zip(frame.order, frame.voxels_per_step, block.read.start, strict=True)
        places = [(np.r_[box.slices[axis]] + 0.5) / n - 0.5 - first for axis, n, first in spans]
        labels = np.ascontiguousarray(enlarged(labels, places).transpose(np.argsort(frame.order)))
        near = box.contains(seeds.voxels)
        labels = in_one_piece(labels, seeds.voxels[near] - box.start, numbers[1:][near])

        size, corner = self.image.known_voxel_size, np.add(box.start, self.image.origin)
        columns = describe(labels, len(own.rows), size, grey, colours, corner)
        described = Result(block.write, np.column_stack([own.rows, *columns.values()]))
        if not self.keeps_runs:
            return Result(block.write), described
        runs = runs_of(labels)
        runs[:, :-2] += box.start
        runs[:, -1] = own.rows[runs[:, -1] - 1] + 1
        return Result(block.write, runs), described

    def _grown(self, block: Block, pixels: Pixels) -> np.ndarray:
        """The steps of the read box, labelled by their seed from 1."""
        grid, inside = self.frame.grid, Box.whole(block.read.clipped(self.layout.shape).shape)
        extent, steps = np.array(inside.shape, np.int32), pixels.seeds.steps - block.read.start
        cellness = self._cellness(block, pixels.bins, extent)
        if self.growth == "watershed":
            return flood(np.asarray(cellness)[inside.slices], steps, grid)
        # A list of fixed length, so that blocks share a compilation.
        room = max(np.prod(block.read.shape) / np.prod(np.maximum(grid.cell, 2)), len(steps))
        spare = min(1 << int(room).bit_length(), MAX_CELLS) - len(steps)
        steps = np.pad(steps, [(0, spare), (0, 0)], constant_values=2 * max(block.read.shape))
        labels = grow(cellness, extent, steps, np.pad(pixels.seeds.radii, (0, spare)), grid)
        return np.asarray(labels)[inside.slices]

    def _cellness(self, block: Block, bins: np.ndarray, extent: np.ndarray) -> Any:
        """Above a half inside cells: the mask network's map, or else the image's local contrast."""
        grid, scaling = self.frame.grid, Scaling.of(self.levels, self.dark, self.card)
        sight = Sight.of(block.read.shape, grid, self.searched, self.card, mask=True)
        phase, variables = (
            Pooling.of(grid).phase(block.read),
            self.model and self.model.mask_variables,
        )
        maps = draw_maps(bins, phase, extent, scaling, variables, sight=sight)
        return (
            maps.centres if sight.network else local_contrast(maps.image, extent, grid, self.dark)
        )
