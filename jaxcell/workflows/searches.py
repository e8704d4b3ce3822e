"""From a checked request to its searches, with the guesses that they need."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxcell.blockwise import Budget, Mask, RunRecord, Shard
from jaxcell.detection.frame import Frame
from jaxcell.detection.guesses import some
from jaxcell.detection.plan import Machine
from jaxcell.detection.search import Search
from jaxcell.detection.tissue import find_tissue
from jaxcell.errors import import_extra
from jaxcell.io import Volume, open_image
from jaxcell.io.formats import open_source
from jaxcell.io.views import coarsest
from jaxcell.progress import log
from jaxcell.workflows.models import choose_diameter, choose_polarity
from jaxcell.workflows.request import Request

if TYPE_CHECKING:
    from jaxcell.blockwise.cluster import Cluster

# Dask pauses a worker at 80% of its limit.
WORKER_SHARE = 0.7


def connect(address: str | None) -> "AbstractContextManager[Cluster | None]":
    if address is None:
        return nullcontext()
    import_extra("distributed", "cluster")
    from jaxcell.blockwise.cluster import Cluster

    return Cluster.connect(address)


def machine_for(request: Request, cluster: "Cluster | None") -> Machine:
    """This one, or the cluster's smallest worker."""
    if cluster is None:
        return Machine.here(request.budget)
    workers = cluster.ask(partial(_worker_machine, request.memory, request.scratch))
    return min(workers, key=lambda machine: (machine.device_memory or 0, machine.budget.memory))


def _worker_machine(memory: Any, scratch: Any, limit: int | None, threads: int) -> Machine:
    budget = Budget.of(memory or (WORKER_SHARE * limit if limit else None), scratch)
    return Machine.here(replace(budget, cores=min(threads, budget.cores)))


def prepare(
    request: Request, machine: Machine, record: RunRecord
) -> tuple[dict[str, Search], bool]:
    """A search for each image, and whether the cells are dark."""
    model, volumes = request.network, request.volumes
    diameter = record.settle(
        "diameter",
        lambda: choose_diameter(list(volumes.values()), model, request.diameter, request.dark),
    )

    def search_each(masks: dict[str, Mask], shard: Shard | None) -> dict[str, Search]:
        return {
            name: Search(
                volume,
                model,
                machine,
                diameter,
                request.threshold,
                masks.get(name),
                shard,
                part,
                min_max=request.centres == "min-max",
            )
            for part, (name, volume) in enumerate(volumes.items())
        }

    shard = None if request.is_folder else request.share
    # Shards divide the mask's bounds, so they have to wait for an automatic one.
    searches = search_each(request.masks, None if request.finds_tissue else shard)
    for search in searches.values():
        _ = search.plan  # refuses a budget that is too small

    def frames() -> Iterator[Frame]:
        for search in some(list(searches.values())):
            yield search.reader
            if len(searches) > 1:
                search.release()

    dark = record.settle("dark", lambda: choose_polarity(frames(), model, request.dark))
    if request.finds_tissue:
        masks = {}
        for name, search in searches.items():
            found = record.settle(
                f"tissue-{search.part}", partial(_tissue, request, name, search, dark)
            )
            masks[name] = Mask(np.array(found["edges"]), tuple(found["shape"]), search.volume.shape)
        searches = search_each(masks, shard)
    for search in searches.values():
        search.take_model(dark)
    return searches, dark


def _tissue(request: Request, name: str, search: Search, dark: bool) -> dict[str, Any]:
    diameter, levels = search.frame.grid.diameter, search.levels(dark)
    search.release()
    tissue = find_tissue(_overview(request, name, diameter), diameter, dark, levels, request.budget)
    log.info("%s: %.0f%% looks like tissue", search.volume.name, 100 * tissue.mean())
    mask = Mask.read(open_image(tissue), search.volume.shape)
    return {"edges": mask.edges.tolist(), "shape": mask.shape}


def _overview(request: Request, name: str, diameter: float) -> Volume:
    """One in which a voxel is no larger than half a cell."""
    volume, image = request.volumes[name], request.images[name]
    levels = open_source(image).levels if volume.chunks else 1
    coarser = (request.open(name, level) for level in range(request.level + 1, levels))
    return coarsest(volume, coarser, diameter / 2).grey
