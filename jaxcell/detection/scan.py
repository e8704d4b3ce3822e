"""One volume on its way through a detector, block by block."""

import math
import zlib
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache, partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxcell._core import Box, Lengths
from jaxcell._core.compiling import on_cpu
from jaxcell.blockwise import Block, Layout, Mask, Result
from jaxcell.blockwise.record import checksum_of
from jaxcell.detection.kernels import (
    Spares,
    compiled_list,
    compiled_maps,
    compiled_marks,
    compiled_measures,
    shape_of,
)
from jaxcell.detection.measuring import Measuring
from jaxcell.detection.padding import flat_points
from jaxcell.models import Detector, DetectorConfig, Levels, Model
from jaxcell.models.contrast import Pooling
from jaxcell.models.detector import Candidates
from jaxcell.models.inputs import Scaling, read_around
from jaxcell.models.maps import Maps, Marks, Measures, list_peaks
from jaxcell.models.sample import is_constant
from jaxcell.peaks import gaussian_sigmas
from jaxcell.peaks.components import component_centres
from jaxcell.peaks.scale_space import Taps, each_gaussian, gaussian_reach


@jax.jit
def _as_bytes(probability: Array) -> Array:
    return jnp.rint(255 * probability).astype(jnp.uint8)


@partial(jax.jit, static_argnames="count")
def _first_rows(columns: Any, count: int) -> Any:
    return jax.tree.map(lambda column: column[:count], columns)


class Outcome(NamedTuple):
    """A block's flat points, the checksum of what was read, and its candidates."""

    flat: Result | None
    read: Result | None
    found: Result


