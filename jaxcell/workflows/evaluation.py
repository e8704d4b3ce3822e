"""`jaxcell evaluate`."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from jaxcell.errors import InputError
from jaxcell.geometry import Lengths, Shape, as_voxel_size, positive, times
from jaxcell.io import read_points
from jaxcell.io.cells import read_record
from jaxcell.io.folders import image_of, points_in, regions_beside
from jaxcell.io.formats import open_source
from jaxcell.io.outputs import atomic, check_writable
from jaxcell.io.places import is_path
from jaxcell.io.points import as_rank, read_scores
from jaxcell.io.regions import read_regions
from jaxcell.io.tables import as_csv, check_replaceable
from jaxcell.metrics import Comparison, Curve, Scores
from jaxcell.points import Cells
from jaxcell.progress import log
from jaxcell.regions import Regions

CURVE_COLUMNS = ("threshold", "precision", "recall", "f1", "tp", "fp", "fn")
CURVE_SUFFIXES = (".csv", ".png", ".pdf", ".svg")


def evaluate(
    found: Any,
    truth: Any,
    max_distance: float,
    *,
    voxel_size: Any = None,
    regions: str | Path | None = None,
    border: Any = None,
    curve: str | Path | None = None,
    marker_origin: int | None = None,
) -> Scores:
    """Match found points to true ones, one to one within `max_distance` µm.

    Each side is a points file, `Cells` or an array of voxel positions. Two folders, or dicts by
    stem, give scores pooled over their files. Without `voxel_size`, it comes from the
    detection's record or from the image beside a points file. Only the labelled `regions` (a
    table of boxes or a mask) count; by default those in a `_regions` file beside the truth.
    Points within `border` µm of a face do not count. `curve` is a table or picture to save the
    precision-recall curve as.
    """
    scoring = _Scoring(max_distance, voxel_size, regions, border, marker_origin)
    pairs = _pairs(found, truth)
    if curve is not None:
        return _save_curve(Path(curve), scoring, pairs)
    return sum((scoring.compare(pair).scores(scoring.distance) for pair in pairs), Scores())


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
    return scoring.curve(_pairs(found, truth))[0]


def compare(
    found: np.ndarray,
    truth: np.ndarray,
    voxel_size: Lengths,
    regions: Regions | None,
    core: tuple[np.ndarray, np.ndarray] | None,
) -> Comparison:
    """From positions in voxels. Those count that lie in the `regions` and in the `core`."""

    def counts(points: np.ndarray) -> np.ndarray:
        labelled = regions.contains(points) if regions else np.ones(len(points), bool)
        return labelled & ((points >= core[0]) & (points < core[1])).all(1) if core else labelled

    truth = truth[regions.contains(truth)] if regions else truth
    return Comparison(found * voxel_size, truth * voxel_size, counts(found), counts(truth))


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

    def compare(self, pair: tuple[Any, Any]) -> Comparison:
        both = [_positions(side, self.marker_origin) for side in pair]
        ndim = min((points.shape[1] for points in both if len(points)), default=0)
        if not ndim:
            return compare(np.empty((0, 2)), np.empty((0, 2)), (1, 1), None, None)
        size = _voxel_size(pair, self.voxel_size, ndim)
        found, truth = (as_rank(p, ndim, _name(side)) for p, side in zip(both, pair, strict=True))
        marked = self.regions or (is_path(pair[1]) and regions_beside(Path(pair[1])))
        shape: Any = ()
        if marked or self.border is not None:
            shape = next((known.shape[-ndim:] for known in _recorded(pair) if known.shape), None)
        if self.border is not None and shape is None:
            raise InputError(
                f"Nothing records the shape of the image of {_name(pair[0])}, which --border "
                "needs. Keep the image beside the true points, under the same stem."
            )
        regions = read_regions(Path(marked), ndim, shape) if marked else None
        core = core_of(shape, size, self.border, _name(pair[0]))
        return compare(found, truth, size, regions, core)

    def curve(self, pairs: list[tuple[Any, Any]]) -> tuple[Curve, Scores]:
        scores, gains, wanted = [_scores(found) for found, _ in pairs], [], 0
        for pair, score in zip(pairs, scores, strict=True):
            comparison = self.compare(pair)
            gains.append(comparison.gains(score, self.distance))
            wanted += int(comparison.wanted.sum())
        tp, fp = np.concatenate(gains).sum(axis=0).tolist()
        curve = Curve.of(np.concatenate(scores), np.concatenate(gains), wanted)
        return curve, Scores(tp, fp, wanted - tp)


def _scores(found: Any) -> np.ndarray:
    if isinstance(found, Cells):
        return found.score
    if not is_path(found):
        raise InputError("A curve needs each point's score. Give the Cells, or their table.")
    return read_scores(Path(found))


def _save_curve(path: Path, scoring: _Scoring, pairs: list[tuple[Any, Any]]) -> Scores:
    kind = path.suffix.lower()
    if kind not in CURVE_SUFFIXES or path.is_dir():
        raise InputError(f"Cannot write {path}: --curve is a file of {', '.join(CURVE_SUFFIXES)}.")
    tables = [Path(side) for pair in pairs for side in pair if is_path(side)]
    check_writable(path, [*tables, *filter(None, map(image_of, tables))])
    if kind == ".csv":
        check_replaceable(path, CURVE_COLUMNS)
    curve, scores = scoring.curve(pairs)
    if kind == ".csv":
        columns = (getattr(curve, name).tolist() for name in CURVE_COLUMNS)
        content = as_csv(CURVE_COLUMNS, zip(*columns, strict=True))
    else:
        from jaxcell.report import precision_recall_picture

        content = precision_recall_picture(curve, kind[1:])
    with atomic(path) as scratch:
        scratch.write_bytes(content)
    log.info("Average precision %.4f, down to the least score given", curve.average_precision)
    return scores


def _name(side: Any) -> str:
    return str(side) if is_path(side) else "the points given"


def _pairs(found: Any, truth: Any) -> list[tuple[Any, Any]]:
    for side in (found, truth):
        if is_path(side) and not Path(side).exists():
            raise InputError(f"{side} does not exist. Check the path.")
    ours, theirs = (
        points_in(Path(side)) if is_path(side) and Path(side).is_dir() else side
        for side in (found, truth)
    )
    if isinstance(ours, Mapping) != isinstance(theirs, Mapping):
        raise InputError(
            f"Cannot compare {_name(found)} with {_name(truth)}: give two files or two folders."
        )
    if not isinstance(ours, Mapping):
        return [(found, truth)]
    for name in sorted(ours.keys() ^ theirs.keys()):
        has, lacks = (found, truth) if name in ours else (truth, found)
        raise InputError(
            f"{name} is in {_name(has)} but not in {_name(lacks)}. Each needs its pair."
        )
    if not ours:
        raise InputError(f"There are no points files in {_name(found)}. Check the path.")
    return [(ours[name], theirs[name]) for name in ours]


def _positions(side: Any, marker_origin: int | None) -> np.ndarray:
    if is_path(side):
        return read_points(side, marker_origin)
    points = np.asarray(side, float)
    if len(points) and not (points.shape[1:] in ((2,), (3,)) and np.isfinite(points).all()):
        raise InputError(
            f"Points are finite z, y, x or y, x rows; these have shape {points.shape}."
        )
    return points


def _voxel_size(pair: tuple[Any, Any], option: Any, ndim: int) -> tuple[float, ...]:
    recorded = (known.voxel_size for known in _recorded(pair) if known.voxel_size)
    size = option if option is not None else next(recorded, None)
    if size is None:
        raise InputError(
            f"Nothing records the voxel size of {_name(pair[0])}. "
            f"Give it in µm with --voxel-size {','.join('ZYX'[-ndim:])}."
        )
    return as_voxel_size(size, ndim, _name(pair[0]))


class _Recorded(NamedTuple):
    shape: Any = None
    voxel_size: Any = None


def _recorded(pair: tuple[Any, Any]) -> Iterator[_Recorded]:
    """What is known of the image, from a detection's record or from beside a table."""
    for side in pair:
        if isinstance(side, Cells):
            yield _Recorded(side.record.get("shape"), side.voxel_size)
        elif is_path(side) and (record := read_record(Path(side))):
            yield _Recorded(record["shape"], record["voxel_size"])
        elif is_path(side) and (image := image_of(Path(side))):
            source = open_source(image)
            yield _Recorded(source.space_shape, source.voxel_size)
