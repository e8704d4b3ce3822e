"""A job on its way to its cells: searching, waiting for other shards, merging and writing."""

import itertools
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from jaxcell._core import Cells, InputError, Json, Progress, Stopwatch, listed, log
from jaxcell.blockwise import Results, RunRecord, Shard
from jaxcell.blockwise.pyramid import write_pyramid
from jaxcell.detection.folder import is_small, share_windows, side_by_side
from jaxcell.detection.job import Job
from jaxcell.detection.merge import spooled
from jaxcell.detection.preparation import prepare
from jaxcell.detection.search import Search
from jaxcell.io import recorded_name
from jaxcell.io.cell_tables import TableOutput, read_record, record_path
from jaxcell.io.folders import points_in
from jaxcell.io.formats import open_source
from jaxcell.io.outputs import jaxcell_version, writing
from jaxcell.io.places import fingerprint_of, is_url
from jaxcell.models import Model
from jaxcell.models.choice import BUNDLED

if TYPE_CHECKING:
    from jaxcell.blockwise.cluster import Cluster

MAX_SHARDS_NAMED, MAX_BLOCKS_CHECKED = 50, 16
# Within a folder of tables, for those whose images are gone.
REMOVED = "removed"

# Of one image, of a folder by stem, or None for a shard that is not the last to finish.
Detected = Cells | dict[str, Cells] | None


class Run(NamedTuple):
    """A job that is under way. `done` holds the finished blocks."""

    searches: dict[str, Search]
    record: RunRecord
    done: Results
    cluster: "Cluster | None"


