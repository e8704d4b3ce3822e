"""The search of one volume, or of a shard's share of it."""

import math
from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from threading import Thread
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxcell.blockwise import Budget, Mask, Result, Results, RunRecord, Shard, run_blocks
from jaxcell.config import DetectorConfig
from jaxcell.detection.blobs import blob_scales
from jaxcell.detection.blocks import BlockStep
from jaxcell.detection.frame import Frame, place
from jaxcell.detection.merge import merged_rows, pruning_margin, spooled
from jaxcell.detection.model import Model, suited
from jaxcell.detection.plan import Machine, Needs, Plan, chunks_in_steps, halo_of, plan_search
from jaxcell.detection.scan import Scan
from jaxcell.geometry import Box
from jaxcell.intensity import Levels
from jaxcell.io import Volume
from jaxcell.io.cache import cached
from jaxcell.io.views import transposed
from jaxcell.points import Cells, row_type
from jaxcell.progress import BlockProgress, log

if TYPE_CHECKING:
    from jaxcell.blockwise.cluster import Cluster

# The most voxels by which a run knows its input.
PROBE = (64, 512, 512)


@dataclass(eq=False)
class Search:
    """Making one reads no voxels. Options that are None come from the model.

    `part` tells this volume from others in the same run. `max_steps` limits a block.
    """

    volume: Volume
    model: Model | None
    machine: Machine
    diameter: float | None = None
    threshold: float | None = None
    mask: Mask | None = None
    shard: Shard | None = None
    part: int = 0
    max_steps: float = math.inf
    min_max: bool = False

    def __post_init__(self) -> None:
        self.take_model(dark=False)
        grid = self.frame.grid
        self.needs = Needs.of(self.card, grid, self.min_max)
        # A cell inside the mask can be pruned by one outside, which has to be found too.
        self.margin = pruning_margin(grid, self.detector, self.volume)
        bounds = self.mask.bounds.grown(self.margin) if self.mask else Box.whole(self.volume.shape)
        self.region = self.frame.steps_over(bounds)
        self.own = self.share(self.shard) if self.shard else self.region

    def take_model(self, dark: bool) -> None:
        """The bundled models for dark and for bright cells share their grid, and so a plan."""
        size, self.dark = self.volume.known_voxel_size, dark
        self.model = self.model and suited(self.model, size, self.diameter, dark, self.volume.shape)
        self.card = self.model.card if self.model else None
        self.frame = place(self.volume, self.card, self.diameter)
        grid = self.frame.grid
        own = self.card.on(grid).finder if self.card else blob_scales(grid, self.min_max)
        self.detector: DetectorConfig = replace(own, threshold=self.threshold or own.threshold)

    def share(self, shard: Shard) -> Box:
        halo = halo_of(self.frame.grid, self.needs, self.detector)
        chunks = chunks_in_steps(self.volume, self.frame) or 0
        return shard.share(self.region, tuple(2 * np.array(halo) + chunks))

    def _is_wanted(self, steps: Box) -> bool:
        return not self.mask or self.mask.touches(self.frame.voxels_under(steps).grown(self.margin))

    @cached_property
    def plan(self) -> Plan:
        """For the steps that are this process's `own`."""
        is_wanted = self._is_wanted if self.mask else None
        return plan_search(
            self.volume,
            self.frame,
            self.needs,
            self.detector,
            replace(self.machine, held=self.mask.edges.nbytes if self.mask else 0),
            self.own if self.own.size else self.region,
            is_wanted,
            self.max_steps,
        )

    @cached_property
    def source(self) -> Volume:
        return cached(self.volume, self.plan.caching)

    @cached_property
    def reader(self) -> Frame:
        """The frame, reading through the cache."""
        return place(self.source, self.card, self.diameter)

    def release(self) -> None:
        """Free the cache and the sample."""
        for name in "source", "reader":
            vars(self).pop(name, None)

    def blocks_left(self, done: Results) -> tuple[np.ndarray, np.ndarray]:
        """The indices of those to search, and of those that the mask leaves out."""
        layout = self.plan.layout
        left = done.unfinished(layout) if self.own.size else np.arange(0)
        if not self.mask:
            return left, left[:0]
        wanted: np.ndarray = np.array([self._is_wanted(layout[i].write) for i in left], np.bool_)
        return left[wanted], left[~wanted]

    def step(self, dark: bool, levels: Levels, keeps_map: bool = False) -> BlockStep:
        frame, detector = replace(self.reader), self.detector
        scan = Scan(
            frame.view,
            frame.grid,
            levels,
            dark,
            self.model,
            detector,
            self.plan.layout,
            self.min_max,
        )
        return BlockStep(scan, frame, detector, self.mask, keeps_map)

    def levels(self, dark: bool) -> Levels:
        return self.reader.levels(dark, self.card.normalisation.offset if self.card else None)

    def _levels(self, record: RunRecord, dark: bool) -> Levels:
        return Levels(*record.settle(f"levels-{self.part}", lambda: self.levels(dark)))

    def check_input(self, record: RunRecord) -> None:
        """A tile of the sample shows tissue if any does, and has just been read."""

        def probe() -> Box:
            sample = self.reader.sample
            box = sample.boxes[-1].scaled(sample.grid.binning).clipped(self.frame.turned.shape)
            excess = np.maximum(np.subtract(box.shape, PROBE[-self.volume.ndim :]), 0) // 2
            return self.frame.unturned(box.grown(-excess))

        record.check_input(self.part, self.source, probe)

    def run(
        self,
        record: RunRecord,
        done: Results,
        dark: bool,
        keeps_map: bool = False,
        cluster: "Cluster | None" = None,
    ) -> None:
        """Add to the record each block that is not `done`."""
        self.check_input(record)
        done = done.of_part(self.part)
        if done.covers(self.own):
            return
        layout, threads = self.plan.layout, self.plan.threads
        left, masked = self.blocks_left(done)
        if len(done):
            log.info(
                "Continuing %s: %d of %d blocks are left", self.volume.name, len(left), len(layout)
            )
        step = self.step(dark, self._levels(record, dark), keeps_map)
        if cluster:
            results = cluster.map(step, left, threads.computing)
        else:
            if len(left) and not self.part:
                Thread(target=step.scan.compile_peaks, args=[step.detector]).start()
            results = run_blocks(map(layout.__getitem__, left), step.read, step.compute, threads)
        voxels = self.frame.voxels_under(self.own).size / len(layout)
        progress = BlockProgress("Detecting", len(left), voxels)
        for result in results:
            record.add(self.part, result)
            progress.advance()
        for index in masked:
            record.add(self.part, Result(layout[index].write))

    def rows(self, done: Results, budget: Budget) -> Iterator[np.ndarray]:
        """The cells, in pieces and in their final order."""
        budget = replace(budget, memory=budget.memory - self.machine.runtime)
        return merged_rows(done.of_part(self.part), self.volume, self.frame, self.detector, budget)

    def facts(self, record: RunRecord, done: Results, dark: bool) -> dict[str, Any]:
        levels, headers = self._levels(record, dark), done.of_part(self.part).headers
        maxima = "min-max" if self.min_max else "dog"
        tops = headers["top"][np.isfinite(headers["top"])]
        return {
            "shape": self.volume.shape,
            "voxel_size": self.volume.known_voxel_size,
            "origin": np.broadcast_to(self.volume.origin, self.volume.ndim).tolist(),
            "diameter": self.frame.grid.diameter,
            "dark": dark,
            "centres": "components" if self.card and self.card.components else maxima,
            "detector": asdict(self.detector),
            "levels": levels._asdict(),
            "blocks": len(tops),
            "top_score": float(tops.max(initial=0)),
        }

    def probability(self, done: Results) -> Volume:
        """The network's map from 0 to 255, on its grid and in the volume's order of axes."""
        frame, read = self.frame, done.of_part(self.part).raster
        steps = Volume("The probability map", frame.steps, np.dtype("u1"), frame.grid.spacing, read)
        back = np.argsort(frame.order)
        origin = 0.5 + (np.array(self.volume.origin) - 0.5) / frame.voxels_per_step[back]
        return replace(transposed(steps, tuple(back)), origin=tuple(origin))


def find_cells(
    volume: Volume,
    model: Model | None,
    diameter: float | None = None,
    dark: bool | None = None,
    threshold: float | None = None,
    max_steps: float = math.inf,
    mask: Mask | None = None,
    budget: Budget | None = None,
    levels: Levels | None = None,
    min_max: bool = False,
) -> Cells:
    """The short way, on this machine and with nothing kept. A crop takes its volume's `levels`."""
    machine = Machine.here(budget or Budget.of())
    search = Search(volume, model, machine, diameter, threshold, mask, None, 0, max_steps, min_max)
    if dark is None:
        dark = model is not None and model.card.dark
    search.take_model(dark)
    with RunRecord.temporary() as record:
        if levels:
            record.settle("levels-0", lambda: levels)
        search.run(record, record.results(), dark)
        done = record.results()
        rows = spooled(search.rows(done, machine.budget), row_type(volume.ndim), machine.budget)
        return Cells.of(rows, volume.known_voxel_size, search.facts(record, done, dark))
