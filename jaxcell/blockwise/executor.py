"""Do a task to every block, reading the next ones meanwhile."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from itertools import chain, islice
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

import numpy as np

from jaxcell._core.progress import BlockProgress
from jaxcell.blockwise.layout import Block, Layout

if TYPE_CHECKING:
    from jaxcell.blockwise.cluster import Cluster


class Threads(NamedTuple):
    """How many blocks are read and computed at once. No more than their sum is in memory."""

    reading: int
    computing: int


# Two computations fill the gaps that one leaves between its parallel parts.
DEFAULT_THREADS = Threads(1, 2)


def run_blocks[Task, Data, Outcome](
    blocks: Iterable[Task],
    read: Callable[[Task], Data],
    compute: Callable[[Task, Data], Outcome],
    threads: Threads = DEFAULT_THREADS,
) -> Iterator[Outcome]:
    """Yield `compute(block, read(block))` in order."""
    blocks = iter(blocks)
    if len(first := list(islice(blocks, 2))) == 1:  # starting threads would take longer
        yield compute(first[0], read(first[0]))
        return
    readers, computers = map(ThreadPoolExecutor, threads)
    pending: deque[Future[Outcome]] = deque()

    def finish(block: Task, data: Future[Data]) -> Outcome:
        return compute(block, data.result())

    try:
        for block in chain(first, blocks):
            pending.append(computers.submit(finish, block, readers.submit(read, block)))
            if len(pending) >= sum(threads):
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        computers.shutdown(cancel_futures=True)
        readers.shutdown(cancel_futures=True)


class BlockTask(Protocol):
    """What is done to each block of a layout. For a cluster, it can be pickled until first used."""

    @property
    def layout(self) -> Layout: ...

    def read(self, block: Block) -> Any: ...

    def compute(self, block: Block, data: Any) -> Any: ...


def dispatch(
    task: BlockTask,
    indices: np.ndarray,
    threads: Threads,
    cluster: "Cluster | None",
    progress: BlockProgress,
) -> Iterator[Any]:
    """Yield the results of these blocks, from this machine or from a cluster."""
    if cluster:
        results = cluster.map(partial(_read_and_compute, task), indices, threads.computing)
    else:
        results = run_blocks(
            map(task.layout.__getitem__, indices), task.read, task.compute, threads
        )
    for result in results:
        yield result
        progress.advance()


def _read_and_compute(task: BlockTask, index: int) -> Any:
    return task.compute(task.layout[index], task.read(task.layout[index]))
