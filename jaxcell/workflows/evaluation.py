"""`jaxcell evaluate`."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import reduce
from operator import add
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from jaxcell.errors import InputError
from jaxcell.geometry import Lengths, Shape, positive, times
from jaxcell.io.folders import label_images_in, points_in, regions_beside
from jaxcell.io.formats import is_image
from jaxcell.io.groups import read_groups
from jaxcell.io.outputs import atomic, check_output
from jaxcell.io.places import is_path, local_paths
from jaxcell.io.points import as_rank
from jaxcell.io.regions import read_regions
from jaxcell.io.tables import as_csv
from jaxcell.metrics import Comparison, Curve, Scores, mean_and_sd
from jaxcell.overlaps import OutlineScores
from jaxcell.progress import log
from jaxcell.regions import Regions
from jaxcell.workflows.label_images import LabelImage
from jaxcell.workflows.tables import column_of, name_of, positions_of, shape_of, voxel_size_of

CURVE_COLUMNS = ("threshold", "precision", "recall", "f1", "tp", "fp", "fn")

Pair = tuple[Any, Any]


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
    scoring = _Scoring(max_distance, voxel_size, regions, border, marker_origin)
    pairs = _pairs(found, truth)
    if (groups or by_image) and "" in pairs:
        raise InputError("Scores by image or group need two folders.")
    region_of = read_groups(Path(groups), pairs) if groups else {name: name for name in pairs}
    if curve is not None:
        _save_curve(Path(curve), scoring, list(pairs.values()))
    each = {name: scoring.scores(pair) for name, pair in pairs.items()}
    total = _pooled(list(each.values()))
    if groups or by_image:
        members: dict[str, list[_Scored]] = {}
        for name, scored in each.items():
            members.setdefault(region_of[name], []).append(scored)
        rows = {region: _pooled(scored).as_dict() for region, scored in members.items()}
        mean, sd = mean_and_sd(list(rows.values()))
        total.details.update(regions=rows, mean=mean, sd=sd)
    return total


class _Scored(NamedTuple):
    points: Scores
    outlines: OutlineScores | None


def _pooled(each: list[_Scored]) -> Scores:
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
    scoring = _Scoring(max_distance, voxel_size, regions, border, marker_origin)
    return scoring.curve(list(_pairs(found, truth).values()))


class Counted(NamedTuple):
    """Positions count if they lie in the labelled `regions` and in the `core`."""

    regions: Regions | None = None
    core: tuple[np.ndarray, np.ndarray] | None = None

    def contains(self, points: np.ndarray) -> np.ndarray:
        regions, core = self
        labelled = regions.contains(points) if regions else np.ones(len(points), bool)
        return labelled & ((points >= core[0]) & (points < core[1])).all(1) if core else labelled

    def compare(self, found: np.ndarray, truth: np.ndarray, voxel_size: Lengths) -> Comparison:
        """From positions in voxels."""
        truth = truth[self.regions.contains(truth)] if self.regions else truth
        return Comparison(
            found * voxel_size, truth * voxel_size, self.contains(found), self.contains(truth)
        )


def core_of(
    shape: Shape, voxel_size: Lengths, border: Any, name: str
) -> tuple[np.ndarray, np.ndarray] | None:
    """The least and greatest positions that are `border` µm from the image's faces."""
    if border is None:
        return None
    try:
        parts = border.split(",") if isinstance(border, str) else border
        widths = np.broadcast_to(np.array(parts, float), len(shape)) / voxel_size
    except ValueError:
        widths = np.array(np.nan)
    if not (widths >= 0).all():
        raise InputError(
            f"--border is one length in µm, or one for each of {len(shape)} axes, not {border}."
        )
    if (2 * widths >= shape).any():
        size = times(np.multiply(shape, voxel_size))
        raise InputError(f"--border {border} leaves nothing of {name}, which is {size} µm.")
    return np.where(widths, widths - 0.5, -np.inf), np.where(widths, shape - widths - 0.5, np.inf)


@dataclass(frozen=True)
class _Scoring:
    max_distance: float
    voxel_size: Any
    regions: str | Path | None
    border: Any
    marker_origin: int | None

    @property
    def distance(self) -> float:
        return positive(self.max_distance, "--max-distance")

    def _open(
        self, pair: Pair, images: list[LabelImage | None]
    ) -> tuple[Comparison, np.ndarray, Counted]:
        """Also gives the true points in voxels."""
        both = [
            image.objects.centres
            if image and image.is_side
            else positions_of(side, self.marker_origin)
            for side, image in zip(pair, images, strict=True)
        ]
        ndim = min((points.shape[1] for points in both if len(points)), default=0)
        if not ndim:
            nothing = np.empty((0, images[0].volume.ndim if images[0] else 2))
            return Counted().compare(nothing, nothing, (1,)), nothing, Counted()
        size, name = voxel_size_of(pair, self.voxel_size, ndim), name_of(pair[0])
        found, truth = (as_rank(p, ndim, name_of(side)) for p, side in zip(both, pair, strict=True))
        marked = self.regions or (is_path(pair[1]) and regions_beside(Path(pair[1])))
        shape: Any = shape_of(pair) if marked or self.border is not None else ()
        if self.border is not None and shape is None:
            raise InputError(
                f"Nothing records the shape of the image of {name}, which --border needs. "
                "Keep the image beside the true points, under the same stem."
            )
        shape = shape and shape[-ndim:]
        regions = read_regions(Path(marked), ndim, shape) if marked else None
        counted = Counted(regions, core_of(shape, size, self.border, name))
        return counted.compare(found, truth, size), truth, counted

    def _images(self, pair: Pair) -> list[LabelImage | None]:
        """The truth's masks are opened only if they are needed."""
        ours = LabelImage.behind(pair[0])
        is_needed = ours or (is_path(pair[1]) and is_image(Path(pair[1])))
        theirs = LabelImage.behind(pair[1]) if is_needed else None
        # Two tables in one folder have the same masks beside them.
        is_shared = ours and theirs and ours.path and ours.path == theirs.path and not ours.is_side
        return [None if is_shared else ours, theirs]

    def scores(self, pair: Pair) -> _Scored:
        distance, (ours, theirs) = self.distance, self._images(pair)
        comparison, truth, counted = self._open(pair, [ours, theirs])
        outlines = ours.scores(truth, theirs, counted.contains) if ours else None
        return _Scored(comparison.scores(distance), outlines)

    def curve(self, pairs: list[Pair]) -> Curve:
        scores, gains, wanted = [column_of(found, "score") for found, _ in pairs], [], 0
        for pair, score in zip(pairs, scores, strict=True):
            if np.isnan(score).any():
                raise InputError(
                    f"{name_of(pair[0])} has rows without a score. Mend or delete them."
                )
            comparison = self._open(pair, self._images(pair))[0]
            gains.append(comparison.gains(score, self.distance))
            wanted += int(comparison.wanted.sum())
        return Curve.of(np.concatenate(scores), np.concatenate(gains), wanted)


def _save_curve(path: Path, scoring: _Scoring, pairs: list[Pair]) -> None:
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


def _pairs(found: Any, truth: Any) -> dict[str, Pair]:
    """By stem, or by "" if they are not folders."""

    def files(side: Any) -> Any:
        if is_path(side) and not Path(side).exists():
            raise InputError(f"{side} does not exist. Check the path.")
        if is_path(side) and Path(side).is_dir() and not is_image(Path(side)):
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
