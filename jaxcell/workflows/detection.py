"""`jaxcell detect`."""

from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import asdict, dataclass
from functools import cache
from importlib.metadata import version
from itertools import compress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxcell.blockwise import Results, RunRecord, Shard
from jaxcell.blockwise.pyramid import PyramidWriter
from jaxcell.detection import Model
from jaxcell.detection.folder import is_small, share_windows, side_by_side
from jaxcell.detection.merge import spooled
from jaxcell.detection.model import BUNDLED
from jaxcell.detection.search import Search
from jaxcell.errors import InputError
from jaxcell.io.cells import writing_cells
from jaxcell.io.ome_zarr import Pyramid
from jaxcell.io.outputs import atomic
from jaxcell.io.places import recorded_name
from jaxcell.points import Cells, row_type
from jaxcell.progress import Progress, Stopwatch, listed, log
from jaxcell.workflows.request import Request
from jaxcell.workflows.searches import connect, machine_for, prepare

if TYPE_CHECKING:
    from jaxcell.blockwise.cluster import Cluster

MAX_SHARDS_NAMED = 50


def detect(
    image: Any,
    output: str | Path | None = None,
    *,
    model: str | Path | Model | None = None,
    voxel_size: Any = None,
    diameter: float | None = None,
    dark: bool | None = None,
    threshold: float | None = None,
    axes: str | None = None,
    channel: Any = None,
    background_channel: int | None = None,
    level: int = 0,
    time: int | None = None,
    mask: Any = None,
    probability: str | Path | None = None,
    memory: str | int | None = None,
    scratch: str | Path | None = None,
    shard: str | None = None,
    scheduler: str | None = None,
    centres: str | None = None,
) -> Cells | dict[str, Cells] | None:
    """Find the cells in a path, URL or array, and write them to the table `output`.

    `model` is a model, its folder, or "none" for the blob detector alone; by default the bundled
    model runs, and guesses `diameter` and `dark` if need be. These two and `threshold` override a
    trained model's. A folder of images gives a dict by stem, and `output` is then a folder.
    `channel` is one or several, and `background_channel` the autofluorescence; a trained model
    knows its own.
    `centres` replaces the difference of Gaussians by "components", or by "min-max" with no model.

    With an `output`, a call that was stopped continues when it is made again. A `shard` such as
    "3/16" gives None, unless it is the last to finish.
    """
    return Detection(Request(**locals())).run()


@dataclass
class Detection:
    """A request on its way to its cells. `segment` adds to `check` and `finish`."""

    request: Request

    def run(self) -> Cells | dict[str, Cells] | None:
        request, watch = self.request, Stopwatch()
        if request.output is None:
            opening = RunRecord.temporary(request.budget.scratch)
        else:
            opening = RunRecord.open(request.folder, request.identity, request.share)
        with connect(request.scheduler) as cluster, opening as record:
            searches, dark = prepare(request, machine_for(request, cluster), record)
            self.check(searches)
            self._search(list(searches.values()), record, dark, cluster)
            with record.finishing() as is_ours:
                if not is_ours:
                    message = "Shard %s is done, and another has written %s"
                    log.info(message, request.share, request.output)
                    return None
                done = record.results()
                if not _is_complete(request, searches, done):
                    return None
                # Only now, so that an unreadable image leaves no folder that looks complete.
                with ExitStack() as maps:
                    for name, path in request.maps.items():
                        folder = maps.enter_context(atomic(path, record.folder))
                        volume = searches[name].probability(done)
                        PyramidWriter(Pyramid(volume), lambda v=volume: v, request.budget).write(
                            folder
                        )
                    found = self.finish(searches, record, done, dark, cluster)
                record.end()
        log.info("%s: %d cells in %s", request.name, sum(map(len, found.values())), watch)
        return found if request.is_folder else found[""]

    def _search(
        self, searches: list[Search], record: RunRecord, dark: bool, cluster: "Cluster | None"
    ) -> None:
        request, done, progress = self.request, record.results(), Progress("Folder")
        own = [search for search in searches if request.falls_to(request.share, search.part)]
        small = [request.is_folder and not cluster and is_small(search) for search in own]
        share_windows(list(compress(own, small)))

        def run(search: Search) -> None:
            search.run(record, done, dark, bool(request.maps), cluster)
            search.release()

        for number, (search, _) in enumerate(side_by_side(run, own, small), 1):
            progress.update(number / len(own), search.volume.name)

    def check(self, searches: dict[str, Search]) -> None:
        """The last look before the long work."""

    def finish(
        self,
        searches: dict[str, Search],
        record: RunRecord,
        done: Results,
        dark: bool,
        cluster: "Cluster | None",
    ) -> dict[str, Cells]:
        request, names = self.request, list(searches)

        def merge(search: Search) -> Cells:
            name = names[search.part]
            return merged_cells(request, name, search, record, done, dark, request.tables.get(name))

        every = list(searches.values())
        small = [request.is_folder and is_small(search) for search in every]
        found = {search.part: cells for search, cells in side_by_side(merge, every, small)}
        return {name: found[part] for part, name in enumerate(names)}


