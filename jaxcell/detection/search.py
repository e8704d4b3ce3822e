"""The search of one volume, or of a shard's share of it."""

import math
from collections.abc import Iterator
from copy import copy
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from threading import Thread
from typing import TYPE_CHECKING

import numpy as np

from jaxcell._core import Box, Cells, Json, Shape, log
from jaxcell._core.cells import row_type
from jaxcell._core.classes import CLASS
from jaxcell._core.progress import BlockProgress
from jaxcell.blockwise import Budget, Mask, Result, Results, RunRecord, Shard, Threads
from jaxcell.blockwise.executor import dispatch
from jaxcell.blockwise.machines import Machine
from jaxcell.blockwise.plan import Plan, Workload
from jaxcell.blockwise.record import another_run, checksum_of
from jaxcell.detection.measuring import Measuring
from jaxcell.detection.merge import merged_rows, pruning_margin, spooled
from jaxcell.detection.padding import PADDING_PART, unpadded
from jaxcell.detection.scan import Scan
from jaxcell.detection.workload import detection_workload
from jaxcell.io import Volume
from jaxcell.io.cache import Caching, cached
from jaxcell.io.views import transposed
from jaxcell.models import CellSettings, Detector, Frame, Levels, Model
from jaxcell.models.inputs import read_around

if TYPE_CHECKING:
    from jaxcell.blockwise.cluster import Cluster

# The most voxels by which a run knows its input.
PROBE = (64, 512, 512)
# The journal keeps the checksums of the blocks that were read as a part this much higher.
CHECKSUMS_PART = 1 << 29


