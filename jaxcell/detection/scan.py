"""One volume on its way through the compiled steps, block by block."""

import math
from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple

import jax
import numpy as np

from jaxcell.blockwise import Block, Layout
from jaxcell.config import DetectorConfig
from jaxcell.detection.model import Model
from jaxcell.detection.sample import read_bins
from jaxcell.detection.steps import Maps, draw_maps, list_peaks
from jaxcell.geometry import Grid, Shape, round_up
from jaxcell.intensity import Levels
from jaxcell.io import Volume
from jaxcell.peaks import gaussian_sigmas, gaussian_taps, prune_overlaps
from jaxcell.peaks.profiles import ray_reach
from jaxcell.peaks.scale_space import gaussian_reach

BLOCK_BYTES = 640 << 20
# A 2D block goes through each layer whole, so it is kept small enough for the cache.
MAX_2D_STEPS = 640**2
# Working memory for each step of the grid: the DoG's buffers.
DETECTOR_BYTES = 32


class Candidates(NamedTuple):
    """Peaks before pruning. Positions are in steps of the grid and radii in µm."""

    positions: np.ndarray
    score: np.ndarray
    radius: np.ndarray
    intensity: np.ndarray
    enclosed: np.ndarray

    @classmethod
    def joined(cls, parts: Iterable["Candidates"]) -> "Candidates":
        return cls(*map(np.concatenate, zip(*parts, strict=True)))

    def select(self, rows: np.ndarray) -> "Candidates":
        return Candidates(*(column[rows] for column in self))

    def pruned(self, grid: Grid, overlap: float) -> "Candidates":
        positions = self.positions * grid.spacing
        return self.select(prune_overlaps(positions, self.radius, self.score, overlap))


class Scan:
    """`widest` is the detector that sizes the halo: `peaks` takes any that is no wider.

    `max_steps` limits a block, and never changes the answer.
    """

    def __init__(
        self,
        volume: Volume,
        grid: Grid,
        levels: Levels,
        dark: bool,
        model: Model | None,
        widest: DetectorConfig,
        max_steps: int | None = None,
    ) -> None:
        self.volume, self.grid, self.levels = volume, grid, levels
        self.sign = -1.0 if dark else 1.0
        self.network = model.card.network if model else None
        self.variables = jax.device_put(model.variables) if model else None
        self.unit = levels.unit(model.card.normalisation) if model else 1.0
        self.scales = widest.scales
        self.reach = gaussian_reach(gaussian_sigmas(widest.radii, grid.spacing))
        self.layout = self._plan(max_steps or self._affordable_steps())
        cells = math.prod(np.divide(self.layout.window, np.maximum(grid.cell, 2)))
        self.capacity = _room_for(cells / 3)

    def _affordable_steps(self) -> int:
        voxel_bytes = 2 * self.volume.dtype.itemsize * math.prod(self.grid.binning)
        network_bytes = self.network.working_bytes if self.network else 0
        steps = int(BLOCK_BYTES / (voxel_bytes + DETECTOR_BYTES + network_bytes))
        return min(steps, MAX_2D_STEPS) if self.grid.ndim == 2 else steps

    def _plan(self, max_steps: int) -> Layout:
        # One step for the maximum filter, and one for the margin that `peaks` adds.
        halo = np.add(self.reach, 2) + (self.network.reach if self.network else 0)
        halo = np.maximum(halo, np.add(ray_reach(self.grid.diameter / 2, self.grid.spacing), 1))
        multiple = self.network.multiple if self.network else (1,) * self.grid.ndim
        shape = self.grid.covering(self.volume.shape)
        layout = Layout.plan(shape, tuple(halo), multiple, max_steps)
        if len(layout) > 1:
            return layout
        return replace(layout, window=round_up(_common_size(layout.window), multiple))

    def read(self, block: Block) -> np.ndarray:
        return read_bins(self.volume, self.grid, block.read)

    def _extent(self, block: Block) -> np.ndarray:
        return np.array(block.read.clipped(self.layout.shape).shape, np.int32)

    def draw(self, block: Block, voxels: np.ndarray) -> Maps:
        image, centres = draw_maps(
            voxels,
            self._extent(block),
            self.sign,
            self.levels.background,
            self.unit,
            self.variables,
            grid=self.grid,
            network=self.network,
        )
        return Maps(image, image if centres is None else centres)

    def peaks(self, block: Block, maps: Maps, detector: DetectorConfig) -> tuple[Candidates, float]:
        """The block's peaks and its top score.

        Peaks one step beyond the write box are listed too. If two blocks round a tie across their
        seam differently, each then has a copy, which pruning merges, where neither would have one.
        """
        box = block.write.grown(1).clipped(self.layout.shape).shifted(np.negative(block.read.start))
        radii = np.pad(detector.radii, (0, self.scales - detector.scales), "edge")
        taps = gaussian_taps(gaussian_sigmas(radii, self.grid.spacing), self.reach)
        gain = detector.gain(self.grid.ndim)
        while True:
            maxima, profiles, top = jax.device_get(
                list_peaks(
                    maps,
                    self._extent(block),
                    np.array([box.start, box.stop], np.int32),
                    taps,
                    detector.scales,
                    float(detector.threshold * gain),
                    grid=self.grid,
                    capacity=self.capacity,
                )
            )
            if maxima.found <= len(maxima.values):
                break
            self.capacity = max(self.capacity, _room_for(1.5 * maxima.found))
        found = Candidates(
            np.add(maxima.voxels, block.read.start) + maxima.offsets,
            maxima.values / gain,
            profiles.radius,
            self.sign * (profiles.intensity + self.levels.background),
            profiles.enclosed,
        )
        return found.select(np.arange(maxima.found)), float(top) / gain


def _room_for(peaks: float) -> int:
    return 1 << max(8, math.ceil(math.log2(peaks)))


def _common_size(shape: Shape) -> Shape:
    """Round up by at most a quarter, so that small images of like shapes share a compilation."""
    return round_up(shape, [max(1, 1 << max(0, n.bit_length() - 3)) for n in shape])
