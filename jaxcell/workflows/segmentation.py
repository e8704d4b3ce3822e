"""`jaxcell segment`."""

import math
import os
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxcell.blockwise import Results, RunRecord
from jaxcell.blockwise.pyramid import PyramidWriter
from jaxcell.detection.merge import spooled
from jaxcell.detection.search import Search
from jaxcell.errors import InputError
from jaxcell.geometry import Box
from jaxcell.io import Volume
from jaxcell.io.cells import writing_cells
from jaxcell.io.drawings import LABELS, OUTLINES, write_geojson, write_tiff
from jaxcell.io.formats import TIFF_SUFFIXES, open_source
from jaxcell.io.images import open_colours
from jaxcell.io.ome_zarr import Pyramid, check_pyramid_output
from jaxcell.io.outputs import atomic, check_output
from jaxcell.io.places import local_paths
from jaxcell.outlining.job import Outlining
from jaxcell.points import MEASURES, Cells, row_type
from jaxcell.workflows.detection import Detection, merged_cells
from jaxcell.workflows.request import Request

if TYPE_CHECKING:
    from jaxcell.blockwise.cluster import Cluster

GROWTHS = ("competitive", "watershed")
ROWS_AT_ONCE = 50_000
# Without an output, a label image of up to this share of the budget is returned.
LABELS_SHARE = 0.1


def segment(
    image: Any,
    output: str | Path | None = None,
    *,
    labels: str | Path | None = None,
    outlines: str | Path | None = None,
    growth: str = GROWTHS[0],
    **options: Any,
) -> Cells | dict[str, Cells] | None:
    """`detect`, with all its `options`, and then outline and describe each cell.

    `labels` is a TIFF or OME-Zarr image to write, whose values are the `id`s of the table's rows.
    `outlines` is a GeoJSON file for QuPath. For a folder of images, all three are folders.
    Without an `output`, the result's `labels` is that image as an array, unless it is huge.
    """
    if growth.lower() not in GROWTHS:
        raise InputError(f"--growth must be {' or '.join(GROWTHS)}, not {growth}.")
    return _Segmentation(Request(image, output, **options), labels, outlines, growth.lower()).run()


@dataclass
class _Segmentation(Detection):
    labels: str | Path | None
    outlines: str | Path | None
    growth: str

    def __post_init__(self) -> None:
        request = self.request
        self.label_images = request.outputs(self.labels, "_labels.tif")
        self.geojson = request.outputs(self.outlines, ".geojson")
        self.keeps_runs = bool(self.label_images or self.geojson or not request.output)
        self.jobs: dict[str, Outlining] = {}
        for name in request.images:
            self._check_outputs(name)
        mask = request.network and request.network.mask_digest
        request.identity["outlines"] = [self.growth, self.keeps_runs, mask]

    def _check_outputs(self, name: str) -> None:
        request = self.request
        inputs = local_paths(request.images[name], request.mask)
        if path := self.label_images.get(name):
            if path.suffix.lower() == ".zarr":
                check_pyramid_output(path, [*inputs, *request.maps.values()])
            else:
                check_output(path, (*TIFF_SUFFIXES[:2], ".zarr"), LABELS, inputs)
        if path := self.geojson.get(name):
            if request.volumes[name].ndim == 3:
                raise InputError("GeoJSON holds 2D outlines. For a 3D image, give --labels.")
            check_output(path, (".geojson",), OUTLINES, inputs)

    def check(self, searches: dict[str, Search]) -> None:
        request = self.request
        options = request.voxel_size, request.axes, request.level, request.time
        for name, search in searches.items():
            image = request.images[name]
            colours = search.volume if search.volume.channels.colour else None
            if not isinstance(image, Volume) and max(search.volume.channels.indices) < 3:
                colours = open_colours(image, *options)
            part = len(searches) + 2 * search.part
            self.jobs[name] = Outlining(search, colours, self.growth, self.keeps_runs, part)
            _ = self.jobs[name].plan  # refuses a budget that is too small

    def finish(
        self,
        searches: dict[str, Search],
        record: RunRecord,
        done: Results,
        dark: bool,
        cluster: "Cluster | None",
    ) -> dict[str, Cells]:
        request, found = self.request, {}
        for name, search in searches.items():
            found[name] = merged_cells(request, name, search, record, done, dark, table=None)
            self.jobs[name].run(found[name], dark, record, done, cluster)
        done = record.results()
        return {name: self._write(name, cells, record, done) for name, cells in found.items()}

    def _write(self, name: str, cells: Cells, record: RunRecord, done: Results) -> Cells:
        request, job = self.request, self.jobs[name]
        self._check_outputs(name)  # again: they may have been corrected while the run went on
        table, path = request.tables.get(name), self.label_images.get(name)
        facts, labels = cells.record, job.labels(done, len(cells))
        facts["outlines"] = {
            "growth": self.growth,
            "mask": "network" if job.network else "contrast",
            "labels": table and path and os.path.relpath(path.resolve(), table.resolve().parent),
        }
        dtype = row_type(labels.ndim, job.columns)
        with ExitStack() as writing:
            write = None
            if table:
                request.check_table(name)
                write = writing.enter_context(writing_cells(table, facts, record.folder, dtype))
            rows = spooled(self._rows(job, cells, done, dtype), dtype, request.budget, write)
            cells = Cells.of(rows, cells.voxel_size, facts)
            if path:
                scratch = writing.enter_context(atomic(path, record.folder))
                if path.suffix.lower() == ".zarr":
                    pyramid = Pyramid(labels, method="mode")
                    PyramidWriter(pyramid, lambda: labels, request.budget).write(scratch)
                else:
                    write_tiff(scratch, labels, LABELS)
            if path := self.geojson.get(name):
                scratch = writing.enter_context(atomic(path, record.folder))
                write_geojson(scratch, self._features(name, labels, cells))
        size = math.prod(labels.shape) * labels.dtype.itemsize * len(self.jobs)
        if request.output or size > LABELS_SHARE * request.budget.memory:
            return cells
        return replace(cells, labels=labels.read(Box.whole(labels.shape)))

    def _rows(
        self, job: Outlining, cells: Cells, done: Results, dtype: np.dtype
    ) -> Iterator[np.ndarray]:
        for first in range(0, len(cells), ROWS_AT_ONCE):
            some = slice(first, min(first + ROWS_AT_ONCE, len(cells)))
            rows = np.zeros(some.stop - first, dtype)
            rows["id"] = np.r_[some] + 1
            for name in "positions", *MEASURES:
                rows[name] = getattr(cells, name)[some]
            values = job.descriptors(done, cells, some)
            for name, column in zip(job.columns, values.T, strict=True):
                rows[name] = column
            yield rows

    def _features(
        self, name: str, labels: Volume, cells: Cells
    ) -> Iterator[tuple[int, np.ndarray, dict[str, float]]]:
        """QuPath counts in pixels of a pyramid's finest level."""
        zoom = np.ones(2)
        if self.request.level:
            zoom = np.divide(open_source(self.request.images[name]).space_shape, labels.shape)
        shown = {key: cells.columns[key] for key in ("id", "score", "area_um2", "perimeter_um")}
        for ids, rings in self.jobs[name].polygons(labels, cells):
            values = np.column_stack([column[ids - 1] for column in shown.values()]).round(3)
            for number, ring, row in zip(ids.tolist(), rings, values.tolist(), strict=True):
                yield number, ring * zoom, dict(zip(shown, row, strict=True))