@cache
def _version() -> str:
    return version("jaxcell")


def _is_complete(request: Request, searches: dict[str, Search], done: Results) -> bool:
    """Whether every shard is in. If not, say which are missing."""
    total, missing = request.share.total, set()
    shards = [Shard(number, total) for number in range(1, total + 1)]
    for search in searches.values():
        own = done.of_part(search.part)
        if not own.covers(search.region):
            missing |= {
                shard
                for shard in shards
                if request.falls_to(shard, search.part)
                and (request.is_folder or not own.covers(search.share(shard)))
            }
    if missing and total == 1:
        raise InputError(f"Part of {request.folder} was lost during the run. Run it again.")
    if missing:
        names = [f"{s} (or 0/{total})" if s.number == total else str(s) for s in sorted(missing)]
        waiting = listed(names, MAX_SHARDS_NAMED)
        log.warning("This shard is done. %s waits for the missing: %s", request.output, waiting)
    return not missing


def merged_cells(
    request: Request,
    name: str,
    search: Search,
    record: RunRecord,
    done: Results,
    dark: bool,
    table: Path | None,
) -> Cells:
    volume, dtype = search.volume, row_type(search.volume.ndim)
    facts = {
        "jaxcell": _version(),
        "input": recorded_name(request.images[name]),
        **{option: getattr(request, option) for option in ("axes", "level", "time")},
        **volume.channels.options,
        "colour": volume.channels.colour,
        "mask": "auto" if request.finds_tissue else recorded_name(request.mask),
        "model": _describe(search.model),
        **search.facts(record, done, dark),
    }
    with ExitStack() as writing:
        write = None
        if table:
            request.check_table(name)  # again: it may have been corrected while the run went on
            write = writing.enter_context(writing_cells(table, facts, record.folder, dtype))

        def pieces() -> Iterator[np.ndarray]:
            progress = Progress("Merging")
            for rows in search.rows(done, request.budget):
                progress.update(rows["positions"][:, 0].max(initial=0) / volume.shape[0])
                yield rows

        rows = spooled(pieces(), dtype, request.budget, write)
        facts["cells"] = len(rows)
    if not len(rows):
        top, threshold = facts["top_score"], facts["detector"]["threshold"]
        why = " What passed it was an edge, noise or outside the mask." * (top > threshold)
        message = "%s: no cells. The top score is %.3g and the threshold %.3g.%s"
        log.warning(message, volume.name, top, threshold, why)
    elif request.is_folder:
        log.info("%s: %d cells", volume.name, len(rows))
    return Cells.of(rows, volume.known_voxel_size, facts)


def _describe(model: Model | None) -> dict[str, Any] | None:
    if model is None:
        return None
    card, is_bundled = model.card, model.path and model.path.parent == BUNDLED
    return {
        "path": "bundled" if is_bundled else model.path and str(model.path.resolve()),
        "architecture": asdict(card.architecture),
        "voxel_size": card.voxel_size,
        "diameter": card.diameter,
        "seed": card.training["seed"],
        "steps": card.training["steps"],
    }