class Scan:
    """The `BlockTask` of a detection. What passes from maps to peaks stays on the device.

    A result's rows are the position in voxels, score, radius, intensity, whether it is in the
    `mask`, contrast, the chance of each marker, and the columns of `measuring`.
    """

    def __init__(
        self,
        detector: Detector,
        levels: Levels,
        layout: Layout,
        mask: Mask | None = None,
        keeps_map: bool = False,
        measuring: Measuring | None = None,
        keeps_checksums: bool = False,
    ) -> None:
        self.measuring, self.keeps_checksums = measuring or Measuring({}, 0), keeps_checksums
        self.detector, self.layout, self.mask, self.keeps_map = detector, layout, mask, keeps_map
        self.grid, self.scaling, model = detector.grid, detector.scaling(levels), detector.model
        self.configs = [detector.centres_config(layout.window)]
        if model and model.card.components and model.card.mask and model.mask_variables:
            self.configs.append(detector.map_config(layout.window, model.card.mask))
        self.turn, self.spares = 0, Spares(layout.window)
        cells = math.prod(np.divide(layout.window, np.maximum(self.grid.cell, 2)))
        self.capacity = _room_for(cells / 3)

    def read(self, block: Block) -> np.ndarray:
        return read_around(self.detector.frame.view, self.grid, block.read)

    def compute(self, block: Block, voxels: np.ndarray) -> Outcome:
        flat = flat_points(self.detector.frame, block, voxels)
        read = Result(block.read, top=checksum_of(voxels)) if self.keeps_checksums else None
        with self.spares.for_one_block():
            return Outcome(flat, read, self._candidates(block, voxels))

    def _candidates(self, block: Block, voxels: np.ndarray) -> Result:
        if is_constant(voxels):
            return Result(block.write, top=0)
        devices = jax.local_devices()
        self.turn = turn = self.turn + 1
        maps = self.draw(block, voxels, devices[(turn - 1) % len(devices)])
        if maps.is_busy is not None and not maps.is_busy:
            return Result(block.write, top=0)
        found, top = self.peaks(block, maps, self.detector.config)
        positions = self.detector.frame.from_view(self.grid.to_voxels(found.positions))
        inside = self.mask.contains(positions) if self.mask else np.ones(len(positions))
        measures = found.score, found.radius, found.intensity, inside, found.contrast
        more = found.markers, self.measuring.at(positions, self.scaling)
        rows, raster = np.column_stack([positions, *measures, *more]), b""
        if self.keeps_map:
            own = np.asarray(_as_bytes(maps.centres))[block.write.within(block.read).slices]
            raster = zlib.compress(own.tobytes(), 1)
        return Result(block.write, rows[np.argsort(rows[:, 0])], top, raster)

    def _extent(self, block: Block) -> np.ndarray:
        return np.array(block.read.clipped(self.layout.shape).shape, np.int32)

    def _surroundings(self, block: Block) -> tuple[np.ndarray, np.ndarray, Scaling]:
        return Pooling.of(self.grid).phase(block.read), self._extent(block), self.scaling

    def _wanted(self, block: Block) -> np.ndarray:
        """Where the map counts: the rest of the halo is the network's own."""
        reach = self.configs[0].network.reach if self.configs[0].network else 0
        box = block.write.grown(np.subtract(self.layout.halo, reach)) & block.read
        box = box.within(block.read)
        return np.array([box.start, box.stop], np.int32)

    def draw(self, block: Block, voxels: np.ndarray, device: object = None) -> Maps:
        run = partial(compiled_maps(), jax.device_put(voxels, device), *self._surroundings(block))
        networks = zip(_placed(self.detector.model, device), self.configs, strict=False)
        wanted = self._wanted(block)
        maps, *masks = (
            run(variables, wanted, config=config, spares=self.spares)
            for variables, config in networks
        )
        return maps._replace(mask=masks[0].centres) if masks else maps

    def compile(self) -> None:
        """Ahead of the first block, and all parts side by side."""
        with self.spares.for_one_block():
            self._compile()

    def _compile(self) -> None:
        block, model = self.layout[0], self.detector.model
        shape = Pooling.of(self.grid).around(block.read).scaled(self.grid.binning).shape
        voxels = shape_of(np.empty(shape, self.detector.frame.view.dtype))
        given = *self._surroundings(block), shape_of(model and model.variables), self._wanted(block)
        drawing = compiled_maps().lower(voxels, *given, config=self.configs[0], spares=self.spares)
        with ThreadPoolExecutor(2) as others:
            others.submit(drawing.compile)
            if self.detector.centres == "components":
                return
            maps, extent = shape_of(drawing.out_info), self._extent(block)
            marking = self._marks(compiled_marks().lower, maps, block, self.detector.config)
            others.submit(marking.compile)
            if not on_cpu():
                marks = shape_of(marking.out_info)
                compiled_list.lower(maps, marks, extent, self.grid, self.capacity).compile()

    def _box(self, block: Block) -> Box:
        """Peaks one bin beyond the write box are listed too.

        If two blocks round a tie across their seam differently, each then has a copy, which
        pruning merges, where neither would have one.
        """
        return block.write.grown(1).clipped(self.layout.shape).within(block.read)

    def peaks(self, block: Block, maps: Maps, config: DetectorConfig) -> tuple[Candidates, float]:
        """The block's peaks and its top score, by a `config` no wider than the detector's."""
        if self.detector.centres == "components":
            positions, score, measures, top = self._components(block, maps, config)
        else:
            marks = self._marks(compiled_marks(), maps, block, config)
            positions, score, measures, top = self._maxima(block, maps, marks, config)
        own = Measures(*(column[: len(score)] for column in measures))
        found, kept = self.detector.candidates(
            positions + block.read.start, score, own, self.scaling
        )
        return found.select(np.flatnonzero(kept)), top

    def _marks(self, function: Callable, maps: Maps, block: Block, config: DetectorConfig) -> Any:
        box, least = self._box(block), float(config.threshold * self.detector.gain(config))
        return function(
            *(maps, self._extent(block), np.array([box.start, box.stop], np.int32)),
            *(_gaussians(config, self.detector.config, self.grid.spacing), config.scales, least),
            grid=self.grid,
            centres=self.detector.centres,
            spares=self.spares,
        )

    def _maxima(self, block: Block, maps: Maps, marks: Marks, config: DetectorConfig) -> tuple:
        extent = self._extent(block)
        listing: Callable = compiled_list
        if on_cpu():  # NumPy shares its memory, and has nothing to compile
            (maps, marks), listing = jax.tree.map(np.asarray, (maps, marks)), list_peaks
        while True:
            maxima, measures = listing(maps, marks, extent, self.grid, self.capacity)
            if (found := int(maxima.found)) <= len(maxima.values):
                break
            self.capacity = max(self.capacity, _room_for(1.5 * found))
        columns = maxima.voxels, maxima.offsets, maxima.values, measures
        if not on_cpu():  # most of the list is empty, and not worth copying
            columns = _first_rows(columns, _room_for(max(found, len(maxima.values) // 32)))
        voxels, offsets, values, measures = jax.device_get(columns)
        positions, gain = voxels[:found].astype(float) + offsets[:found], self.detector.gain(config)
        top = float(np.asarray(marks.tops).max())
        return positions, values[:found] / gain, measures, top / gain

    def _components(self, block: Block, maps: Maps, config: DetectorConfig) -> tuple:
        extent, box = self._extent(block), self._box(block)
        inside = Box.whole(tuple(extent)).slices
        centres = np.asarray(maps.centres)[inside]
        mask = None if maps.mask is None else np.asarray(maps.mask)[inside] > 0.5
        settings = config.threshold, config.min_radius, self.grid
        positions, tops = component_centres(centres, *settings, mask)
        positions, tops = positions[own := box.contains(positions)], tops[own]
        spare = _room_for(max(len(tops), self.capacity)) - len(tops)
        bins = np.pad(np.floor(positions + 0.5 + 1e-6).astype(np.int32), [(0, spare), (0, 0)])
        measures = jax.device_get(compiled_measures(maps, bins, extent, self.grid))
        return positions, tops, measures, float(centres[box.slices].max())


@lru_cache(maxsize=8)
def _gaussians(config: DetectorConfig, widest: DetectorConfig, spacing: Lengths) -> list[Taps]:
    """Those of any other config have the shape of the `widest`, and so share a compilation."""
    reach = None if config == widest else gaussian_reach(gaussian_sigmas(widest.radii, spacing))
    radii = np.pad(config.radii, (0, widest.scales - config.scales), "edge")
    return each_gaussian(gaussian_sigmas(radii, spacing), reach)


@lru_cache(maxsize=16)
def _placed(model: Model | None, device: Any) -> tuple:
    """The variables of its network and of its mask network."""
    return jax.device_put((model.variables, model.mask_variables) if model else (None,), device)


def _room_for(peaks: float) -> int:
    return 1 << max(8, math.ceil(math.log2(peaks)))
