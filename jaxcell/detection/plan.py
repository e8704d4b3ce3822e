"""Fit a search into a machine: the blocks' shape, how many run at once, and what is cached."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import jax
import numpy as np

from jaxcell import heap
from jaxcell.blockwise import Budget, Layout, Threads
from jaxcell.blockwise.budget import decoding_bytes
from jaxcell.config import DetectorConfig
from jaxcell.contrast import Pooling
from jaxcell.detection.frame import Frame
from jaxcell.detection.model import Card
from jaxcell.detection.sample import SLABS, tile_shape
from jaxcell.geometry import Box, Grid, Shape, round_up
from jaxcell.io import Volume
from jaxcell.io.cache import Caching
from jaxcell.morphology.centres import components_reach, min_max_reach
from jaxcell.nets import CompactUNet, Network
from jaxcell.peaks import gaussian_sigmas
from jaxcell.peaks.profiles import ray_reach
from jaxcell.peaks.scale_space import gaussian_reach

# Measured, and checked by bench/whole_brain.py: Python, JAX and compiling, and CUDA's libraries.
RUNTIME_BYTES, BYTES_PER_CORE = 710_000_000, 20_000_000
ACCELERATOR_RUNTIME_BYTES = 2_500_000_000
# Working memory for each step of the grid: the two maps, and after the network the DoG's buffers.
MAP_BYTES, DETECTOR_BYTES, STREAMED_DETECTOR_BYTES = 8, 24, 10
# And for each channel on the way to its contrast.
CONTRAST_BYTES = 20
# An accelerator takes each layer whole, where a CPU streams planes through it.
ACCELERATOR_COPIES = 3
# Larger blocks are no faster. A 2D block goes through each layer whole, so that a large one only
# pays where its buffers are used again.
MAX_CPU_BLOCK_BYTES = 1_200_000_000
MAX_CPU_2D_STEPS, MAX_KEPT_2D_STEPS = 640**2, 2000**2
MAX_ACCELERATOR_STEPS = {2: 2048**2, 3: 1 << 26}
MAX_CPU_BLOCKS_AT_ONCE = 16
# Large blocks spend less on halos, but their memory takes time to get, which a short run feels.
# These are a core's nanoseconds for a step, by rank or with no network, and for a new byte.
NETWORK_NS, DETECTOR_NS, FRESH_BYTE_NS = {2: 65, 3: 170}, 30, 0.8
BLOCK_SHARES, SMALL_BLOCK_STEPS = (1, 0.6, 0.35, 0.2, 0.1), 1 << 21
CACHE_SHARE = 0.2
# Up to this many blocks, smaller ones are tried for a closer fit to a mask.
MAX_BLOCKS_TO_FIT = 2000


@dataclass(frozen=True)
class Machine:
    """`device_memory` is that of each accelerator, or None where the CPU computes.

    `held` is memory that is taken for the whole run, as by a mask.
    """

    budget: Budget
    devices: int
    device_memory: int | None
    held: int = 0

    @classmethod
    def here(cls, budget: Budget) -> "Machine":
        devices = jax.local_devices()
        if jax.default_backend() == "cpu":
            return cls(budget, len(devices), None)
        return cls(budget, len(devices), min(d.memory_stats()["bytes_limit"] for d in devices))

    @property
    def runtime(self) -> int:
        if self.device_memory:
            return self.held + ACCELERATOR_RUNTIME_BYTES
        cores = min(self.budget.cores, 2 * MAX_CPU_BLOCKS_AT_ONCE)
        return self.held + RUNTIME_BYTES + BYTES_PER_CORE * cores

    def threads(self) -> dict[Threads, float]:
        """The ways to share the machine between blocks, and about how fast each is."""
        cores, devices = self.budget.cores, self.devices
        if self.device_memory:
            # Most of a block's time goes on the host, in copying it to the device.
            ways = [Threads(min(n * devices, cores), n * devices) for n in (1, 2, 4, 8)]
            return {Threads(1, 1): 0.5} | {way: way.computing**0.5 for way in ways}
        # XLA spreads a block over only a few cores, so blocks side by side do better.
        most = min(cores, MAX_CPU_BLOCKS_AT_ONCE)
        counts = {most, *(2**i for i in range(most.bit_length()))}
        return {Threads(1 + n // 8, n): min(n + 0.5, cores) for n in sorted(counts)}


@dataclass(frozen=True)
class Plan:
    """`peak` is the memory that the process is expected to reach."""

    layout: Layout
    threads: Threads
    caching: Caching | None
    peak: int


class Needs(NamedTuple):
    """Of what draws the map and finds its centres: alignment, context, and bytes for a step.

    `plane_bytes` come on top, for each step of one plane.
    """

    multiple: Shape
    reach: Shape
    working_bytes: float
    plane_bytes: float = 0

    @classmethod
    def of(cls, card: Card | None, grid: Grid, min_max: bool = False) -> "Needs":
        if card is None:
            if min_max:
                return cls((1,) * grid.ndim, min_max_reach(grid), 2 * DETECTOR_BYTES)
            return cls((1,) * grid.ndim, (0,) * grid.ndim, 0)
        network = card.network
        if not (components := card.on(grid).components):
            return cls(network.multiple, network.reach, network.working_bytes, plane_bytes(network))
        mask = card.mask_network or network
        reach = np.maximum(network.reach, mask.reach) + components_reach(
            grid, components.min_radius
        )
        return cls(
            round_up(np.lcm(network.multiple, mask.multiple), 1),
            round_up(reach, 1),
            max(network.working_bytes, mask.working_bytes, 2 * DETECTOR_BYTES),
            max(map(plane_bytes, (network, mask))),
        )


def plane_bytes(network: Network | None) -> float:
    return network.plane_bytes if isinstance(network, CompactUNet) else 0


@dataclass(frozen=True)
class _Work:
    """What a block of the grid needs."""

    volume: Volume
    grid: Grid
    needs: Needs
    widest: DetectorConfig

    @property
    def voxel_bytes(self) -> int:
        return self.volume.dtype.itemsize * math.prod(self.grid.binning)

    @property
    def computing_bytes(self) -> float:
        streams = self.grid.ndim == 3 and jax.default_backend() == "cpu"
        detector = STREAMED_DETECTOR_BYTES if streams else DETECTOR_BYTES
        # A stack's contrast is computed plane by plane, and only kept for the network.
        contrast = self.volume.channels.count * (4 if streams else CONTRAST_BYTES)
        working = max(detector, self.needs.working_bytes)
        return (
            self.voxel_bytes
            + MAP_BYTES
            + (working + contrast - 4 if streams else max(working, contrast))
        )

    @property
    def spare_planes(self) -> float:
        return self.needs.plane_bytes / self.computing_bytes

    def room_of(self, layout: Layout) -> float:
        """In steps. The voxels around the window, for its contrast, are held about three times."""
        room = (layout.window[0] + self.spare_planes) * math.prod(layout.window[1:])
        around = math.prod(self.read_for(layout)) - math.prod(layout.window)
        return room + around * 3 * self.voxel_bytes / (2 * self.voxel_bytes + self.computing_bytes)

    def read_for(self, layout: Layout) -> Shape:
        return Pooling.of(self.grid).around(Box.whole(layout.window)).shape

    def most_steps(self, machine: Machine, threads: Threads) -> float:
        if machine.device_memory is None:
            most = MAX_CPU_BLOCK_BYTES / self.computing_bytes
            plane = MAX_KEPT_2D_STEPS if heap.keeps_freed_memory.is_set() else MAX_CPU_2D_STEPS
            return min(most, plane) if self.grid.ndim == 2 else most
        room = 0.7 * machine.device_memory / math.ceil(threads.computing / machine.devices)
        most = room / ACCELERATOR_COPIES / self.computing_bytes
        return min(most, MAX_ACCELERATOR_STEPS[self.grid.ndim])

    def layout(
        self, steps: float, region: Box | None = None, chunks: Shape | None = None, at_once: int = 1
    ) -> Layout:
        halo = halo_of(self.grid, self.needs, self.widest)
        shape, multiple = self.grid.covering(self.volume.shape), self.needs.multiple
        rest, allowed = (region, chunks, at_once, self.spare_planes), steps
        for _ in range(3):  # what is read around a window depends on its shape
            layout = Layout.plan(shape, halo, multiple, int(allowed), *rest)
            if (room := self.room_of(layout)) <= steps:
                break
            allowed = (
                min(
                    allowed,
                    math.prod(layout.window) + self.spare_planes * math.prod(layout.window[1:]),
                )
                * steps
                / room
            )
        return shared if self.room_of(shared := layout.shared()) <= steps else layout


@lru_cache(maxsize=64)
def halo_of(grid: Grid, needs: Needs, widest: DetectorConfig) -> Shape:
    # One step for the maximum filter, and one for the margin that `Scan.peaks` adds.
    halo = np.add(gaussian_reach(gaussian_sigmas(widest.radii, grid.spacing)), 2)
    rays = np.add(ray_reach(grid.diameter / 2, grid.spacing), 1)
    return tuple(np.maximum(halo + needs.reach, rays).tolist())


def default_layout(volume: Volume, grid: Grid, needs: Needs, widest: DetectorConfig) -> Layout:
    """For a volume that is on its grid already, one block at a time."""
    work = _Work(volume, grid, needs, widest)
    return work.layout(work.most_steps(Machine.here(Budget.of()), Threads(1, 1)))


def plan_search(
    volume: Volume,
    frame: Frame,
    needs: Needs,
    widest: DetectorConfig,
    machine: Machine,
    region: Box,
    is_wanted: Callable[[Box], bool] | None,
    max_steps: float,
) -> Plan:
    """The plan that is expected to be fastest. `is_wanted` says which boxes a mask leaves."""
    work, budget = _Work(frame.view, frame.grid, needs, widest), machine.budget
    chunks = chunks_in_steps(volume, frame)

    def step_bytes(threads: Threads) -> float:
        # Reading may copy once more, and resampling holds three copies as floats.
        reading: float = work.voxel_bytes
        if (frame.factors != 1).any():
            reading *= 4 * max(frame.factors.prod(), 1)
        computing = work.voxel_bytes if machine.device_memory else work.computing_bytes
        return (
            threads.reading * reading
            + sum(threads) * work.voxel_bytes
            + threads.computing * computing
        )

    fixed = machine.runtime + decoding_bytes(volume)
    least = work.room_of(work.layout(1, region))
    budget.require(fixed + least * step_bytes(Threads(1, 1)), volume.name)
    room = (budget.memory - fixed) * (1 - CACHE_SHARE if chunks else 1)

    options: list[tuple[Layout, Threads, float]] = []
    for threads, speed in machine.threads().items():
        steps = min(room / step_bytes(threads), work.most_steps(machine, threads), max_steps)
        if room / step_bytes(threads) < least and options:
            break
        for share in (1,) if machine.device_memory else BLOCK_SHARES:
            layout = work.layout(share * steps, region, chunks, threads.computing)
            options.append((layout, threads, speed))
            if math.prod(layout.window) < SMALL_BLOCK_STEPS:
                break

    def nanoseconds(layout: Layout, threads: Threads, speed: float) -> float:
        per_step = NETWORK_NS[frame.grid.ndim] if any(needs.reach) else DETECTOR_NS
        computing = len(layout) * math.prod(layout.window) * per_step / speed
        if machine.device_memory:
            return computing
        slab = layout.window[layout.outer] / layout.shape[layout.outer] * math.prod(layout.shape)
        touched = (
            work.room_of(layout) * step_bytes(threads) + bool(chunks) * slab * work.voxel_bytes
        )
        busy = min(1, (len(layout) + 0.5) / threads.computing)
        return computing / busy + FRESH_BYTE_NS * min(touched, budget.memory)

    layout, threads, _ = min(options, key=lambda option: nanoseconds(*option))
    if is_wanted and len(layout) <= MAX_BLOCKS_TO_FIT:
        smaller = (work.layout(work.room_of(layout) / n, region, chunks) for n in (2, 4, 8))
        layout = min(
            [layout, *smaller],
            key=lambda each: math.prod(each.window) * sum(is_wanted(b.write) for b in each),
        )
    at_once = Threads(*(min(n, len(layout)) for n in threads))
    peak = machine.runtime + int(work.room_of(layout) * step_bytes(at_once))
    window = frame.unturned(
        Box.whole(round_up(work.read_for(layout) * frame.voxels_per_step, 1))
    ).shape
    # The sample is read first, and its planes are kept for their turn.
    ahead = SLABS * math.ceil(tile_shape(frame.grid)[0] * frame.voxels_per_step[0])
    outer = frame.order[layout.outer]
    caching = budget.caching(volume, window, outer, budget.memory - peak, ahead)
    if caching:
        peak += caching.decoders * decoding_bytes(volume) + caching.size * (not caching.on_disk)
    return Plan(layout, threads, caching, peak)


def chunks_in_steps(volume: Volume, frame: Frame) -> Shape | None:
    return volume.chunks and round_up(
        np.take(volume.chunks, frame.order) / frame.voxels_per_step, 1
    )
