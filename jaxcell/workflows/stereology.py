"""`jaxcell stereology`."""

from pathlib import Path
from typing import Any

import numpy as np

from jaxcell.anatomy.counts import size_names
from jaxcell.errors import InputError
from jaxcell.fractionator import box_of, coefficient_of_error
from jaxcell.geometry import positive
from jaxcell.io.places import is_path, local_paths, recorded_name
from jaxcell.io.points import as_rank, is_points
from jaxcell.io.results import ResultFiles
from jaxcell.metrics import Scores
from jaxcell.progress import log
from jaxcell.results import Findings, ratio
from jaxcell.workflows.counting_boxes import ALL, Sample, Sampling
from jaxcell.workflows.slabs import Slab, open_slabs
from jaxcell.workflows.tables import context_of, marks_of, name_of

SHIFT_PIXELS = 3
# The axis of the plane, and the direction that leads away from the side.
SIDES = {"top": (0, 1), "bottom": (0, -1), "left": (1, 1), "right": (1, -1)}


def stereology(
    cells: Any,
    output: str | Path | None = None,
    *,
    frame: Any = None,
    grid: Any = None,
    height: float | None = None,
    guard: float | None = None,
    section: float | None = None,
    every: int = 1,
    ssf: float = 1,
    boxes: Any = None,
    markers: Any = None,
    max_distance: float | None = None,
    forbidden: str = "left,bottom",
    shift: float | None = None,
    regions: Any = None,
    voxel_size: Any = None,
    regions_voxel_size: Any = None,
    seed: int = 0,
    marker_origin: int | None = None,
) -> dict[str, Findings]:
    """The tables `estimates`, `counts` and `scores`, also saved in the folder `output`.

    `cells` are one image's, or a folder or dict of them. Boxes of `frame` and `height` µm are laid
    on a `grid` from a random start, unless `boxes` gives them. Each image is one section, unless
    it is cut into ones of `section` µm, of which one in `every` is sampled. `ssf` is the share of
    the tissue that the images hold. `markers` are the cells that a stereologist counted.
    """
    sampling = Sampling(frame, grid, height, guard, section, every, boxes)
    if not positive(ssf, "--ssf") <= 1:
        raise InputError(f"--ssf is a share of up to 1, such as 0.1 for one in ten, not {ssf}.")
    if markers is not None and max_distance is None:
        raise InputError("To score against --markers, give --max-distance in µm.")
    slabs, rng = open_slabs(cells, voxel_size, marker_origin), np.random.default_rng(abs(seed))
    if len(slabs) > 1 and any(is_path(x) and Path(x).is_file() for x in (markers, boxes)):
        raise InputError("For several images, --markers and --boxes are folders.")
    tables = [s.own(given, is_points) for s in slabs for given in (s.source, markers, boxes)]
    inputs = local_paths(*tables, *(slab.own(regions) for slab in slabs))
    saved = output and ResultFiles.in_folder(output, "stereology", inputs)

    samples, scores = [], {}
    for slab in slabs:
        labels = None if regions is None else slab.regions(regions, regions_voxel_size)
        sample = sampling.of(slab, labels, rng)
        sample.counted["detections"] = slab.points, box_of(slab.points, sample.boxes)
        if markers is not None:
            own = slab.own(markers, is_points)
            context = context_of([own, slab.source], slab.image.voxel_size, marker_origin)
            marked = as_rank(marks_of(own, context).positions, slab.points.shape[1], name_of(own))
            distance = positive(max_distance, "--max-distance")
            scores[slab.name] = sample.score(marked, _away(slab, forbidden, shift), distance)
        samples.append(sample)

    result = {"counts": Findings.stacked(sample.counts() for sample in samples)}
    if grid is not None:
        result = {"estimates": _estimates(samples, ssf)} | result
    else:
        log.info("Without --grid there is no estimate: the boxes' share of the tissue is unknown.")
    if scores:
        scores |= {ALL: sum(scores.values(), Scores())} if len(scores) > 1 else {}
        result["scores"] = Findings.of({"slab": n, **s.as_dict()} for n, s in scores.items())
    if saved:
        files = {f"{name}.csv": table for name, table in result.items()}
        if boxes is None:
            files |= {f"{sample.slab.name}_boxes.csv": sample.corners() for sample in samples}
        sources = {"cells": cells, "markers": markers, "boxes": boxes, "regions": regions}
        facts: dict[str, Any] = {name: recorded_name(source) for name, source in sources.items()}
        facts |= {"seed": seed, "ssf": ssf, "forbidden": forbidden, "shift": shift}
        facts["designs"] = {s.slab.name: s.design and vars(s.design) for s in samples}
        saved.save(files, facts | {"max_distance": max_distance})
    return result


def _estimates(samples: list[Sample], ssf: float) -> Findings:
    """Each slab's rows are of its own image. Those of all slabs are of the whole tissue."""
    each = {sample.slab.name: sample.parts() for sample in samples}
    wholes = [(ALL, list(each.values()), ssf)]
    if len(each) > 1:
        wholes = [(name, [parts], 1) for name, parts in each.items()] + wholes
    rows, density = [], size_names(len(samples[0].shape))[1]
    for slab, members, share in wholes:
        for key in dict.fromkeys(key for parts in members for key in parts):
            counts, *sums = zip(*(parts[key] for parts in members if key in parts), strict=True)
            sections, (estimate, exhaustive, size) = np.concatenate(counts), map(sum, sums)
            rows.append(
                {"slab": slab, "region": key[0], "source": key[1], "sections": len(sections)}
                | {"counted": sections.sum(), "estimate": estimate / share}
                | {"ce": coefficient_of_error(sections), "ce_m0": coefficient_of_error(sections, 0)}
                | {"exhaustive": exhaustive / share, "ratio": ratio(estimate, exhaustive)}
                | {density: estimate / size, f"exhaustive_{density}": exhaustive / size}
            )
    return Findings.of(rows)


def _away(slab: Slab, forbidden: str, shift: float | None) -> np.ndarray:
    """The boxes' shift in voxels."""
    sides = [SIDES.get(side.strip().lower(), (-1, 0)) for side in forbidden.split(",")]
    if sorted(axis for axis, _ in sides) != [0, 1]:
        raise InputError(f"--forbidden is left or right, and top or bottom, not {forbidden}.")
    if shift is not None and not 0 <= shift < np.inf:
        raise InputError(f"--shift is 0 µm or more, not {shift}.")
    size = np.array(slab.image.voxel_size)
    pixels = SHIFT_PIXELS if shift is None else shift / size[-2:]
    return np.r_[np.zeros(len(size) - 2), np.array(sorted(sides))[:, 1] * pixels]
