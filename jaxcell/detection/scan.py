"""One volume on its way through the compiled steps, block by block."""

import math
from collections.abc import Iterable
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxcell.blockwise import Block, Layout
from jaxcell.config import DetectorConfig
from jaxcell.contrast import Pooling
from jaxcell.detection.model import Model
from jaxcell.detection.sight import Scaling, Sight, read_around
from jaxcell.detection.steps import Maps, draw_maps, list_peaks, measures_at
from jaxcell.geometry import Box, Grid
from jaxcell.intensity import Levels
from jaxcell.io import Volume
from jaxcell.morphology.centres import component_centres
from jaxcell.peaks import gaussian_sigmas, gaussian_taps, prune_overlaps
from jaxcell.peaks.scale_space import gaussian_reach


class Candidates(NamedTuple):
    """Peaks before pruning. Positions are in steps of the grid and radii in µm."""

    positions: np.ndarray
    score: np.ndarray
    radius: np.ndarray
    intensity: np.ndarray
    contrast: np.ndarray
    enclosed: np.ndarray
    bar: np.ndarray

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
        min_max: bool = False,
    ) -> None:
        self.volume, self.grid, self.layout = volume, grid, layout
        card = model.card if model else None
        self.scaling, self.network = Scaling.of(levels, dark, card), card and card.network
        self.sights = [Sight.of(layout.window, grid, volume, card, mask) for mask in (False, True)]
        self.min_max, self.by_components = min_max, bool(model and model.card.components)
        self.masking = model.card.mask_network if model and self.by_components else None
        self.variables = (
            model and model.variables,
            model.mask_variables if model and self.masking else None,
        )
        self.placed: dict[Any, Any] = {}
        self.scales = widest.scales
        self.reach = gaussian_reach(gaussian_sigmas(widest.radii, grid.spacing))
        cells = math.prod(np.divide(layout.window, np.maximum(grid.cell, 2)))
        self.capacity = _room_for(cells / 3)

    def read(self, block: Block) -> np.ndarray:
        return read_around(self.volume, self.grid, block.read)

    def _extent(self, block: Block) -> np.ndarray:
        return np.array(block.read.clipped(self.layout.shape).shape, np.int32)

    def draw(self, block: Block, voxels: np.ndarray, device: Any = None) -> Maps:
        if device not in self.placed:
            self.placed[device] = jax.device_put(self.variables, device)
        place = Pooling.of(self.grid).phase(block.read), self._extent(block)
        run = partial(draw_maps, jax.device_put(voxels, device), *place, self.scaling)
        maps = run(self.placed[device][0], sight=self.sights[0])
        if self.masking:
            maps = maps._replace(mask=run(self.placed[device][1], sight=self.sights[1]).centres)
        return maps

    def peaks(self, block: Block, maps: Maps, detector: DetectorConfig) -> tuple[Candidates, float]:
        """The block's peaks and its top score.

        Peaks one step beyond the write box are listed too. If two blocks round a tie across their
        seam differently, each then has a copy, which pruning merges, where neither would have one.
        """
        box = block.write.grown(1).clipped(self.layout.shape).within(block.read)
        find = self._components if self.by_components else self._maxima
        positions, score, profiles, top = find(maps, self._extent(block), box, detector)
        radius, intensity, *others = (column[: len(score)] for column in profiles)
        intensity = self.scaling.sign * intensity + self.scaling.black
        found = Candidates(positions + block.read.start, score, radius, intensity, *others)
        # Nothing is found where the image is constant, so that constant blocks can be skipped.
        return found.select(np.flatnonzero(radius)), top

    def compile_peaks(self, detector: DetectorConfig) -> None:
        """Ahead of its turn, so that it can go on beside the network's compiling."""
        if not self.by_components:
            device = jax.device_put(np.zeros(()), jax.local_devices()[0]).sharding
            like: Any = partial(jax.ShapeDtypeStruct, sharding=device)
            window = self.layout.window
            pools = *window[:-2], *Pooling.of(self.grid).pools(window), 3
            image = like(window, np.float32)
            maps = Maps(image, image, like(pools, np.float32), like((2,), np.int32))
            maps = maps if self.network else maps._replace(scale=image)
            block = self.layout[0]
            arguments, settings = self._listing(maps, self._extent(block), block.read, detector)
            list_peaks.lower(*arguments, **settings).compile()

    def _gain(self, detector: DetectorConfig) -> float:
        return 1.0 if self.min_max else detector.gain(self.grid.ndim)

    def _listing(
        self, maps: Maps, extent: np.ndarray, box: Box, detector: DetectorConfig
    ) -> tuple[tuple[Any, ...], dict[str, Any]]:
        radii = np.pad(detector.radii, (0, self.scales - detector.scales), "edge")
        taps = gaussian_taps(gaussian_sigmas(radii, self.grid.spacing), self.reach)
        ends, least = (
            np.array([box.start, box.stop], np.int32),
            detector.threshold * self._gain(detector),
        )
        settings = {"grid": self.grid, "capacity": self.capacity, "min_max": self.min_max}
        return (maps, extent, ends, taps, detector.scales, float(least)), settings

    def _maxima(
        self, maps: Maps, extent: np.ndarray, box: Box, detector: DetectorConfig
    ) -> tuple[np.ndarray, np.ndarray, Any, float]:
        gain = self._gain(detector)
        while True:
            arguments, settings = self._listing(maps, extent, box, detector)
            maxima, profiles, top = jax.device_get(list_peaks(*arguments, **settings))
            if maxima.found <= len(maxima.values):
                break
            self.capacity = max(self.capacity, _room_for(1.5 * maxima.found))
        positions = (maxima.voxels.astype(float) + maxima.offsets)[: maxima.found]
        return positions, maxima.values[: maxima.found] / gain, profiles, float(top) / gain

    def _components(
        self, maps: Maps, extent: np.ndarray, box: Box, detector: DetectorConfig
    ) -> tuple[np.ndarray, np.ndarray, Any, float]:
        inside = Box.whole(tuple(extent)).slices
        centres = np.asarray(maps.centres)[inside]
        mask = None if maps.mask is None else np.asarray(maps.mask)[inside] > 0.5
        settings = detector.threshold, detector.min_radius, self.grid
        positions, tops = component_centres(centres, *settings, mask)
        positions, tops = positions[own := box.contains(positions)], tops[own]
        spare = _room_for(max(len(tops), self.capacity)) - len(tops)
        steps = np.pad(np.floor(positions + 0.5 + 1e-6).astype(np.int32), [(0, spare), (0, 0)])
        profiles = jax.device_get(measures_at(maps, steps, extent, self.grid))
        return positions, tops, profiles, float(centres[box.slices].max())


def _room_for(peaks: float) -> int:
    return 1 << max(8, math.ceil(math.log2(peaks)))
