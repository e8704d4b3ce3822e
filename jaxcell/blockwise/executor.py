"""Run a step on every block, reading the next ones meanwhile."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import chain, islice
from typing import NamedTuple, TypeVar

Task = TypeVar("Task")
Data = TypeVar("Data")
Result = TypeVar("Result")


class Threads(NamedTuple):
    """How many blocks are read and computed at once. No more than their sum is in memory."""

    reading: int
    computing: int


# Two computations fill the gaps that one leaves between its parallel parts.
DEFAULT_THREADS = Threads(1, 2)


def run_blocks(
    blocks: Iterable[Task],
    read: Callable[[Task], Data],
    compute: Callable[[Task, Data], Result],
    threads: Threads = DEFAULT_THREADS,
) -> Iterator[Result]:
    """Yield `compute(block, read(block))` in order."""
    blocks = iter(blocks)
    if len(first := list(islice(blocks, 2))) == 1:  # starting threads would take longer
        yield compute(first[0], read(first[0]))
        return
    readers, computers = map(ThreadPoolExecutor, threads)
    pending: deque[Future[Result]] = deque()

    def finish(block: Task, data: Future[Data]) -> Result:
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
