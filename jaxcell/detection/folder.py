"""Many small images: they share a few compilations, and run side by side."""

import math
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from jaxcell.blockwise import Threads, run_blocks
from jaxcell.detection.search import Search

# By rank, the bins that could be searched in the time that one more shape takes to compile.
COMPILING_BINS = {2: 1.5e7, 3: 6e6}
# And in the time that it takes to set a block going.
BLOCK_BINS = 60_000
# Each image is also held whole, with its sample and the filters of its levels.
BYTES_PER_VOXEL = 40
MAX_AT_ONCE, MAX_BINS = 16, 1 << 21
MAX_SHAPES_TRIED = 300


def _at_once(search: Search) -> int:
    """One more than the cores, which fills the waits for the disk."""
    return min(search.machine.budget.cores + 1, MAX_AT_ONCE)


def is_small(search: Search) -> bool:
    plan, machine = search.plan, search.machine
    own = plan.peak - machine.runtime + BYTES_PER_VOXEL * math.prod(search.volume.shape)
    return (
        math.prod(search.detector.frame.bins) <= MAX_BINS
        and _at_once(search) * own < machine.budget.memory - machine.runtime
    )


def share_windows(searches: Sequence[Search]) -> list[Search]:
    """Pad or cut small images to a few shapes, each of which saves more than it costs."""
    kinds: dict[object, list[Search]] = {}
    shared = []
    for search in searches:
        frame = search.detector.frame
        kinds.setdefault((frame.grid, frame.view.dtype), []).append(search)
    for alike in kinds.values():
        layouts = [search.plan.layout for search in alike]
        shapes = np.unique([layout.window for layout in layouts], axis=0)
        shapes = shapes[:: -(-len(shapes) // MAX_SHAPES_TRIED)]
        work = np.array([layout.work_with(shapes, BLOCK_BINS) for layout in layouts])
        chosen, least = list[int](), np.full(len(alike), np.inf)
        while True:
            # An image that fits no shape so far would need one of its own.
            price = COMPILING_BINS[shapes.shape[1]]
            own = np.minimum(least, price + np.array([math.prod(each.window) for each in layouts]))
            gains = np.maximum(own[:, None] - work, 0).sum(axis=0)
            if gains.max() < price:
                break
            chosen.append(int(gains.argmax()))
            least = np.minimum(least, work[:, chosen[-1]])
        for search, costs, limit in zip(alike, work[:, chosen], own, strict=True):
            if costs.min(initial=np.inf) <= limit:
                search = search.in_window(tuple(shapes[chosen[costs.argmin()]].tolist()))
            shared.append(search)
    return shared


def side_by_side[Outcome](
    work: Callable[[Search], Outcome], small: Sequence[Search], large: Sequence[Search]
) -> Iterator[tuple[Search, Outcome]]:
    """The small ones several at a time, and then the large ones one by one."""
    if small:
        threads = Threads(1, _at_once(small[0]))
        yield from run_blocks(small, lambda search: search, lambda s, _: (s, work(s)), threads)
    yield from ((search, work(search)) for search in large)