@dataclass(frozen=True, eq=False)
class Search:
    """Making one reads no voxels.

    `part` tells this volume from others in the same run. `max_bins` limits a block. `measured` has
    further channels, by number.
    """

    detector: Detector
    machine: Machine
    mask: Mask | None = None
    shard: Shard = Shard()
    part: int = 0
    max_bins: float = math.inf
    measured: dict[int, Volume] = field(default_factory=dict)

    @property
    def volume(self) -> Volume:
        return self.detector.frame.volume

    @property
    def measuring(self) -> Measuring:
        return Measuring(self.measured, self.detector.grid.diameter)

    @property
    def more_columns(self) -> list[tuple[str, str]]:
        """The names and types of those that not every table has."""
        label = "+".join(self.detector.markers)
        measures = [(name, "f4") for name in self.measuring.columns]
        return [(CLASS, f"U{len(label)}"), *measures] if label else measures

    @cached_property
    def workload(self) -> Workload:
        work, more = detection_workload(self.detector), self.measuring.bytes_per_voxel
        if not more:
            return work
        every = replace(self.volume, dtype=np.dtype(("u1", (self.volume.dtype.itemsize + more,))))
        return replace(work, volume=every, host=more * work.voxels_per_bin.prod())

    def _caching(self, bytes_per_voxel: int) -> Caching:
        """The searched and the measured channels share the plan's cache."""
        whole = self.plan.caching or Caching()
        return replace(
            whole, size=whole.size * bytes_per_voxel // self.workload.volume.dtype.itemsize
        )

    @cached_property
    def margin(self) -> Shape:
        """A cell inside the mask can be pruned by one outside, which has to be found too."""
        return pruning_margin(self.detector)

    @cached_property
    def region(self) -> Box:
        """The bins that all shards together search."""
        bounds = self.mask.bounds.grown(self.margin) if self.mask else Box.whole(self.volume.shape)
        return self.detector.frame.bins_over(bounds)

    def share(self, shard: Shard) -> Box:
        cut = 2 * np.array(self.workload.halo) + (self.workload.chunks or 0)
        return shard.share(self.region, tuple(cut))

    def _is_wanted(self, bins: Box) -> bool:
        voxels = self.detector.frame.voxels_under(bins)
        return not self.mask or self.mask.touches(voxels.grown(self.margin))

    @cached_property
    def plan(self) -> Plan:
        """For this process's share."""
        machine = replace(self.machine, held=self.mask.edges.nbytes if self.mask else 0)
        own, is_wanted = self.share(self.shard), self._is_wanted if self.mask else None
        region = own if own.size else self.region
        return self.workload.plan(machine, region, is_wanted, self.max_bins)

    def in_window(self, window: Shape) -> "Search":
        """With blocks of a shape that other small images share."""
        other, layout = copy(self), replace(self.plan.layout, window=window)
        vars(other)["plan"] = replace(self.plan, layout=layout, threads=Threads(1, 1))
        return other

    @cached_property
    def frame(self) -> Frame:
        """The detector's, reading through the cache."""
        caching = self._caching(self.volume.dtype.itemsize)
        return replace(self.detector.frame, volume=cached(self.volume, caching))

    def release(self) -> None:
        """Free the cache and the sample."""
        vars(self).pop("frame", None)

    def with_detector(self, detector: Detector) -> "Search":
        """For what was guessed. What has been read and compiled serves it too, if it can."""
        other = replace(self, detector=detector)
        if (detector.grid, other.workload.halo) == (self.detector.grid, self.workload.halo):
            kept = vars(self).keys() & {"plan", "frame", "compiling"}
            vars(other).update({name: vars(self)[name] for name in kept})
        return other

    @cached_property
    def compiling(self) -> Thread:
        """Starts when it is first asked for, and goes on while the sample is read."""
        thread = Thread(target=Scan(self.detector, Levels(), self.plan.layout).compile)
        thread.start()
        return thread

    def blocks_left(self, done: Results) -> tuple[np.ndarray, np.ndarray]:
        """The indices of those to search, and of those that the mask leaves out."""
        layout = self.plan.layout
        left = done.unfinished(layout) if self.share(self.shard).size else np.arange(0)
        if not self.mask:
            return left, left[:0]
        wanted: np.ndarray = np.array([self._is_wanted(layout[i].write) for i in left], np.bool_)
        return left[wanted], left[~wanted]

    def levels(self, record: RunRecord, is_noted: bool = True) -> Levels:
        def measure() -> Levels:
            return replace(self.detector, frame=self.frame).levels()

        return Levels(*record.settle(f"levels-{self.part}", measure, is_noted))

    def _probe(self) -> Box:
        """A tile of the sample shows tissue if any does, and has just been read."""
        sample = self.frame.sample
        box = sample.boxes[-1].scaled(sample.grid.binning).clipped(sample.volume.shape)
        excess = np.maximum(np.subtract(box.shape, PROBE[-self.volume.ndim :]), 0) // 2
        return self.frame.unturned(box.grown(-excess))

    def check_finished(self, record: RunRecord, done: Results, most: int | None = None) -> None:
        """Read the finished blocks again, or at `most` so many, and refuse any that has changed."""
        headers, ndim = done.of_part(CHECKSUMS_PART + self.part).headers, self.volume.ndim
        for header in headers[:: -(-len(headers) // most) if most and len(headers) else 1]:
            box = Box.of(header["start"][-ndim:], header["stop"][-ndim:])
            if checksum_of(read_around(self.frame.view, self.frame.grid, box)) != header["top"]:
                raise another_run(record.folder, "input: its voxels differ")

    def searched(self, done: Results, positions: np.ndarray) -> list[Json]:
        """The masks that a place has to be in, to have been searched and to be no padding."""
        data = unpadded(self.detector.frame, done.of_part(PADDING_PART + self.part), positions)
        return [mask.encoded for mask in (self.mask, data) if mask]

    def run(
        self,
        record: RunRecord,
        done: Results,
        keeps_map: bool = False,
        cluster: "Cluster | None" = None,
        is_small: bool = False,
    ) -> None:
        """Add to the record each block that is not `done`.

        An image that `is_small` is known by its blocks' checksums alone, and gets no notes.
        """
        done, own, layout = done.of_part(self.part), self.share(self.shard), self.plan.layout
        if len(done) or not is_small:
            record.check_input(self.part, self.frame.volume, self._probe)
        if done.covers(own):
            return
        left, masked = self.blocks_left(done)
        if len(done):
            name = self.volume.name
            log.info("Continuing %s: %d of %d blocks are left", name, len(left), len(layout))
        detector = self.detector.reading(self.frame.volume)
        measuring = self.measuring.cached(self._caching(self.measuring.bytes_per_voxel))
        levels = self.levels(record, is_noted=not is_small)
        scan = Scan(detector, levels, layout, self.mask, keeps_map, measuring, record.is_shared)
        if "compiling" in vars(self):
            # Meanwhile the first blocks' chunks are decoded.
            for index in left[: self.plan.threads.computing if self.plan.caching else 0]:
                if self.compiling.is_alive():
                    scan.read(layout[index])
            self.compiling.join()
        voxels = self.frame.voxels_under(own).size / len(layout)
        progress = BlockProgress("Detecting", len(left), voxels)
        for flat, read, found in dispatch(scan, left, self.plan.threads, cluster, progress):
            if flat:
                record.add(PADDING_PART + self.part, flat)
            if read:
                record.add(CHECKSUMS_PART + self.part, read)
            record.add(self.part, found)  # last, because it marks the box as done
        for index in masked:
            record.add(self.part, Result(layout[index].write))

    @property
    def row_type(self) -> np.dtype:
        return row_type(self.volume.ndim, self.more_columns)

    def rows(self, done: Results, budget: Budget) -> Iterator[np.ndarray]:
        """The cells, in pieces and in their final order."""
        budget = replace(budget, memory=budget.memory - self.machine.runtime)
        return merged_rows(done.of_part(self.part), self.detector, budget, self.row_type)

    def facts(self, record: RunRecord, done: Results) -> Json:
        tops = done.of_part(self.part).headers["top"]
        tops, detector = tops[np.isfinite(tops)], self.detector
        return {
            "shape": self.volume.shape,
            "voxel_size": self.volume.known_voxel_size,
            "origin": np.broadcast_to(self.volume.origin, self.volume.ndim).tolist(),
            "diameter": detector.grid.diameter,
            "dark": detector.dark,
            "stretch": detector.frame.stretch,
            "centres": detector.centres,
            "classes": detector.markers,
            "measure": list(self.measured),
            "detector": asdict(detector.config),
            "levels": self.levels(record)._asdict(),
            "blocks": len(tops),
            "top_score": float(tops.max(initial=0)),
        }

    def probability(self, done: Results) -> Volume:
        """The network's map from 0 to 255, on its grid and in the volume's order of axes."""
        frame, read = self.detector.frame, done.of_part(self.part).raster
        spacing = frame.voxels_per_bin * np.take(self.volume.known_voxel_size, frame.order)
        bins = Volume(
            "The probability map", frame.bins, np.dtype("u1"), tuple(spacing.tolist()), read
        )
        back = np.argsort(frame.order)
        origin = 0.5 + (np.array(self.volume.origin) - 0.5) / frame.voxels_per_bin[back]
        return replace(transposed(bins, tuple(back)), origin=tuple(origin))


def search_volume(
    volume: Volume,
    model: Model | None,
    cells: CellSettings = CellSettings(),
    mask: Mask | None = None,
    budget: Budget | None = None,
    levels: Levels | None = None,
    max_bins: float = math.inf,
) -> Cells:
    """The short way, on this machine and with nothing kept. A crop takes its volume's `levels`."""
    budget = budget or Budget.of()
    search = Search(
        Detector.of(volume, model, cells), Machine.here(budget), mask, max_bins=max_bins
    )
    with RunRecord.open(None, {}) as record:
        if levels:
            record.settle("levels-0", lambda: levels)
        search.run(record, record.results())
        done = record.results()
        rows = spooled(search.rows(done, budget), search.row_type, budget)
        return Cells.of(rows, volume.known_voxel_size, search.facts(record, done))
