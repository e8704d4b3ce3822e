"""`jaxcell evaluate`."""

from pathlib import Path

from jaxcell._core import InputError, LengthsLike, PathLike, log
from jaxcell._core.types import ManyPoints, TableLike
from jaxcell.evaluation.classes import class_scores
from jaxcell.evaluation.scoring import Pair, Scored, Scoring, pairs_of, pooled_scores
from jaxcell.io import Output, local_paths
from jaxcell.io.groups import read_groups
from jaxcell.io.located import recorded_markers
from jaxcell.io.tables import as_csv, table_source
from jaxcell.metrics import Curve, Scores
from jaxcell.metrics.scores import mean_and_sd

CURVE_COLUMNS = ("threshold", "precision", "recall", "f1", "tp", "fp", "fn")


def evaluate(
    found: ManyPoints,
    truth: ManyPoints,
    max_distance: float,
    *,
    voxel_size: LengthsLike | None = None,
    regions: TableLike | None = None,
    border: LengthsLike | None = None,
    curve: PathLike | None = None,
    by_image: bool = False,
    groups: TableLike | None = None,
    marker_origin: int | None = None,
) -> Scores:
    """Match found points to true ones, one to one, and score them.

    Where `found` is a label image, or `segment` made one, the result's `details` score the
    outlines, also against the truth's `_labels`. Where both sides have classes, they hold the
    scores of the `classes`, their `confusion`, and `f1_with_class`, for which a hit needs
    its class.

    Args:
        found: A points file, `Cells`, a data frame or an array; or a folder or dict of them.
        truth: Likewise. Scores are pooled over the files of two folders.
        max_distance: How far apart a pair may be, in µm.
        voxel_size: In µm. By default from the record, or the image beside a points file.
        regions: Boxes or a mask, outside which nothing counts. By default the truth's `_regions`.
        border: The µm at each face that do not count.
        curve: A table or picture to save the precision-recall curve as.
        by_image: Whether `details` lists each image's scores, with their mean and deviation.
        groups: A table of each image's region, to list each region's scores likewise.
        marker_origin: Whether Vaa3D's files count from 0 or 1, where they do not show it.
    """
    scoring = Scoring(max_distance, voxel_size, regions, border, marker_origin)
    pairs = pairs_of(found, truth)
    by_region = by_image or groups is not None
    if by_region and "" in pairs:
        raise InputError("Scores by image or group need two folders.")
    region_of = (
        {n: n for n in pairs} if groups is None else read_groups(table_source(groups), pairs)
    )
    if curve is not None:
        _save_curve(Path(curve), scoring, list(pairs.values()))
    each = {name: scoring.scores(pair) for name, pair in pairs.items()}
    total = pooled_scores(list(each.values()))
    known = recorded_markers(next(iter(pairs.values()))[0])
    total.details.update(
        class_scores([s.classified for s in each.values()], known, scoring.distance)
    )
    if by_region:
        members: dict[str, list[Scored]] = {}
        for name, scored in each.items():
            members.setdefault(region_of[name], []).append(scored)
        rows = {region: pooled_scores(scored).as_dict() for region, scored in members.items()}
        mean, sd = mean_and_sd(list(rows.values()))
        total.details.update(regions=rows, mean=mean, sd=sd)
    return total


def precision_recall(
    found: ManyPoints,
    truth: ManyPoints,
    max_distance: float,
    *,
    voxel_size: LengthsLike | None = None,
    regions: TableLike | None = None,
    border: LengthsLike | None = None,
    marker_origin: int | None = None,
) -> Curve:
    """What `evaluate` would give at each threshold on the `score` of the found points."""
    scoring = Scoring(max_distance, voxel_size, regions, border, marker_origin)
    return scoring.curve(list(pairs_of(found, truth).values()))


def _save_curve(path: Path, scoring: Scoring, pairs: list[Pair]) -> None:
    from jaxcell.reporting.cell_figures import precision_recall_picture
    from jaxcell.reporting.style import FIGURE_SUFFIXES, encoded

    inputs = local_paths(*(side for pair in pairs for side in pair))
    output = Output(path, "curve", (".csv", *FIGURE_SUFFIXES), inputs)
    curve = scoring.curve(pairs)
    if path.suffix.lower() == ".csv":
        columns = (getattr(curve, name).tolist() for name in CURVE_COLUMNS)
        content = as_csv(CURVE_COLUMNS, zip(*columns, strict=True))
    else:
        content = encoded(precision_recall_picture(curve), path.suffix)
    output.write(content)
    log.info("Average precision %.4f, down to the least score given", curve.average_precision)
