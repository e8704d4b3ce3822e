"""Run blocks on the workers of a dask.distributed cluster, each of which reads its own."""

import asyncio
import pickle
import threading
import uuid
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import cached_property
from queue import Empty, SimpleQueue
from typing import Any

import cloudpickle
import distributed

from jaxcell._core import InputError, log
from jaxcell.io.places import name_of

SECONDS_TO_CONNECT = 15
# Workers that joined, or died while idle, are noticed after this long.
SECONDS_BETWEEN_LOOKS = 2


class _Work(distributed.WorkerPlugin):
    """The work on one worker, with what it has cached and compiled. Late workers get it too."""

    def __init__(self, pickled: bytes, at_once: int) -> None:
        self.pickled, self.at_once = pickled, at_once

    def setup(self, worker: Any) -> None:
        self.lock, self.places = threading.Lock(), threading.Semaphore(self.at_once)

    @cached_property
    def work(self) -> Callable[[int], Any]:
        return pickle.loads(self.pickled)

    def run(self, index: int) -> Any:
        with self.lock:
            work = self.work
        with self.places:
            return work(index)


def _run_block(name: str, index: int) -> Any:
    work: Any = distributed.get_worker().plugins[name]
    return work.run(index)


class Cluster:
    def __init__(self, client: distributed.Client) -> None:
        self.client = client

    @classmethod
    @contextmanager
    def connect(cls, address: str) -> Iterator["Cluster"]:
        async def knock() -> None:
            keys = distributed.Security().get_connection_args("client")
            await (await distributed.comm.connect(address, SECONDS_TO_CONNECT, **keys)).close()

        try:
            # A client that fails to connect hangs at exit. A notebook's thread has a loop already.
            with ThreadPoolExecutor(1) as thread:
                thread.submit(asyncio.run, knock()).result()
        except TypeError as error:
            raise InputError(
                f"{name_of(address)} needs certificates. Name them in dask's configuration, under "
                "distributed.comm.tls."
            ) from error
        except (OSError, ValueError) as error:
            raise InputError(
                f"No dask scheduler answers at {name_of(address)}. Check `scheduler`, which is an "
                "address such as tcp://node:8786."
            ) from error
        with distributed.Client(address, set_as_default=False) as client:
            yield cls(client)

    def ask[Outcome](self, question: Callable[[int | None, int], Outcome]) -> list[Outcome]:
        """Each worker's answer, given its memory limit and its number of threads."""
        if not self.client.nthreads():
            log.info("Waiting for a worker")
            self.client.wait_for_workers(1)

        def answer() -> Outcome:
            worker = distributed.get_worker()
            return question(worker.memory_manager.memory_limit, worker.state.nthreads)

        futures = [
            self.client.submit(answer, workers=[worker], allow_other_workers=True, pure=False)
            for worker in self.client.nthreads()
        ]
        return self.client.gather(futures)

    def map[Outcome](
        self, work: Callable[[int], Outcome], indices: Iterable[int], at_once: int
    ) -> Iterator[Outcome]:
        """Yield `work(index)` for each index as it finishes, with `at_once` on each worker.

        A worker takes neighbouring blocks, which share decoded chunks. When it has none left, it
        takes over half of the longest queue. Dask runs again what a dead worker had in hand.
        """
        client, name = self.client, f"jaxcell-{uuid.uuid4().hex}"
        try:
            pickled = cloudpickle.dumps(work)
        except TypeError as error:
            raise InputError(
                f"The image cannot be sent to workers: {error}. Give its path."
            ) from error
        client.register_plugin(_Work(pickled, at_once), name=name)
        finished = SimpleQueue[distributed.Future]()
        queues, running = {"": deque(indices)}, dict[distributed.Future, str]()
        try:
            while running or any(queues.values()):
                workers, load = client.nthreads(), Counter(running.values())
                for worker in workers:
                    for _ in range(at_once - load[worker]):
                        if queue := _queue_of(worker, queues, workers):
                            where = {"workers": [worker], "allow_other_workers": True}
                            task = client.submit(_run_block, name, int(queue.popleft()), **where)
                            running[task] = worker
                            task.add_done_callback(finished.put)
                with suppress(Empty):
                    task = finished.get(timeout=SECONDS_BETWEEN_LOOKS)
                    del running[task]
                    yield task.result()
        except distributed.KilledWorker as error:
            raise InputError(
                "Several workers died on the same block, probably for lack of memory. "
                "Run again with a lower `memory`: finished blocks are kept."
            ) from error
        except (OSError, CancelledError) as error:
            raise InputError(
                "The scheduler was lost. Run again: finished blocks are kept."
            ) from error
        finally:
            with suppress(Exception):  # the cluster may be gone
                client.cancel(list(running))
                client.unregister_worker_plugin(name)


def _queue_of(worker: str, queues: dict[str, deque[int]], alive: Any) -> deque[int]:
    if not queues.get(worker):
        owner = max(queues, key=lambda w: len(queues[w]) * (1 if w in alive else 2))
        count = (len(queues[owner]) + 1) // 2 if owner in alive else len(queues[owner])
        queues[worker] = deque(reversed([queues[owner].pop() for _ in range(count)]))
    return queues[worker]
