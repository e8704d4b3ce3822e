"""What a job will need, from reading a little of the image and computing a few blocks."""

import math
from dataclasses import replace

import numpy as np

from jaxcell._core import Box, Stopwatch, in_bytes, times
from jaxcell._core.progress import duration
from jaxcell.blockwise import Results, RunRecord, run_blocks
from jaxcell.blockwise.record import record_folder, results_in
from jaxcell.detection.guesses import choose_diameter
from jaxcell.detection.job import Job
from jaxcell.detection.preparation import prepare
from jaxcell.detection.scan import Scan
from jaxcell.detection.search import Search
from jaxcell.io.cache import cached, unit_of
from jaxcell.models import Levels
from jaxcell.models.contrast import Pooling

# A candidate in the run's record, and its row in a CSV table.
BYTES_PER_CELL = 56 + 60
TIMED_READ_VOXELS = 1 << 24


def forecast(job: Job) -> dict[str, str]:
    """Neither the polarity, the stretch nor an automatic mask is worth a read."""
    done = results_in(record_folder(job.output), job.identity) if job.output else Results([])
    cells = replace(job.cells, dark=bool(job.cells.dark))
    if job.model and job.model.card.is_general:
        cells = replace(cells, stretch=cells.stretch or 1)
    diameter = choose_diameter(list(job.images.volumes.values()), job.model, job.cells)
    job = replace(job, cells=replace(cells, diameter=diameter), mask=None)
    with job.resources.connect() as cluster, RunRecord.open(None, {}) as record:
        searches = list(prepare(job, job.resources.machine(job.budget, cluster), record).values())
    left = [
        len(search.blocks_left(done.of_part(search.part))[0])
        if job.is_assigned(search.part, job.resources.shard)
        else 0
        for search in searches
    ]
    largest = max(searches, key=lambda search: search.plan.peak)
    plan, machine = largest.plan, largest.machine
    bins = sum(n * math.prod(s.plan.layout.window) for n, s in zip(left, searches, strict=True))
    voxels = sum(
        n / len(s.plan.layout) * s.frame.voxels_under(s.share(s.shard)).size
        for n, s in zip(left, searches, strict=True)
    )
    starting, per_bin = _computing_seconds(largest)
    computing, reading = bins * per_bin, voxels * _reading_seconds(largest)
    # An accelerator works while the cores decode; a CPU does one or the other.
    seconds = starting + (max(computing, reading) if machine.device_memory else computing + reading)
    scratch = plan.caching.size if plan.caching and plan.caching.on_disk else 0
    window = largest.frame.voxels_under(Box.whole(plan.layout.window)).shape
    return {
        "input": f"{job.images.name}, {sum(math.prod(s.volume.shape) for s in searches):,} voxels",
        "blocks": f"{sum(left)} to do of {sum(len(s.plan.layout) for s in searches)}, each "
        f"{times(window)} voxels, {plan.threads.computing} at a time",
        "memory": f"about {in_bytes(plan.peak)} of {in_bytes(machine.budget.memory)}",
        "disk": f"{in_bytes(scratch) if scratch else 'no'} scratch, "
        f"and {in_bytes(1e6 * BYTES_PER_CELL)} for each million cells",
        "time": f"about {duration(seconds)} on this machine: {duration(computing)} computing "
        f"and {duration(reading)} reading",
    }


def _computing_seconds(search: Search) -> tuple[float, float]:
    """For compiling, and for each bin of a block. Neither counts on empty medium."""
    scan = Scan(search.detector, Levels(0, 1e9, 1e9, 0, 0, 1e9), search.plan.layout)
    plan = search.plan
    block, view, grid = plan.layout[0], search.frame.view, search.frame.grid
    voxels = np.zeros(Pooling.of(grid).around(block.read).scaled(grid.binning).shape, view.dtype)
    *planes, y, x = (n // 2 for n in voxels.shape[: grid.ndim])
    voxels[(*[slice(None)] * len(planes), y, x)] = 1  # empty planes would be skipped
    watch = Stopwatch()
    for _ in range(search.machine.devices):
        scan.compute(block, voxels)
    first, count, watch = watch.seconds, plan.threads.computing, Stopwatch()
    list(run_blocks([block] * count, lambda _: voxels, scan.compute, plan.threads))
    return max(first - watch.seconds / count, 0), watch.seconds / count / block.read.size


def _reading_seconds(search: Search) -> float:
    """For each voxel, from some whole chunks in the middle of the volume."""
    volume, caching = search.volume, search.plan.caching
    unit = np.array(unit_of(volume))
    counts = -(-np.array(volume.shape) // unit)
    wanted = max(TIMED_READ_VOXELS // unit.prod(), caching.decoders if caching else 1)
    some = np.ones(volume.ndim, int)
    for axis in reversed(range(volume.ndim)):
        some[axis] = min(counts[axis], -(-wanted // some.prod()))
    start = (counts - some) // 2 * unit
    box = Box.of(start, start + some * unit).clipped(volume.shape)
    source, watch = cached(volume, caching and replace(caching, size=0, on_disk=False)), Stopwatch()
    source.read(box)
    return watch.seconds / box.size
