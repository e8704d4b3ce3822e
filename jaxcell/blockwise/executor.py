"""Run a step on every block, reading the next ones meanwhile."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

Task = TypeVar("Task")
Data = TypeVar("Data")
Result = TypeVar("Result")

# Two computations in flight fill the gaps that one leaves between its parallel parts.
COMPUTING = 2
READING = 1


def run_blocks(
    blocks: Iterable[Task], read: Callable[[Task], Data], compute: Callable[[Task, Data], Result]
) -> Iterator[Result]:
    """Yield `compute(block, read(block))` in order, with a bounded number of blocks in memory."""
    readers, computers = ThreadPoolExecutor(READING), ThreadPoolExecutor(COMPUTING)
    pending: deque[Future[Result]] = deque()

    def finish(block: Task, data: Future[Data]) -> Result:
        return compute(block, data.result())

    try:
        for block in blocks:
            pending.append(computers.submit(finish, block, readers.submit(read, block)))
            if len(pending) >= COMPUTING + READING:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        computers.shutdown(cancel_futures=True)
        readers.shutdown(cancel_futures=True)
