"""The memory, cores and scratch disk that a run may use."""

import math
import os
import re
import shutil
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import psutil

from jaxcell._core import InputError, PathLike, Shape, in_bytes
from jaxcell.io import Volume
from jaxcell.io.cache import Caching, unit_of

DEFAULT_SHARE = 0.5
MAX_DECODERS = 16
# A codec holds the file, 32-bit intermediates and its result.
DECODING_COPIES = 5
# Decoding each voxel more often than this is worth a detour through scratch disk.
MAX_DECODINGS = 4.0


@dataclass(frozen=True)
class Budget:
    """`scratch` is None for the temporary folder of whichever machine does the work."""

    memory: int
    cores: int
    scratch: Path | None
    free_disk: int

    @classmethod
    def of(cls, memory: Any = None, scratch: PathLike | None = None) -> "Budget":
        """By default half of what the machine, container or job allows."""
        limit = memory_limit()
        wanted = int(DEFAULT_SHARE * limit) if memory is None else parse_bytes(memory)
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
        folder = Path(scratch or tempfile.gettempdir()).absolute()
        if not (folder.is_dir() and os.access(folder, os.W_OK)):
            raise InputError(f"{folder} is not a folder that can be written to. Check `scratch`.")
        free = shutil.disk_usage(folder).free
        return cls(min(wanted, limit), cores or 1, folder if scratch else None, free)

    def require(self, least: float, name: str) -> None:
        if least > self.memory:
            raise InputError(
                f"{in_bytes(self.memory)} of memory is too little for one block of {name}. "
                f"Give `memory={in_bytes(least)!r}` or more."
            )

    def decoders(self, volume: Volume, room: float) -> int:
        """How many chunks can be decoded side by side in `room` bytes."""
        most = min(self.cores, MAX_DECODERS)
        return int(np.clip(room // max(decoding_bytes(volume), 1), 1, most))

    def caching(
        self, volume: Volume, window: Shape, outer: int, room: float, ahead: int = 0
    ) -> Caching | None:
        """How to keep chunks between reads of `window` voxels, in `room` bytes of memory.

        A slab of windows is kept if it can be, so that each chunk is decoded once, and with it up
        to `ahead` planes that were read before their turn.
        """
        if volume.chunks is None:
            return None
        unit, shape = np.array(unit_of(volume)), np.array(volume.shape)
        whole = np.ceil(shape / unit) * unit
        touched = np.minimum((np.ceil(np.subtract(window, 1) / unit) + 1) * unit, whole)
        plane = int(whole.prod() / whole[outer]) * volume.dtype.itemsize
        slab = plane * int(touched[outer])
        roomy = plane * int(min(touched[outer] + ahead, whole[outer]))
        decoders = self.decoders(volume, room / 2)
        room -= decoders * decoding_bytes(volume)
        across = np.delete(np.minimum(unit + window - 1, shape) / np.minimum(window, shape), outer)
        if slab <= room or (across.prod() <= MAX_DECODINGS and not volume.sequential):
            return Caching(int(np.clip(room, 0, roomy)), decoders, outer)
        free = self.free_disk
        if free < slab:
            raise InputError(
                f"{volume.name} is stored in whole planes, and a slab of them needs "
                f"{in_bytes(slab)}, but {self.scratch or 'the scratch disk'} has "
                f"{in_bytes(free)} free. Give another `scratch` or more `memory`."
            )
        return Caching(max(slab, min(roomy, free // 2)), decoders, outer, True, self.scratch)


def decoding_bytes(volume: Volume) -> int:
    if volume.chunks is None:
        return 0
    return DECODING_COPIES * math.prod(unit_of(volume)) * volume.dtype.itemsize


def parse_bytes(value: Any) -> int:
    """A number of bytes, or a size as people type it.

    >>> [parse_bytes(size) for size in ("2GB", "1,5 g", "512MiB", 10**9)]
    [2000000000, 1500000000, 536870912, 1000000000]
    """
    if isinstance(value, int | float) and 0 < value < math.inf:
        return int(value)
    match = re.fullmatch(
        r"(\d+(?:\.\d*|,\d\d?)?|\.\d+)\s*([kmgt])(i?)b?", str(value).strip().lower()
    )
    if not match:
        raise InputError(f"`memory` must be a size with its unit, such as 8GB, not {value!r}.")
    unit = (1024 if match[3] else 1000) ** ("kmgt".index(match[2]) + 1)
    return int(float(match[1].replace(",", ".")) * unit)


def memory_limit(root: Path = Path("/")) -> int:
    """The machine's memory, or less if a control group says so, as in Docker and SLURM."""
    limits, groups = [psutil.virtual_memory().total], root / "proc/self/cgroup"
    for line in groups.read_text().splitlines() if groups.exists() else []:
        _, controller, name = line.split(":", 2)
        group = Path(name.lstrip("/"))
        for folder in group, *group.parents:
            for limit in "memory.max", "memory.limit_in_bytes":
                file = root / "sys/fs/cgroup" / controller / folder / limit
                if file.exists() and (text := file.read_text().strip()).isdigit():
                    limits.append(int(text))
    return min(limits)
