"""What is done to one block. It answers for the whole of each cell whose centre it owns."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from jax import Array

from jaxcell._core import Box, InputError, Shape
from jaxcell.blockwise import Block, Layout, Result
from jaxcell.detection.kernels import compiled_maps
from jaxcell.io import Volume
from jaxcell.models import Detector, Levels
from jaxcell.models.contrast import Pooling
from jaxcell.models.inputs import read_around
from jaxcell.segmentation.descriptors import describe
from jaxcell.segmentation.growth import MAX_CELLS, flood, grow, local_contrast
from jaxcell.segmentation.voxels import enlarged, in_one_piece, runs_of


class Seeds(NamedTuple):
    """Cells with their `rows` in the table, their `voxels` in the image and `bins` in the grid."""

    rows: np.ndarray
    voxels: np.ndarray
    bins: np.ndarray
    radii: np.ndarray

    def select(self, which: np.ndarray) -> "Seeds":
        return Seeds(*(column[which] for column in self))


class Pixels(NamedTuple):
    """The voxels `around` a block's read box, and those of the `box` that its cells reach."""

    seeds: Seeds
    around: np.ndarray
    box: Box
    grey: np.ndarray
    colours: np.ndarray | None


@dataclass
class BlockOutliner:
    """The `BlockTask` that gives two results: runs of voxels, and table rows with descriptors.

    `colours` is the image in colour, if it has any. `reach` is how many bins an outline gets from
    its centre.
    """

    detector: Detector
    colours: Volume | None
    levels: Levels
    layout: Layout
    reach: Shape
    seeds_in: Callable[[Box], Seeds]
    growth: str
    keeps_runs: bool

    def read(self, block: Block) -> Pixels | None:
        frame, seeds = self.detector.frame, self.seeds_in(block.read)
        if not block.write.contains(seeds.bins).any():
            return None
        if len(seeds.rows) > MAX_CELLS:
            raise InputError(
                f"{len(seeds.rows)} cells lie in one block, and {MAX_CELLS} is the limit. Check "
                "`diameter` and `threshold`, or give less `memory`."
            )
        box = frame.voxels_under(block.write.grown(self.reach).clipped(frame.bins))
        colours = self.colours.read(box) if self.colours else None
        if self.colours and colours is not None and not frame.volume.channels.signal:
            grey = self.colours.to_grey(colours)
        else:
            grey = frame.volume.grey.read(box)
        return Pixels(seeds, read_around(frame.view, frame.grid, block.read), box, grey, colours)

    def compute(self, block: Block, pixels: Pixels | None) -> tuple[Result, Result]:
        if pixels is None:
            return Result(block.write), Result(block.write)
        (seeds, _, box, grey, colours), frame = pixels, self.detector.frame
        is_own = block.write.contains(seeds.bins)
        # The block's own cells count from 1, and all others are -1.
        numbers = np.r_[0, np.where(is_own, np.cumsum(is_own), -1)].astype(np.int32)
        labels, own = numbers[self._grown(block, pixels)], seeds.select(is_own)
        spans = zip(frame.order, frame.voxels_per_bin, block.read.start, strict=True)
        places = [(np.r_[box.slices[axis]] + 0.5) / n - 0.5 - first for axis, n, first in spans]
        labels = np.ascontiguousarray(enlarged(labels, places).transpose(*np.argsort(frame.order)))
        near = box.contains(seeds.voxels)
        labels = in_one_piece(labels, seeds.voxels[near] - box.start, numbers[1:][near])

        size, corner = frame.volume.known_voxel_size, np.add(box.start, frame.volume.origin)
        columns = describe(labels, len(own.rows), size, grey, colours, corner)
        described = Result(block.write, np.column_stack([own.rows, *columns.values()]))
        if not self.keeps_runs:
            return Result(block.write), described
        runs = runs_of(labels)
        runs[:, :-2] += box.start
        runs[:, -1] = own.rows[runs[:, -1] - 1] + 1
        return Result(block.write, runs), described

    def _grown(self, block: Block, pixels: Pixels) -> np.ndarray:
        """The bins of the read box, labelled by their seed from 1."""
        grid, inside = self.detector.grid, Box.whole(block.read.clipped(self.layout.shape).shape)
        extent, bins = np.array(inside.shape, np.int32), pixels.seeds.bins - block.read.start
        cellness = self._cellness(block, pixels.around, extent)
        if self.growth == "watershed":
            return flood(np.asarray(cellness)[inside.slices], bins, grid)
        # A list of fixed length, so that blocks share a compilation.
        room = max(np.prod(block.read.shape) / np.prod(np.maximum(grid.cell, 2)), len(bins))
        spare = min(1 << int(room).bit_length(), MAX_CELLS) - len(bins)
        bins = np.pad(bins, [(0, spare), (0, 0)], constant_values=2 * max(block.read.shape))
        labels = grow(cellness, extent, bins, np.pad(pixels.seeds.radii, (0, spare)), grid)
        return np.asarray(labels)[inside.slices]

    def _cellness(self, block: Block, voxels: np.ndarray, extent: np.ndarray) -> Array:
        """Above a half inside cells: the mask network's map, or else the image's local contrast."""
        detector, model = self.detector, self.detector.model
        config = detector.map_config(block.read.shape, model.card.mask if model else None)
        phase, scaling = Pooling.of(detector.grid).phase(block.read), detector.scaling(self.levels)
        variables = model.mask_variables if model else None
        maps = compiled_maps()(voxels, phase, extent, scaling, variables, config=config)
        if config.network:
            return maps.centres
        return local_contrast(maps.image, extent, detector.grid, detector.dark)