@dataclass
class Detection:
    """`segment` adds to `identity`, `check` and `finish`."""

    job: Job

    @property
    def identity(self) -> Json:
        return self.job.identity if self.job.output else {}

    def check(self, searches: dict[str, Search]) -> None:
        """The last look before the long work."""

    def run(self) -> Detected:
        job, shard, watch = self.job, self.job.resources.shard, Stopwatch()
        opening = RunRecord.open(job.output, self.identity, shard, job.budget.scratch)
        with job.resources.connect() as cluster, opening as record:
            machine = job.resources.machine(job.budget, cluster)
            searches = prepare(job, machine, record, compiles=cluster is None)
            self.check(searches)
            self._search(Run(searches, record, record.results(), cluster))
            with record.finishing() as is_ours:
                if not is_ours:
                    log.info("Shard %s is done, and another has written the result", shard)
                    return None
                run = Run(searches, record, record.results(), cluster)
                if not self._is_complete(run):
                    return None
                # Only now, so that an unreadable image leaves no folder that looks complete.
                with ExitStack() as maps:
                    for name, output in job.maps.items():
                        folder = maps.enter_context(output.writing(record.folder))
                        write_pyramid(folder, searches[name].probability(run.done), job.budget)
                    found = self.finish(run)
                record.end()
        if job.output and job.images.is_folder:
            self._set_aside_removed(job.output.parent)
        log.info("%s: %d cells in %s", job.images.name, sum(map(len, found.values())), watch)
        return found.get("", found)

    def _set_aside_removed(self, folder: Path) -> None:
        """Or later commands would count the table of an image that has left its folder."""
        images = Path(self.job.images.name).resolve()
        for name, table in points_in(folder).items():
            source = name not in self.job.tables and read_record(table).get("input")
            if source and Path(source).parent == images:
                places = (folder / REMOVED / f"{n}" for n in itertools.count(1))
                place = next(each for each in places if not (each / table.name).exists())
                with writing(place):
                    place.mkdir(parents=True, exist_ok=True)
                    for path in table, record_path(table):
                        path.rename(place / path.name)
                log.warning("%s has no image any more, and was moved to %s", table.name, place)

    def _by_size(self, searches: Iterable[Search], run: Run) -> tuple[list[Search], list[Search]]:
        """Those that can go side by side, and the others."""
        small, large = list[Search](), list[Search]()
        for search in searches:
            goes_along = self.job.images.is_folder and not run.cluster and is_small(search)
            (small if goes_along else large).append(search)
        return small, large

    def _search(self, run: Run) -> None:
        job, progress = self.job, Progress("Folder")
        own = [s for s in run.searches.values() if job.is_assigned(s.part, job.resources.shard)]
        names, (small, large) = list(run.searches), self._by_size(own, run)
        small_parts = {search.part for search in small}

        def search_one(search: Search) -> None:
            source = job.images.sources[names[search.part]]
            check = partial(search.check_finished, run.record, run.done)
            # A small image is read again in less time than its note takes to write.
            is_small = search.part in small_parts
            if run.record.is_shared and not is_small and (fingerprint := fingerprint_of(source)):
                run.record.settle(f"checked-{search.part}-{fingerprint}", check)
            else:  # every shard would read all of a bucket
                check(MAX_BLOCKS_CHECKED if is_url(source) else None)
            search.run(run.record, run.done, bool(job.maps), run.cluster, is_small)
            search.release()

        for number, (search, _) in enumerate(
            side_by_side(search_one, share_windows(small), large), 1
        ):
            progress.update(number / len(own), search.volume.name)

    def _is_complete(self, run: Run) -> bool:
        """Whether every shard is in. If not, say which are missing."""
        job, total, missing = self.job, self.job.resources.shard.total, set()
        for search in run.searches.values():
            own = run.done.of_part(search.part)
            if not own.covers(search.region):
                missing |= {
                    shard
                    for shard in (Shard(number, total) for number in range(1, total + 1))
                    if job.is_assigned(search.part, shard)
                    and (job.images.is_folder or not own.covers(search.share(shard)))
                }
        if missing and total == 1:
            raise InputError(f"Part of {run.record.folder} was lost during the run. Run it again.")
        if missing:
            names = [
                f"{s} (or 0/{total})" if s.number == total else str(s) for s in sorted(missing)
            ]
            waiting = listed(names, MAX_SHARDS_NAMED)
            log.warning("This shard is done. The result waits for the missing: %s", waiting)
        return not missing

    def finish(self, run: Run) -> dict[str, Cells]:
        names = list(run.searches)

        def merge(search: Search) -> Cells:
            return self.merged(run, names[search.part], self.job.tables.get(names[search.part]))

        merged = side_by_side(merge, *self._by_size(run.searches.values(), run))
        found = {search.part: cells for search, cells in merged}
        return {name: found[part] for part, name in enumerate(names)}

    def merged(self, run: Run, name: str, table: TableOutput | None) -> Cells:
        job, search, progress = self.job, run.searches[name], Progress("Merging")
        volume = search.volume
        facts = {
            "jaxcell": jaxcell_version(),
            "input": recorded_name(job.images.sources[name]),
            **replace(job.images.how, channels=volume.channels).options,
            "colour": volume.channels.colour,
            "mask": "auto" if job.finds_tissue else recorded_name(job.mask),
            "model": _describe(search.detector.model),
            **search.facts(run.record, run.done),
        }
        if (how := job.images.how).level:
            facts["finest_shape"] = open_source(job.images.sources[name], 0, how.series).space_shape

        def pieces() -> Iterator[np.ndarray]:
            for rows in search.rows(run.done, job.budget):
                progress.update(rows["positions"][:, 0].max(initial=0) / volume.shape[0])
                yield rows

        with ExitStack() as outputs:
            cells = self.collect(pieces(), search.row_type, facts, table, outputs, run.record)
            facts["searched"] = search.searched(run.done, cells.positions)
        if not len(cells):
            top, threshold = facts["top_score"], facts["detector"]["threshold"]
            why = (
                " What passed it was an edge, noise or outside the mask." if top > threshold else ""
            )
            message = "%s: no cells. The top score is %.3g and the threshold %.3g.%s"
            log.warning(message, volume.name, top, threshold, why)
        elif job.images.is_folder:
            log.info("%s: %d cells", volume.name, len(cells))
        return cells

    def collect(
        self,
        pieces: Iterable[np.ndarray],
        dtype: np.dtype,
        facts: Json,
        table: TableOutput | None,
        outputs: ExitStack,
        record: RunRecord,
    ) -> Cells:
        """The cells of some arrays of rows. Their table takes its place when `outputs` ends."""
        as_cells = partial(Cells.of, voxel_size=facts["voxel_size"], record=facts)
        if table:
            first = as_cells(np.empty(0, dtype))
            append = outputs.enter_context(table.writing(facts, record.folder, first))
            pieces = (append(as_cells(rows)) or rows for rows in pieces)
        cells = as_cells(spooled(pieces, dtype, self.job.budget))
        facts["cells"] = len(cells)
        return cells


def _describe(model: Model | None) -> Json | None:
    if model is None:
        return None
    card, is_bundled = model.card, model.path and model.path.parent == BUNDLED
    return {
        "path": "bundled" if is_bundled else model.path and str(model.path.resolve()),
        "architecture": asdict(card.architecture),
        "voxel_size": card.voxel_size,
        "diameter": card.diameter,
        "weights": model.weights_digest,
        "seed": card.training["seed"],
        "steps": card.training["steps"],
    }
