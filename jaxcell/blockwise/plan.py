"""Fit a task into a machine: the blocks' shape, how many run at once, and what is cached."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from jaxcell._core import Box, Shape, round_up
from jaxcell.blockwise.budget import decoding_bytes
from jaxcell.blockwise.executor import Threads
from jaxcell.blockwise.layout import Layout
from jaxcell.blockwise.machines import Machine
from jaxcell.io import Volume
from jaxcell.io.cache import Caching

# An accelerator takes each layer whole, where a CPU streams planes through it.
ACCELERATOR_COPIES = 3
# Larger blocks are no faster. A 2D block goes through each layer whole.
MAX_CPU_BLOCK_BYTES, MAX_CPU_2D_BINS = 1_200_000_000, 1024**2
MAX_ACCELERATOR_BINS = {2: 2048**2, 3: 1 << 26}
# Large blocks spend less on halos, but their memory takes time to get, which a short run feels.
FRESH_BYTE_NANOSECONDS = 0.8
BLOCK_SHARES, SMALL_BLOCK_BINS = (1, 0.6, 0.35, 0.2, 0.1), 1 << 21
CACHE_SHARE = 0.2
# Up to this many blocks, smaller ones are tried for a closer fit to a mask.
MAX_BLOCKS_TO_FIT = 2000


@dataclass(frozen=True)
class Plan:
    """`peak` is the memory that the process is expected to reach."""

    layout: Layout
    threads: Threads
    caching: Caching | None
    peak: int


@dataclass(frozen=True)
class Workload:
    """What a task needs, on a grid of `shape` bins whose axis i is the volume's axis `order[i]`.

    For each bin it takes so many bytes as `stored`, more while `reading`, on the `device` and on
    the `host`, and so many `nanoseconds` of a core. `plane_bytes` come on top for each bin of one
    plane. Reads are `margin` bins longer than a block, and `planes_ahead` are read out of turn.
    """

    volume: Volume
    order: Shape
    voxels_per_bin: np.ndarray
    shape: Shape
    halo: Shape
    multiple: Shape
    stored: float
    reading: float
    device: float
    host: float
    nanoseconds: float
    plane_bytes: float
    margin: Shape
    planes_ahead: int

    @property
    def chunks(self) -> Shape | None:
        chunks = self.volume.chunks
        return chunks and round_up(np.take(chunks, self.order) / self.voxels_per_bin, 1)

    @property
    def _spare_planes(self) -> float:
        return self.plane_bytes / (self.device + self.host)

    def _room(self, layout: Layout) -> float:
        """In bins. The voxels around the window are held about three times."""
        room = (layout.window[0] + self._spare_planes) * math.prod(layout.window[1:])
        around = np.add(layout.window, self.margin).prod() - math.prod(layout.window)
        return room + around * 3 * self.stored / (2 * self.stored + self.device + self.host)

    def _bytes(self, machine: Machine, threads: Threads) -> float:
        """Of the host, for each bin of a block."""
        computing = self.host + (self.stored if machine.device_memory else self.device)
        held = sum(threads) * self.stored
        return threads.reading * self.reading + held + threads.computing * computing

    def most_bins(self, machine: Machine, threads: Threads) -> float:
        if machine.device_memory is None:
            most = MAX_CPU_BLOCK_BYTES / (self.device + self.host)
            return min(most, MAX_CPU_2D_BINS) if len(self.shape) == 2 else most
        room = 0.7 * machine.device_memory / math.ceil(threads.computing / machine.devices)
        return min(room / ACCELERATOR_COPIES / self.device, MAX_ACCELERATOR_BINS[len(self.shape)])

    def layout(self, bins: float, region: Box | None = None, at_once: int = 1) -> Layout:
        """Of blocks that take the room of so many bins, or else of the smallest that work."""
        rest, allowed = (region, self.chunks, at_once, self._spare_planes), bins
        for _ in range(3):  # what is read around a window depends on its shape
            layout = Layout.plan(self.shape, self.halo, self.multiple, int(allowed), *rest)
            if (room := self._room(layout)) <= bins:
                break
            window = (layout.window[0] + self._spare_planes) * math.prod(layout.window[1:])
            allowed = min(allowed, window) * bins / room
        return shared if self._room(shared := layout.shared()) <= bins else layout

    def plan(
        self,
        machine: Machine,
        region: Box,
        is_wanted: Callable[[Box], bool] | None = None,
        max_bins: float = math.inf,
    ) -> Plan:
        """The one that is expected to be fastest. `is_wanted` says which boxes a mask leaves."""
        options = self._options(machine, region, max_bins)
        layout, threads, _ = min(options, key=lambda option: self._duration(machine, *option))
        if is_wanted and len(layout) <= MAX_BLOCKS_TO_FIT:
            smaller = (self.layout(self._room(layout) / n, region) for n in (2, 4, 8))
            layout = min(
                [layout, *smaller],
                key=lambda each: math.prod(each.window) * sum(is_wanted(b.write) for b in each),
            )
        at_once = Threads(*(min(n, len(layout)) for n in threads))
        peak = machine.runtime + int(self._room(layout) * self._bytes(machine, at_once))
        read = np.add(layout.window, self.margin) * self.voxels_per_bin
        window, budget = round_up(read[np.argsort(self.order)], 1), machine.budget
        outer, room = self.order[layout.outer], budget.memory - peak
        if caching := budget.caching(self.volume, window, outer, room, self.planes_ahead):
            peak += caching.decoders * decoding_bytes(self.volume)
            peak += 0 if caching.on_disk else caching.size
        return Plan(layout, threads, caching, peak)

    def _options(
        self, machine: Machine, region: Box, max_bins: float
    ) -> Iterator[tuple[Layout, Threads, float]]:
        """Those that fit the budget, with the speed that their threads give."""
        fixed = machine.runtime + decoding_bytes(self.volume)
        least = self._room(self.layout(1, region))
        machine.budget.require(
            fixed + least * self._bytes(machine, Threads(1, 1)), self.volume.name
        )
        room = (machine.budget.memory - fixed) * (1 - CACHE_SHARE if self.chunks else 1)
        for threads, speed in machine.threads().items():
            affordable = room / self._bytes(machine, threads)
            if affordable < least and threads != Threads(1, 1):
                return
            bins = min(affordable, self.most_bins(machine, threads), max_bins)
            for share in (1,) if machine.device_memory else BLOCK_SHARES:
                layout = self.layout(share * bins, region, threads.computing)
                yield layout, threads, speed
                if math.prod(layout.window) < SMALL_BLOCK_BINS:
                    break

    def _duration(self, machine: Machine, layout: Layout, threads: Threads, speed: float) -> float:
        computing = len(layout) * math.prod(layout.window) * self.nanoseconds / speed
        if machine.device_memory:
            return computing
        touched = self._room(layout) * self._bytes(machine, threads)
        if self.chunks:
            slab = layout.window[layout.outer] / self.shape[layout.outer] * math.prod(self.shape)
            touched += slab * self.stored
        busy = min(1, (len(layout) + 0.5) / threads.computing)
        return computing / busy + FRESH_BYTE_NANOSECONDS * min(touched, machine.budget.memory)
