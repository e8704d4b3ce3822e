"""A detection that goes on to outline its cells, and writes tables, label images and polygons."""

from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass, replace

import numpy as np

from jaxcell._core import Cells, InputError, Json, PathLike
from jaxcell._core.cells import MEASURES, row_type
from jaxcell._core.classes import CLASS
from jaxcell.blockwise import Results
from jaxcell.blockwise.pyramid import write_pyramid
from jaxcell.detection.pipeline import Detection, Run
from jaxcell.detection.search import Search
from jaxcell.io import Output, Volume
from jaxcell.io.drawings import Outline, write_geojson, write_roi_set, write_tiff
from jaxcell.io.located import finest_zoom
from jaxcell.io.ome_zarr import ZARR_SUFFIXES
from jaxcell.io.places import relative_path
from jaxcell.segmentation.outlining import Outlining

GROWTHS = ("competitive", "watershed")
LABEL_SUFFIXES = (".tif", ".tiff", ".zarr")
OUTLINE_WRITERS = {".geojson": write_geojson, ".zip": write_roi_set}
ROWS_AT_ONCE = 50_000
# Without an output, a label image of up to this share of the budget is returned.
LABELS_SHARE = 0.1


@dataclass
class Segmentation(Detection):
    labels: PathLike | None
    outlines: PathLike | None
    growth: str

    def __post_init__(self) -> None:
        job, images = self.job, self.job.images
        maps = [output.path.resolve() for output in job.maps.values()]
        self.label_images = {
            name: Output(path, "label image", LABEL_SUFFIXES, job.inputs(name) + maps)
            for name, path in images.outputs(self.labels, "_labels.tif").items()
        }
        self.outline_files = {
            name: Output(path, "file of outlines", tuple(OUTLINE_WRITERS), job.inputs(name))
            for name, path in images.outputs(self.outlines, ".geojson").items()
        }
        if any(images.volumes[name].ndim == 3 for name in self.outline_files):
            raise InputError("`outlines` are 2D. For a 3D image, give `labels`.")
        self.keeps_runs = bool(self.label_images or self.outline_files or not job.output)
        self.outlinings: dict[str, Outlining] = {}

    @property
    def identity(self) -> Json:
        mask = self.job.model and self.job.model.mask_digest
        return super().identity | {"outlines": [self.growth, self.keeps_runs, mask]}

    def check(self, searches: dict[str, Search]) -> None:
        for name, search in searches.items():
            image, volume = self.job.images.sources[name], search.volume
            colours = volume if volume.channels.colour else None
            if not colours and not isinstance(image, Volume) and max(volume.channels.indices) < 3:
                colours = self.job.images.how.open_colours(image)
            part = len(searches) + 2 * search.part
            self.outlinings[name] = Outlining(search, colours, self.growth, self.keeps_runs, part)
            _ = self.outlinings[name].plan  # refuses a budget that is too small

    def finish(self, run: Run) -> dict[str, Cells]:
        found = {}
        for name, outlining in self.outlinings.items():
            found[name] = self.merged(run, name, table=None)
            outlining.run(found[name], run)
        run = run._replace(done=run.record.results())
        return {name: self._write(name, cells, run) for name, cells in found.items()}

    def _write(self, name: str, cells: Cells, run: Run) -> Cells:
        job, outlining, within = self.job, self.outlinings[name], run.record.folder
        table, image = job.tables.get(name), self.label_images.get(name)
        facts, labels = cells.record, outlining.labels(run.done, len(cells))
        beside = table and image and relative_path(image.path, table.path.resolve().parent)
        mask = "network" if outlining.network else "contrast"
        facts["outlines"] = {"growth": self.growth, "mask": mask, "labels": beside}
        # A slide's positions in µm need more digits than a float32 has.
        shapes = [(n, "f8" if n.startswith("centroid") else "f4") for n in outlining.columns]
        dtype = row_type(labels.ndim, [*outlining.search.more_columns, *shapes, ("id", "i8")])
        with ExitStack() as writing:
            rows = self._rows(outlining, cells, run.done, dtype)
            cells = self.collect(rows, dtype, facts, table, writing, run.record)
            if image and image.path.suffix.lower() in ZARR_SUFFIXES:
                write_pyramid(
                    writing.enter_context(image.writing(within)), labels, job.budget, "mode"
                )
            elif image:
                write_tiff(writing.enter_context(image.writing(within)), labels)
            if output := self.outline_files.get(name):
                scratch = writing.enter_context(output.writing(within))
                OUTLINE_WRITERS[output.path.suffix.lower()](
                    scratch, self._features(name, labels, cells)
                )
        size = labels.size * labels.dtype.itemsize * len(self.outlinings)
        if job.output or size > LABELS_SHARE * job.budget.memory:
            return cells
        return replace(cells, labels=labels[...])

    def _rows(
        self, outlining: Outlining, cells: Cells, done: Results, dtype: np.dtype
    ) -> Iterator[np.ndarray]:
        for first in range(0, len(cells), ROWS_AT_ONCE):
            some = slice(first, min(first + ROWS_AT_ONCE, len(cells)))
            rows = np.zeros(some.stop - first, dtype)
            rows["id"] = np.r_[some] + 1
            for name in "positions", *MEASURES:
                rows[name] = getattr(cells, name)[some]
            for name, column in cells.descriptors.items():
                rows[name] = column[some]
            values = outlining.descriptors(done, cells, some)
            for name, column in zip(outlining.columns, values.T, strict=True):
                rows[name] = column
            yield rows

    def _features(self, name: str, labels: Volume, cells: Cells) -> Iterator[Outline]:
        """QuPath counts in pixels of a pyramid's finest level."""
        zoom = finest_zoom(cells.record, name)
        shown = {key: cells.columns[key] for key in ("id", "score", "area_um2", "perimeter_um")}
        for ids, rings in self.outlinings[name].polygons(labels, cells):
            values = np.column_stack([column[ids - 1] for column in shown.values()]).round(3)
            for number, ring, row in zip(ids.tolist(), rings, values.tolist(), strict=True):
                label = cells.descriptors[CLASS][number - 1] if CLASS in cells.descriptors else ""
                yield Outline(number, ring * zoom, dict(zip(shown, row, strict=True)), str(label))
