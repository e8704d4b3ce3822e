"""Found points against true ones: what counts, and the scores."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import reduce
from operator import add
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from jaxcell._core import InputError, Lengths, LengthsLike, Shape, positive, times
from jaxcell._core.geometry import outside
from jaxcell._core.regions import Regions
from jaxcell._core.types import TableLike
from jaxcell.evaluation.classes import Classified
from jaxcell.evaluation.drawn import LabelImage
from jaxcell.io import is_path
from jaxcell.io.boxes import read_regions
from jaxcell.io.folders import label_images_in, points_in, regions_beside
from jaxcell.io.formats import is_folder, is_image
from jaxcell.io.located import (
    at_finest_level,
    column_of,
    context_of,
    marks_of,
    points_name,
    shape_of,
    voxel_size_of,
)
from jaxcell.io.points import as_rank
from jaxcell.io.points.marks import Marks
from jaxcell.io.tables import table_source
from jaxcell.metrics import Comparison, Curve, Scores
from jaxcell.metrics.outlines import OutlineScores

Pair = tuple[Any, ...]


class Scored(NamedTuple):
    points: Scores
    outlines: OutlineScores | None
    classified: Classified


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
    shape: Shape, voxel_size: Lengths, border: LengthsLike | None, name: str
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
            f"`border` is one length in µm, or one for each of {len(shape)} axes, not {border}."
        )
    if (2 * widths >= shape).any():
        size = times(np.multiply(shape, voxel_size))
        raise InputError(f"`border` {border} leaves nothing of {name}, which is {size} µm.")
    return np.where(widths, widths - 0.5, -np.inf), np.where(widths, shape - widths - 0.5, np.inf)


@dataclass(frozen=True)
class Scoring:
    max_distance: float
    voxel_size: LengthsLike | None
    regions: TableLike | None
    border: LengthsLike | None
    marker_origin: int | None

    @property
    def distance(self) -> float:
        return positive(self.max_distance, "`max_distance`")

    def _on_one_grid(self, pair: Pair) -> Pair:
        """Points of a coarser level move to the finest, unless both sides are of that level."""
        finest = [at_finest_level(side) for side in pair]
        if finest[0] is None and finest[1] is None:
            return pair
        coarse, other = pair if finest[1] is None else pair[::-1]
        shape = shape_of([other])
        if shape is None:
            points = marks_of(
                other, context_of([other, coarse], None, self.marker_origin)
            ).positions
            own = np.array(shape_of([coarse]))[-2:]
            if len(points) and not outside(points[:, -2:], own).any():
                if (points[:, -2:].max(axis=0) < own / 2).any():
                    raise InputError(
                        f"{points_name(coarse)} is of a coarser level, and "
                        f"{points_name(other)} may "
                        "be of that or of the finest. Keep its image beside it, under its stem."
                    )
                return pair
        elif shape == shape_of([coarse]):
            return pair
        return tuple(side if own is None else own for side, own in zip(pair, finest, strict=True))

    def _marks(self, pair: Pair, images: list[LabelImage | None]) -> list[Marks]:
        return [
            Marks(image.objects.centres)
            if image and image.is_side
            else marks_of(side, context_of([side, *pair], self.voxel_size, self.marker_origin))
            for side, image in zip(pair, images, strict=True)
        ]

    def compare(self, pair: Pair) -> tuple[Comparison, Marks]:
        """Also gives the found points as they were read."""
        pair = self._on_one_grid(pair)
        marks = self._marks(pair, images := self._images(pair))
        return self._open(pair, marks, images)[0], marks[0]

    def _open(
        self, pair: Pair, marks: list[Marks], images: list[LabelImage | None]
    ) -> tuple[Comparison, np.ndarray, Counted]:
        """Also gives the true points in voxels."""
        both = [each.positions for each in marks]
        ndim = min((points.shape[1] for points in both if len(points)), default=0)
        if not ndim:
            nothing = np.empty((0, images[0].volume.ndim if images[0] else 2))
            return Counted().compare(nothing, nothing, (1,)), nothing, Counted()
        size, name = voxel_size_of(pair, self.voxel_size, ndim), points_name(pair[0])
        found, truth = (
            as_rank(p, ndim, points_name(side)) for p, side in zip(both, pair, strict=True)
        )
        marked = None if self.regions is None else table_source(self.regions)
        marked = marked or (regions_beside(Path(pair[1])) if is_path(pair[1]) else None)
        shape: Any = shape_of(pair) if marked or self.border is not None else ()
        if self.border is not None and shape is None:
            raise InputError(
                f"Nothing records the shape of the image of {name}, which `border` needs. "
                "Keep the image beside the true points, under the same stem."
            )
        shape = shape and shape[-ndim:]
        regions = read_regions(marked, ndim, shape) if marked else None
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

    def scores(self, pair: Pair) -> Scored:
        pair = self._on_one_grid(pair)
        distance, (ours, theirs) = self.distance, self._images(pair)
        marks = self._marks(pair, [ours, theirs])
        comparison, truth, counted = self._open(pair, marks, [ours, theirs])
        found, true = (each.classes for each in marks)
        true = true[counted.regions.contains(truth)] if counted.regions else true
        outlines = ours.scores(truth, theirs, counted.contains) if ours else None
        return Scored(comparison.scores(distance), outlines, Classified(comparison, found, true))

    def curve(self, pairs: list[Pair]) -> Curve:
        scores, gains, wanted = [], [], 0
        for pair in pairs:
            comparison, found = self.compare(pair)
            scores.append(score := column_of(found, "score", pair[0]))
            if np.isnan(score).any():
                raise InputError(
                    f"{points_name(pair[0])} has rows without a score. Mend or delete them."
                )
            gains.append(comparison.gains(score, self.distance))
            wanted += int(comparison.wanted.sum())
        return Curve.of(np.concatenate(scores), np.concatenate(gains), wanted)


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
            f"Cannot compare {points_name(found)} with {points_name(truth)}: "
            "give two files or two folders."
        )
    if not isinstance(ours, Mapping):
        return {"": (found, truth)}
    for name in sorted(ours.keys() ^ theirs.keys()):
        has, lacks = (found, truth) if name in ours else (truth, found)
        raise InputError(
            f"{name} is in {points_name(has)} but not in {points_name(lacks)}. Each needs its pair."
        )
    if not ours:
        raise InputError(f"There are no points files in {points_name(found)}. Check the path.")
    return {name: (ours[name], theirs[name]) for name in ours}


def pooled_scores(each: list[Scored]) -> Scores:
    outlines = [scored.outlines for scored in each if scored.outlines]
    details = reduce(add, outlines).as_dict() if len(outlines) == len(each) else {}
    return replace(sum((scored.points for scored in each), Scores()), details=details)
