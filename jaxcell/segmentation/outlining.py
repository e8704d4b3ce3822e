"""The outlining of one volume: its plan, its run, and its results gathered from the blocks."""

import bisect
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from jaxcell._core import Box, Cells, Shape, round_up, tiles_of
from jaxcell._core.progress import BlockProgress
from jaxcell.blockwise import Results
from jaxcell.blockwise.executor import dispatch
from jaxcell.blockwise.plan import Plan
from jaxcell.detection.pipeline import Run
from jaxcell.detection.search import Search
from jaxcell.detection.workload import map_workload
from jaxcell.io import Volume
from jaxcell.io.cache import cached
from jaxcell.models import Frame, Levels
from jaxcell.nets import Network
from jaxcell.segmentation.descriptors import describe
from jaxcell.segmentation.growth import (
    LONGEST_RADIUS,
    SMOOTHING_ROUNDS,
    contrast_reach,
    growth_reach,
)
from jaxcell.segmentation.outliner import BlockOutliner, Seeds
from jaxcell.segmentation.voxels import paint_runs, polygons

# Working memory for each bin of the grid, and for each voxel of the image in packed tissue.
BIN_BYTES, VOXEL_BYTES = 40, 100
# What detection has left compiled, and what the mask network and growing add.
COMPILED_BYTES = 150_000_000
# By rank: larger blocks are no faster, and a bin takes a core this long.
MAX_BINS, NANOSECONDS = {2: 1300**2, 3: 180**3}, 1000
POLYGON_TILE = 1024


@dataclass(eq=False)
class Outlining:
    """Of the cells that `search` finds. Making one reads no voxels.

    Its runs and descriptors are the parts `first_part` and the next of the run's record.
    """

    search: Search
    colours: Volume | None
    growth: str
    keeps_runs: bool
    first_part: int

    @property
    def frame(self) -> Frame:
        return self.search.detector.frame

    @property
    def network(self) -> Network | None:
        model = self.search.detector.model
        return model.card.mask_network if model else None

    @cached_property
    def reach(self) -> Shape:
        """Smoothing moves an outline, and so does bringing it to the image's voxels."""
        grid = self.frame.grid
        return round_up(LONGEST_RADIUS[grid.ndim] * np.array(grid.cell) + SMOOTHING_ROUNDS + 2, 1)

    @cached_property
    def plan(self) -> Plan:
        frame, grid = self.frame, self.frame.grid
        reach = np.add(growth_reach(grid), self.reach)
        if self.network is None:
            reach += contrast_reach(grid, self.search.detector.dark)
        work = map_workload(frame, [self.network] if self.network else [], reach, BIN_BYTES)
        work = replace(
            work,
            volume=self.colours or frame.volume,
            host=VOXEL_BYTES * frame.voxels_per_bin.prod(),
            nanoseconds=NANOSECONDS,
        )
        machine = replace(self.search.machine, held=COMPILED_BYTES)
        return work.plan(machine, self.search.region, max_bins=MAX_BINS[grid.ndim])

    def run(self, cells: Cells, run: Run) -> None:
        """Add to the record each block that is not done."""
        plan, volume = self.plan, self.frame.volume
        source = cached(self.colours or volume, plan.caching)
        task = BlockOutliner(
            self.search.detector.reading(
                source.narrowed(volume.channels) if self.colours else source
            ),
            source if self.colours else None,
            Levels(**cells.record["levels"]),
            plan.layout,
            self.reach,
            partial(_seeds_in, replace(self.frame), cells),
            self.growth,
            self.keeps_runs,
        )
        left = run.done.of_part(self.first_part + 1).unfinished(plan.layout)
        progress = BlockProgress("Outlining", len(left), volume.size / len(plan.layout))
        for runs, described in dispatch(task, left, plan.threads, run.cluster, progress):
            if len(runs.rows):
                run.record.add(self.first_part, runs)
            run.record.add(self.first_part + 1, described)  # last, because it marks the box as done

    @cached_property
    def columns(self) -> list[str]:
        nothing = np.zeros((1,) * self.frame.volume.ndim, int)
        colours = np.zeros((*nothing.shape, 3)) if self.colours else None
        return list(describe(nothing, 0, self.frame.volume.known_voxel_size, nothing, colours))

    def descriptors(self, done: Results, cells: Cells, rows: slice) -> np.ndarray:
        """The (row, column) values of some of the table's rows."""
        positions = cells.positions[rows]
        box = Box.of(positions.min(axis=0), positions.max(axis=0) + 2)
        values = np.full((len(positions), len(self.columns)), np.nan)
        for some in self.near(done.of_part(self.first_part + 1), box).rows(rows.start, rows.stop):
            values[some[:, 0].astype(int) - rows.start] = some[:, 1:]
        return values

    def near(self, done: Results, box: Box) -> Results:
        """The entries whose cells can reach into a box of the image."""
        return done.meeting(self.frame.bins_over(box).grown(self.reach))

    def labels(self, done: Results, count: int) -> Volume:
        """Each cell's voxels hold its row in the table, from 1, in a type with room for all."""
        dtype = np.result_type(np.min_scalar_type(count), np.uint16)
        done = done.of_part(self.first_part)

        def read(box: Box) -> np.ndarray:
            runs = self.near(done, box).rows(box.start[0], box.stop[0])
            stacked = np.concatenate([np.empty((0, self.frame.volume.ndim + 2)), *runs])
            return paint_runs(stacked.astype(np.int64), box, dtype)

        return replace(
            self.frame.volume.grey,
            name="The labels",
            dtype=dtype,
            read=read,
            chunks=None,
            sequential=False,
        )

    def polygons(
        self, labels: Volume, cells: Cells
    ) -> Iterator[tuple[np.ndarray, list[np.ndarray]]]:
        """Tile by tile, the ids of cells and their outlines as (y, x) from the image's corner."""
        margin = self.frame.voxels_under(Box.whole(self.reach)).shape
        for tile in tiles_of(labels.shape, (POLYGON_TILE,) * 2):
            if len(ids := _rows_in(cells, tile) + 1):
                box = tile.grown(margin).clipped(labels.shape)
                seen = labels.read(box)
                ids = ids[np.isin(ids, seen[seen > 0])]
                yield ids, [ring + box.start for ring in polygons(seen, ids)]


def _rows_in(cells: Cells, box: Box) -> np.ndarray:
    """Rows are sorted by their nearest voxel, so those of a slab are found by bisection."""
    first, last = (
        bisect.bisect_left(cells.positions, end, key=lambda row: np.rint(row[0]))
        for end in (box.start[0], box.stop[0])
    )
    return first + np.flatnonzero(box.contains(np.rint(cells.positions[first:last])))


def _seeds_in(frame: Frame, cells: Cells, bins: Box) -> Seeds:
    rows = _rows_in(cells, frame.voxels_under(bins.grown(1).clipped(frame.bins)).grown(1))
    # The table has three decimals, and its reader has to find each cell at its position.
    positions = cells.positions[rows].round(3)
    own = np.floor((frame.to_view(positions) + 0.5) / frame.grid.binning).astype(int)
    own = np.clip(own, 0, np.subtract(frame.bins, 1))
    seeds = Seeds(rows, np.rint(positions).astype(int), own, cells.radius_um[rows])
    return seeds.select(bins.contains(own))
