"""From a checked job to its searches, with the guesses that they need."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from jaxcell._core import Json, log
from jaxcell.blockwise import Mask, RunRecord, Shard
from jaxcell.blockwise.machines import Machine
from jaxcell.detection.guesses import a_few, choose_diameter, choose_polarity, choose_stretch
from jaxcell.detection.job import Job
from jaxcell.detection.search import Search
from jaxcell.detection.tissue import find_tissue
from jaxcell.io import open_image
from jaxcell.io.views import coarsest
from jaxcell.models import Detector, Frame


def prepare(
    job: Job, machine: Machine, record: RunRecord, compiles: bool = False
) -> dict[str, Search]:
    """A search for each image. If it `compiles`, that goes on meanwhile."""
    model, volumes = job.model, job.images.volumes
    guess = partial(choose_diameter, list(volumes.values()), model, job.cells)
    cells = replace(job.cells, diameter=record.settle("diameter", guess))
    shard = Shard() if job.images.is_folder else job.resources.shard
    searches = {
        name: Search(
            Detector.of(volume, model, cells),
            machine,
            job.masks.get(name),
            part=part,
            measured=job.measured[name],
        )
        for part, (name, volume) in enumerate(volumes.items())
    }
    if not job.finds_tissue:  # shards divide a mask's bounds, and so wait for an automatic one
        searches = {name: replace(search, shard=shard) for name, search in searches.items()}
    for search in searches.values():
        _ = search.plan  # refuses a budget that is too small
    if compiles and not job.finds_tissue and not job.images.is_folder:
        _ = searches[""].compiling

    def frames() -> Iterator[Frame]:
        for search in a_few(list(searches.values())):
            yield search.frame
            if len(searches) > 1:
                search.release()

    dark = record.settle("dark", lambda: choose_polarity(frames(), model, cells.dark))
    cells = replace(cells, dark=dark)
    stretch = record.settle("stretch", lambda: choose_stretch(frames(), model, cells))
    for name, search in searches.items():
        if dark != search.detector.dark or stretch != cells.stretch:
            detector = Detector.of(volumes[name], model, replace(cells, stretch=stretch))
            searches[name] = search = search.with_detector(detector)
        if job.finds_tissue:
            found = record.settle(f"tissue-{search.part}", partial(_tissue, job, name, search))
            mask = Mask(np.array(found["edges"]), tuple(found["shape"]), search.volume.shape)
            searches[name] = replace(search, mask=mask, shard=shard)
    return searches


def _tissue(job: Job, name: str, search: Search) -> Json:
    volume, dark, diameter = search.volume, search.detector.dark, search.detector.grid.diameter
    levels = search.frame.levels_of(search.frame.sample.tiles, dark)
    search.release()
    coarser = job.images.how.coarser_levels(job.images.sources[name]) if volume.chunks else ()
    overview = coarsest(volume, coarser, diameter / 2).grey
    tissue = find_tissue(overview, diameter, dark, levels, job.budget)
    log.info("%s: %.0f%% looks like tissue", volume.name, 100 * tissue.mean())
    mask = Mask.read(open_image(tissue), volume.shape)
    return {"edges": mask.edges.tolist(), "shape": mask.shape}
