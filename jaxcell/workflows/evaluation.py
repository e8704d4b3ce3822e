"""`jaxcell evaluate`."""

from collections.abc import Mapping
from dataclasses import replace
from functools import reduce
from operator import add
from pathlib import Path
from typing import Any

from jaxcell.errors import InputError
from jaxcell.io.folders import is_folder, label_images_in, points_in
from jaxcell.io.groups import read_groups
from jaxcell.io.outputs import atomic, check_output
from jaxcell.io.places import is_path, local_paths
from jaxcell.io.tables import as_csv
from jaxcell.metrics import Curve, Scores, mean_and_sd
from jaxcell.progress import log
from jaxcell.workflows.scoring import Pair, Scored, Scoring
from jaxcell.workflows.tables import name_of

CURVE_COLUMNS = ("threshold", "precision", "recall", "f1", "tp", "fp", "fn")


def evaluate(
    found: Any,
    truth: Any,
    max_distance: float,
    *,
    voxel_size: Any = None,
    regions: str | Path | None = None,
    border: Any = None,
    curve: str | Path | None = None,
    by_image: bool = False,
    groups: str | Path | None = None,
    marker_origin: int | None = None,
) -> Scores:
    """Match found points to true ones, one to one within `max_distance` µm.

    Each side is a points file, `Cells` or an array of voxel positions. Two folders, or dicts by
    stem, give scores pooled over their files. Without `voxel_size`, it comes from the
    detection's record or from the image beside a points file. Only the labelled `regions` (a
    table of boxes or a mask) count; by default those in a `_regions` file beside the truth.
    Points within `border` µm of a face do not count. `curve` is a table or picture to save the
    precision-recall curve as.

    Where `found` is a label image, or `segment` made one, the result's `details` score the
    outlines, also against the truth's `_labels`. With `by_image`, or a table of `groups` that
    gives each image's region, they list each region's scores, their mean and their deviation.
    """
    scoring = Scoring(max_distance, voxel_size, regions, border, marker_origin)
    pairs = pairs_of(found, truth)
    if (groups or by_image) and "" in pairs:
        raise InputError("Scores by image or group need two folders.")
    region_of = read_groups(Path(groups), pairs) if groups else {name: name for name in pairs}
    if curve is not None:
        _save_curve(Path(curve), scoring, list(pairs.values()))
    each = {name: scoring.scores(pair) for name, pair in pairs.items()}
    total = _pooled(list(each.values()))
    if groups or by_image:
        members: dict[str, list[Scored]] = {}
        for name, scored in each.items():
            members.setdefault(region_of[name], []).append(scored)
        rows = {region: _pooled(scored).as_dict() for region, scored in members.items()}
        mean, sd = mean_and_sd(list(rows.values()))
        total.details.update(regions=rows, mean=mean, sd=sd)
    return total


def _pooled(each: list[Scored]) -> Scores:
    outlines = [scored.outlines for scored in each if scored.outlines]
    details = reduce(add, outlines).as_dict() if len(outlines) == len(each) else {}
    return replace(sum((scored.points for scored in each), Scores()), details=details)


def precision_recall(
    found: Any,
    truth: Any,
    max_distance: float,
    *,
    voxel_size: Any = None,
    regions: str | Path | None = None,
    border: Any = None,
    marker_origin: int | None = None,
) -> Curve:
    """What `evaluate` would give at each threshold on the `score` of the found points."""
    scoring = Scoring(max_distance, voxel_size, regions, border, marker_origin)
    return scoring.curve(list(pairs_of(found, truth).values()))


def _save_curve(path: Path, scoring: Scoring, pairs: list[Pair]) -> None:
    from jaxcell import figures
    from jaxcell.figures.models import precision_recall_picture

    is_table = path.suffix.lower() == ".csv"
    kind = ",".join(CURVE_COLUMNS) if is_table else figures.SIGNATURE
    inputs = local_paths(*(side for pair in pairs for side in pair))
    check_output(path, (".csv", *figures.SUFFIXES), kind, inputs)
    curve = scoring.curve(pairs)
    if is_table:
        columns = (getattr(curve, name).tolist() for name in CURVE_COLUMNS)
        content = as_csv(CURVE_COLUMNS, zip(*columns, strict=True))
    else:
        content = figures.encoded(precision_recall_picture(curve), path.suffix)
    with atomic(path) as scratch:
        scratch.write_bytes(content)
    log.info("Average precision %.4f, down to the least score given", curve.average_precision)


def pairs_of(found: Any, truth: Any) -> dict[str, Pair]:
    """By stem, or by "" if they are not folders."""

    def files(side: Any) -> Any:
        if is_path(side) and not Path(side).exists():
            raise InputError(f"{side} does not exist. Check the path.")
        if is_folder(side):
            return points_in(Path(side)) or label_images_in(Path(side))
        return side

    ours, theirs = files(found), files(truth)
    if isinstance(ours, Mapping) != isinstance(theirs, Mapping):
        raise InputError(
            f"Cannot compare {name_of(found)} with {name_of(truth)}: give two files or two folders."
        )
    if not isinstance(ours, Mapping):
        return {"": (found, truth)}
    for name in sorted(ours.keys() ^ theirs.keys()):
        has, lacks = (found, truth) if name in ours else (truth, found)
        raise InputError(
            f"{name} is in {name_of(has)} but not in {name_of(lacks)}. Each needs its pair."
        )
    if not ours:
        raise InputError(f"There are no points files in {name_of(found)}. Check the path.")
    return {name: (ours[name], theirs[name]) for name in ours}
