"""`jaxcell report`."""

from pathlib import Path
from typing import TYPE_CHECKING

from jaxcell._core import ImageLike, LengthsLike, PathLike, Stopwatch, in_bytes, log
from jaxcell._core.types import ChannelsLike, ManyPoints
from jaxcell.atlas.slabs import file_of
from jaxcell.evaluation.scoring import Scoring
from jaxcell.io import Output, local_paths
from jaxcell.io.cell_tables import record_path
from jaxcell.io.folders import stem
from jaxcell.io.polygons import is_drawn
from jaxcell.io.results import read_result
from jaxcell.io.sheets import read_counts
from jaxcell.metrics.matching import usual_distance
from jaxcell.reporting.content import mark_errors, open_shown, page_about

if TYPE_CHECKING:
    from jaxcell.models import ModelLike


def report(
    cells: ManyPoints,
    output: PathLike,
    *,
    image: ImageLike | None = None,
    model: "ModelLike" = None,
    truth: "ManyPoints | None" = None,
    max_distance: float | None = None,
    counts: PathLike | None = None,
    regions: PathLike | None = None,
    voxel_size: LengthsLike | None = None,
    axes: str | None = None,
    channel: ChannelsLike | None = None,
    background_channel: int | None = None,
    marker_origin: int | None = None,
) -> Path:
    """Write one web page about a run, which needs no other file and no network.

    Other keywords are those of `detect`.

    Args:
        cells: A table, `Cells`, or a folder or dict of them.
        output: An .html file.
        image: By default the one that the run recorded.
        model: Likewise.
        truth: Labels, to show the errors against.
        max_distance: Between a found and a true cell, in µm. By default a cell's radius, or a
            little over one plane if that is more.
        counts: A result of `count`.
        regions: ROIs or GeoJSON to draw, or a folder of them. By default those of the `counts`.
    """
    watch, inputs = Stopwatch(), local_paths(cells, image, truth, counts)
    saved = Output(Path(output), "report", (".html", ".htm"), inputs)
    table = read_counts(Path(counts)) if counts else None
    every = open_shown(cells, image, voxel_size, marker_origin)
    # Of a folder, the images with the most, a middling number and the fewest cells.
    ranked = sorted(every.values(), key=lambda each: -len(each.cells))
    shown = list(dict.fromkeys(ranked[i] for i in (0, len(ranked) // 2, -1)))
    if counts and regions is None and "" in every:
        regions = (read_result(record_path(Path(counts)), "counts") or {}).get("regions")
        regions = regions if regions and Path(regions).exists() else None
    for each in shown:
        own = file_of(stem(Path(each.name)), regions, "areas")
        each.regions = Path(own) if is_drawn(own) else None
        each.open(axes=axes, channel=channel, background_channel=background_channel)
    errors = None
    if truth is not None:
        usual = usual_distance(shown[0].diameter, shown[0].cells.voxel_size)
        distance = usual if max_distance is None else max_distance
        scoring = Scoring(distance, voxel_size, None, None, marker_origin)
        errors = {"within (µm)": distance} | mark_errors(every, cells, truth, scoring).as_dict()
    saved.write(page := page_about(cells, every, shown, model, errors, table))
    log.info("%s: %s, in %s", output, in_bytes(len(page)), watch)
    return saved.path
