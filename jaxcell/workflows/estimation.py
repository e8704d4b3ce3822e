"""`jaxcell detect --dry-run`."""

import math
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from jaxcell.blockwise import Results, RunRecord, run_blocks
from jaxcell.blockwise.record import results_in
from jaxcell.contrast import Pooling
from jaxcell.detection.search import Search
from jaxcell.geometry import Box, times
from jaxcell.intensity import Levels
from jaxcell.io.cache import cached, unit_of
from jaxcell.progress import Stopwatch, duration, in_bytes
from jaxcell.workflows.models import choose_diameter
from jaxcell.workflows.request import Request
from jaxcell.workflows.searches import connect, machine_for, prepare

# A candidate in the run's record, and its row in a CSV table.
BYTES_PER_CELL = 56 + 60
TIMED_READ_VOXELS = 1 << 24


def dry_run(image: Any, output: str | Path | None = None, **options: Any) -> dict[str, str]:
    """What `detect` would need with these arguments. It writes nothing.

    The time comes from reading a little of the image and computing a few blocks on this machine.
    An automatic mask is not looked for, so the whole image counts.
    """
    request = Request(image, output, **options)
    volumes = list(request.volumes.values())
    request.diameter = choose_diameter(volumes, request.network, request.diameter, request.dark)
    request.dark, request.finds_tissue = bool(request.dark), False  # neither is worth a read
    with connect(request.scheduler) as cluster, RunRecord.temporary() as record:
        searches = list(prepare(request, machine_for(request, cluster), record)[0].values())
    done = Results([]) if output is None else results_in(request.folder, request.identity)
    left = [
        len(search.blocks_left(done.of_part(search.part))[0])
        * request.falls_to(request.share, search.part)
        for search in searches
    ]
    largest = max(searches, key=lambda search: search.plan.peak)
    plan, machine = largest.plan, largest.machine
    steps = sum(n * math.prod(s.plan.layout.window) for n, s in zip(left, searches, strict=True))
    voxels = sum(
        n / len(s.plan.layout) * s.frame.voxels_under(s.own).size
        for n, s in zip(left, searches, strict=True)
    )
    starting, per_step = _computing_seconds(largest)
    computing, reading = steps * per_step, voxels * _reading_seconds(largest)
    # An accelerator works while the cores decode; a CPU does one or the other.
    seconds = starting + (max(computing, reading) if machine.device_memory else computing + reading)
    scratch = plan.caching.size if plan.caching and plan.caching.on_disk else 0
    window = largest.frame.voxels_under(Box.whole(plan.layout.window)).shape
    return {
        "input": f"{request.name}, {sum(math.prod(s.volume.shape) for s in searches):,} voxels",
        "blocks": f"{sum(left)} to do of {sum(len(s.plan.layout) for s in searches)}, each "
        f"{times(window)} voxels, {plan.threads.computing} at a time",
        "memory": f"about {in_bytes(plan.peak)} of {in_bytes(machine.budget.memory)}",
        "disk": f"{in_bytes(scratch) if scratch else 'no'} scratch, "
        f"and {in_bytes(1e6 * BYTES_PER_CELL)} for each million cells",
        "time": f"about {duration(seconds)} on this machine: {duration(computing)} computing "
        f"and {duration(reading)} reading",
    }


def _computing_seconds(search: Search) -> tuple[float, float]:
    """For compiling, and for each step of a block. Neither depends on what the block shows."""
    step, plan = search.step(False, Levels(0, 1e9, 1e9, 0)), search.plan
    block, view, grid = plan.layout[0], search.frame.view, search.frame.grid
    voxels = np.zeros(Pooling.of(grid).around(block.read).scaled(grid.binning).shape, view.dtype)
    watch = Stopwatch()
    for _ in range(search.machine.devices):
        step.compute(block, voxels)
    first, count, watch = watch.seconds, plan.threads.computing, Stopwatch()
    list(run_blocks([block] * count, lambda _: voxels, step.compute, plan.threads))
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
