"""The outlining of one volume: its plan, its run, and its results gathered from the blocks."""

import bisect
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING

import numpy as np

from jaxcell.blockwise import Layout, Results, RunRecord, Threads, run_blocks
from jaxcell.blockwise.budget import decoding_bytes
from jaxcell.detection.frame import Frame
from jaxcell.detection.plan import plane_bytes
from jaxcell.detection.search import Search
from jaxcell.geometry import Box, round_up, tiles_of
from jaxcell.intensity import Levels
from jaxcell.io import Volume
from jaxcell.io.cache import Caching, cached
from jaxcell.morphology.descriptors import describe
from jaxcell.morphology.growth import (
    LONGEST_RADIUS,
    SMOOTHING_ROUNDS,
    contrast_reach,
    growth_reach,
)
from jaxcell.morphology.labels import paint_runs, polygons
from jaxcell.outlining.blocks import OutlineStep, Seeds
from jaxcell.points import Cells
from jaxcell.progress import BlockProgress

if TYPE_CHECKING:
    from jaxcell.blockwise.cluster import Cluster

# Working memory for each step of the grid, and for each voxel of the image, in packed tissue.
STEP_BYTES, READING_BYTES, VOXEL_BYTES = 40, 16, 100
# What detection has left compiled, and what the mask network and growing add.
COMPILED_BYTES = 150_000_000
# Larger blocks are no faster.
MAX_STEPS = {2: 1300**2, 3: 180**3}
MAX_AT_ONCE = 16
CACHE_SHARE = 0.25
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

    def __post_init__(self) -> None:
        self.frame, self.volume, card = self.search.frame, self.search.volume, self.search.card
        grid = self.frame.grid
        self.network = card.mask_network if card else None
        # Smoothing moves an outline, and so does bringing it to the image's voxels.
        longest = LONGEST_RADIUS[grid.ndim] * np.array(grid.cell)
        self.reach = round_up(longest + SMOOTHING_ROUNDS + 2, 1)

    @cached_property
    def plan(self) -> tuple[Layout, Threads, Caching | None]:
        frame, network, machine = self.frame, self.network, self.search.machine
        grid, budget = frame.grid, machine.budget
        seen = np.array(network.reach if network else contrast_reach(grid, self.search.dark))
        halo = round_up(seen + growth_reach(grid) + self.reach, 1)
        layout_of = partial(
            Layout.plan, frame.steps, halo, network.multiple if network else (1,) * grid.ndim
        )
        stored = self.colours or self.volume
        step_bytes = max(STEP_BYTES, network.working_bytes if network else 0)
        step_bytes += (
            READING_BYTES * self.volume.channels.count * (voxels := frame.voxels_per_step.prod())
        )

        def bytes_of(layout: Layout) -> float:
            """Only the part of a window that its cells can reach is handled voxel by voxel."""
            unseen = np.subtract(layout.halo, self.reach) * np.less(layout.window, frame.steps)
            near = np.prod(layout.window - unseen)
            planes = plane_bytes(network) * math.prod(layout.window[1:])
            return step_bytes * math.prod(layout.window) + planes + VOXEL_BYTES * voxels * near

        fixed = machine.runtime + COMPILED_BYTES + decoding_bytes(stored)
        layout = smallest = layout_of(1, self.search.region)
        budget.require(fixed + bytes_of(smallest), self.volume.name)
        room = (budget.memory - fixed) * (1 - CACHE_SHARE if stored.chunks else 1)
        most = min(budget.cores, MAX_AT_ONCE)
        at_once = int(np.clip(room // (1.5 * bytes_of(smallest)), 1, most))
        steps = float(MAX_STEPS[grid.ndim])
        while steps >= math.prod(smallest.window):
            larger = layout_of(int(steps), self.search.region, None, at_once).shared()
            if at_once * bytes_of(larger) <= room:
                layout = larger
                break
            steps *= 0.8
        window = frame.unturned(Box.whole(round_up(layout.window * frame.voxels_per_step, 1))).shape
        left = budget.memory - fixed - at_once * bytes_of(layout)
        caching = budget.caching(stored, window, frame.order[layout.outer], left)
        return layout, Threads(1, at_once), caching

    def run(
        self, cells: Cells, dark: bool, record: RunRecord, done: Results, cluster: "Cluster | None"
    ) -> None:
        """Add to the record each block that is not `done`."""
        layout, threads, caching = self.plan
        step = OutlineStep(
            cached(self.colours or self.volume, caching),
            self.volume.channels,
            self.search.model,
            self.frame.grid.diameter,
            dark,
            Levels(**cells.record["levels"]),
            layout,
            self.reach,
            partial(_seeds_in, replace(self.frame), cells),
            self.growth,
            self.keeps_runs,
        )
        left = done.of_part(self.first_part + 1).unfinished(layout)
        if cluster:
            results = cluster.map(step, left, threads.computing)
        else:
            results = run_blocks(map(layout.__getitem__, left), step.read, step.compute, threads)
        progress = BlockProgress("Outlining", len(left), math.prod(self.volume.shape) / len(layout))
        for runs, described in results:
            if len(runs.rows):
                record.add(self.first_part, runs)
            record.add(self.first_part + 1, described)  # last, because it marks the box as done
            progress.advance()

    @cached_property
    def columns(self) -> list[str]:
        nothing = np.zeros((1,) * self.volume.ndim, int)
        colours = np.zeros((*nothing.shape, 3)) if self.colours else None
        return list(describe(nothing, 0, self.volume.known_voxel_size, nothing, colours))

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
        return done.meeting(self.frame.steps_over(box).grown(self.reach))

    def labels(self, done: Results, count: int) -> Volume:
        """Each cell's voxels hold its row in the table, from 1, in a type with room for all."""
        dtype, done = (
            np.result_type(np.min_scalar_type(count), np.uint16),
            done.of_part(self.first_part),
        )

        def read(box: Box) -> np.ndarray:
            runs = self.near(done, box).rows(box.start[0], box.stop[0])
            stacked = np.concatenate([np.empty((0, self.volume.ndim + 2)), *runs])
            return paint_runs(stacked.astype(np.int64), box, dtype)

        return replace(
            self.volume.grey,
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


def _seeds_in(frame: Frame, cells: Cells, steps: Box) -> Seeds:
    rows = _rows_in(cells, frame.voxels_under(steps.grown(1).clipped(frame.steps)).grown(1))
    # The table has three decimals, and its reader has to find each cell at its position.
    positions = cells.positions[rows].round(3)
    own = np.floor((frame.to_view(positions) + 0.5) / frame.grid.binning).astype(int)
    own = np.clip(own, 0, np.subtract(frame.steps, 1))
    seeds = Seeds(rows, np.rint(positions).astype(int), own, cells.radius_um[rows])
    return seeds.select(steps.contains(own))
