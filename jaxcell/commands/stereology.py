"""`jaxcell stereology`."""

from pathlib import Path
from typing import Any

import numpy as np

from jaxcell._core import Findings, InputError, Json, LengthsLike, PathLike, log, positive
from jaxcell._core.types import ManyPoints
from jaxcell.atlas.slabs import open_slabs
from jaxcell.fractionator.design import box_of
from jaxcell.fractionator.estimates import estimates_of, shift_from_forbidden
from jaxcell.fractionator.sampling import ALL, Sampling, plan_of
from jaxcell.io import is_path, local_paths, recorded_name
from jaxcell.io.located import context_of, marks_of, points_name
from jaxcell.io.points import as_rank
from jaxcell.io.results import ResultFiles
from jaxcell.metrics import Scores


def stereology(
    cells: ManyPoints,
    output: PathLike | None = None,
    *,
    frame: LengthsLike | None = None,
    grid: LengthsLike | None = None,
    height: float | None = None,
    guard: float | None = None,
    section: float | None = None,
    every: int = 1,
    ssf: float | None = None,
    boxes: Any = None,
    markers: Any = None,
    max_distance: float | None = None,
    forbidden: str = "left,bottom",
    shift: float | None = None,
    regions: Any = None,
    voxel_size: LengthsLike | None = None,
    regions_voxel_size: LengthsLike | None = None,
    seed: int = 0,
    marker_origin: int | None = None,
) -> dict[str, Findings]:
    """The optical fractionator, beside the exhaustive count. Lengths are in µm.

    Args:
        cells: Those of one image, or a folder or dict of them. Each image is one section.
        output: A folder for the tables.
        frame: The sides of a counting frame.
        grid: From frame to frame. The start is random.
        height: Of a box. By default its section's.
        guard: Above a box. By default the box is centred.
        section: Cut each image into sections this thick.
        every: Sample one in this many of those.
        ssf: The share of the tissue that the images hold. By default the plan's, or 1.
        boxes: Those that were laid before: a table or a folder.
        markers: The cells that a stereologist counted in them, likewise.
        max_distance: Of a cell from its marker.
        forbidden: The frame's two forbidden sides.
        shift: Of marked cells from those sides. By default 3 pixels.
        regions: Labels, for an estimate of each region.

    Returns:
        The tables `estimates`, `counts` and `scores`.
    """
    sampling = Sampling(frame, grid, height, guard, section, every, boxes)
    if ssf is not None and not positive(ssf, "`ssf`") <= 1:
        raise InputError(f"`ssf` is a share of up to 1, such as 0.1 for one in ten, not {ssf}.")
    if markers is not None and max_distance is None:
        raise InputError("To score against `markers`, give `max_distance` in µm.")
    slabs, rng = open_slabs(cells, voxel_size, marker_origin), np.random.default_rng(abs(seed))
    if len(slabs) > 1 and any(is_path(x) and Path(x).is_file() for x in (markers, boxes)):
        raise InputError("For several images, `markers` and `boxes` are folders.")
    tables = [
        own for s in slabs for own in (s.source, s.own(markers, "markers"), s.own(boxes, "boxes"))
    ]
    ssf = ssf or (plan_of(Path(tables[2])).get("ssf", 1) if boxes is not None else 1)
    inputs = local_paths(*tables, *(slab.own(regions) for slab in slabs))
    saved = output and ResultFiles.in_folder(output, "stereology", inputs)

    samples, scores = [], {}
    for slab in slabs:
        labels = None if regions is None else slab.regions(regions, regions_voxel_size)
        sample = sampling.of(slab, labels, rng)
        sample.counted["detections"] = slab.points, box_of(slab.points, sample.boxes)
        if markers is not None:
            own = slab.own(markers, "markers")
            context = context_of([own, slab.source], slab.image.voxel_size, marker_origin)
            marked = as_rank(
                marks_of(own, context).positions, slab.points.shape[1], points_name(own)
            )
            distance = positive(max_distance, "`max_distance`")
            scores[slab.name] = sample.score(
                marked, shift_from_forbidden(slab, forbidden, shift), distance
            )
        samples.append(sample)

    result = {"counts": Findings.stacked(sample.counts() for sample in samples)}
    if all(sample.design for sample in samples):
        result = {"estimates": estimates_of(samples, ssf)} | result
    else:
        log.info("Without `grid` there is no estimate: the boxes' share of the tissue is unknown.")
    if scores:
        scores |= {ALL: sum(scores.values(), Scores())} if len(scores) > 1 else {}
        result["scores"] = Findings.of({"slab": n, **s.as_dict()} for n, s in scores.items())
    if saved:
        files = {f"{name}.csv": table for name, table in result.items()}
        if boxes is None:
            files |= {f"{sample.slab.name}_boxes.csv": sample.corners() for sample in samples}
        sources = {"cells": cells, "markers": markers, "boxes": boxes, "regions": regions}
        facts: Json = {name: recorded_name(source) for name, source in sources.items()}
        facts |= {"seed": seed, "ssf": ssf, "forbidden": forbidden, "shift": shift}
        facts["designs"] = {s.slab.name: s.design and vars(s.design) for s in samples}
        saved.save(files, facts | {"max_distance": max_distance})
    return result
