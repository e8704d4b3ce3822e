"""The machine that does the blocks: this one, or the workers of a cluster."""

from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import jax

from jaxcell._core import PathLike, import_extra
from jaxcell._core.compiling import on_cpu
from jaxcell.blockwise.budget import Budget
from jaxcell.blockwise.executor import Threads
from jaxcell.blockwise.shards import Shard

if TYPE_CHECKING:
    from jaxcell.blockwise.cluster import Cluster

# Measured, and checked by bench/whole_brain.py: Python, JAX and compiling, and CUDA's libraries.
RUNTIME_BYTES, BYTES_PER_CORE = 830_000_000, 20_000_000
ACCELERATOR_RUNTIME_BYTES = 2_500_000_000
MAX_CPU_BLOCKS_AT_ONCE = 16
# Taken for an accelerator that does not tell its memory.
UNKNOWN_DEVICE_BYTES = 4 << 30

# Dask pauses a worker at 80% of its limit.
WORKER_SHARE = 0.7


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
        if on_cpu():
            return cls(budget, len(devices), None)
        stats = (device.memory_stats() or {} for device in devices)
        return cls(
            budget, len(devices), min(s.get("bytes_limit", UNKNOWN_DEVICE_BYTES) for s in stats)
        )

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
class Resources:
    """What a user says of the machine. `detect` describes the fields."""

    memory: str | int | None = None
    scratch: PathLike | None = None
    shard: Shard = Shard()
    scheduler: str | None = None

    def connect(self) -> "AbstractContextManager[Cluster | None]":
        if self.scheduler is None:
            return nullcontext()
        import_extra("distributed", "cluster")
        from jaxcell.blockwise.cluster import Cluster

        return Cluster.connect(self.scheduler)

    def machine(self, budget: Budget, cluster: "Cluster | None") -> Machine:
        """This one, or the cluster's smallest worker."""
        if cluster is None:
            return Machine.here(budget)
        workers = cluster.ask(self._worker)
        return min(workers, key=lambda machine: (machine.device_memory or 0, machine.budget.memory))

    def _worker(self, limit: int | None, threads: int) -> Machine:
        budget = Budget.of(self.memory or (WORKER_SHARE * limit if limit else None), self.scratch)
        return Machine.here(replace(budget, cores=min(threads, budget.cores)))
