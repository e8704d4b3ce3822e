"""One volume on its way through the compiled steps, block by block."""

import math
from collections.abc import Iterable
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxcell.blockwise import Block, Layout
from jaxcell.config import DetectorConfig
from jaxcell.detection.model import Model
from jaxcell.detection.sample import read_bins
from jaxcell.detection.steps import Maps, draw_maps, list_peaks
from jaxcell.geometry import Grid
from jaxcell.intensity import Levels
from jaxcell.io import Volume
from jaxcell.peaks import gaussian_sigmas, gaussian_taps, prune_overlaps
from jaxcell.peaks.scale_space import gaussian_reach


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
    """`widest` is the detector that sized the layout's halo: `peaks` takes any that is no wider."""

    def __init__(
        self,
        volume: Volume,
        grid: Grid,
        levels: Levels,
        dark: bool,
        model: Model | None,
        widest: DetectorConfig,
        layout: Layout,
    ) -> None:
        self.volume, self.grid, self.levels, self.layout = volume, grid, levels, layout
        self.sign = -1.0 if dark else 1.0
        self.network = model.card.network if model else None
        self.variables = model.variables if model else None
        self.placed: dict[Any, Any] = {}
        self.unit = levels.unit(model.card.normalisation) if model else 1.0
        self.scales = widest.scales
        self.reach = gaussian_reach(gaussian_sigmas(widest.radii, grid.spacing))
        cells = math.prod(np.divide(layout.window, np.maximum(grid.cell, 2)))
        self.capacity = _room_for(cells / 3)

    def read(self, block: Block) -> np.ndarray:
        return read_bins(self.volume, self.grid, block.read)

    def _extent(self, block: Block) -> np.ndarray:
        return np.array(block.read.clipped(self.layout.shape).shape, np.int32)

    def draw(self, block: Block, voxels: np.ndarray, device: Any = None) -> Maps:
        if device not in self.placed:
            self.placed[device] = jax.device_put(self.variables, device)
        image, centres = draw_maps(
            jax.device_put(voxels, device),
            self._extent(block),
            self.sign,
            self.levels.background,
            self.unit,
            self.placed[device],
            grid=self.grid,
            network=self.network,
        )
        return Maps(image, image if centres is None else centres)

    def peaks(self, block: Block, maps: Maps, detector: DetectorConfig) -> tuple[Candidates, float]:
        """The block's peaks and its top score.

        Peaks one step beyond the write box are listed too. If two blocks round a tie across their
        seam differently, each then has a copy, which pruning merges, where neither would have one.
        """
        box = block.write.grown(1).clipped(self.layout.shape).within(block.read)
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
        # Nothing is found where the image is constant, so that constant blocks can be skipped.
        return found.select(np.flatnonzero(found.radius[: maxima.found])), float(top) / gain


def _room_for(peaks: float) -> int:
    return 1 << max(8, math.ceil(math.log2(peaks)))
