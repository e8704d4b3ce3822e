"""Processes that make images and patches, because one thread cannot feed an accelerator."""

import gc
import itertools
import math
import mmap
import multiprocessing
import os
import signal
import warnings
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ProcessPoolExecutor
from threading import Thread
from typing import Any

import numpy as np

from jaxcell._core.compiling import on_cpu
from jaxcell.blockwise import Budget
from jaxcell.training.patches import Batch, PatchSampler

MAX_WORKERS, TASKS_PER_WORKER = 15, 2
# Handing a task over takes as long as making a patch.
PATCHES_PER_TASK = 16

_work: Callable[[int], Any]


def worker_count() -> int:
    """None where the CPU trains, because its cores are busy."""
    can_fork = hasattr(os, "fork") and not multiprocessing.current_process().daemon
    return min(Budget.of().cores - 1, MAX_WORKERS) if can_fork and not on_cpu() else 0


def made_ahead[Made](
    work: Callable[[int], Made], numbers: Iterable[int], workers: int
) -> Generator[Made]:
    """`map(work, numbers)`, for work that does not use JAX.

    The workers are forked, so they share the images, and a script needs no guard against being
    imported again.
    """
    if not workers:
        yield from map(work, numbers)
        return
    pool = ProcessPoolExecutor(workers, multiprocessing.get_context("fork"), _begin, (work,))
    pending: deque[Future[Made]] = deque()
    try:
        with warnings.catch_warnings(action="ignore"):  # of threads, which no worker needs
            pool.submit(int)
        for number in numbers:
            pending.append(pool.submit(_do, number))
            if len(pending) >= TASKS_PER_WORKER * workers:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


def _begin(work: Callable[[int], Any]) -> None:
    global _work
    _work = work
    gc.freeze()  # or a worker might free its parent's arrays on the device
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    Thread(target=_end_with_parent, daemon=True).start()


def _end_with_parent() -> None:
    """A worker that outlived a killed run would hold its lock."""
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


def _do(number: int) -> Any:
    return _work(number)


def batches_from(sampler: PatchSampler, first: int, workers: int) -> Generator[Batch]:
    """Those of step `first` and all later ones. They come through shared memory."""
    if not workers:
        yield from map(sampler.batch, itertools.count(first))
        return
    steps = math.ceil(PATCHES_PER_TASK / sampler.config.batch_size)
    like, slots = sampler.batch(first), TASKS_PER_WORKER * workers
    parts = [_shared((slots, steps, *part.shape)) for part in like]

    def fill(task: int) -> int:
        for i in range(steps):
            for part, values in zip(parts, sampler.batch(first + task * steps + i), strict=True):
                part[task % slots, i] = values
        return task % slots

    for slot in made_ahead(fill, itertools.count(), workers):
        for i in range(steps):
            yield Batch(*(part[slot, i].copy() for part in parts))


def _shared(shape: tuple[int, ...]) -> np.ndarray:
    memory = mmap.mmap(-1, 4 * max(math.prod(shape), 1))
    return np.frombuffer(memory, np.float32, math.prod(shape)).reshape(shape)
