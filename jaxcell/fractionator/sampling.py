"""A slab's counting boxes, from the options in µm, and what is counted in them."""

from collections import Counter
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from jaxcell._core import Box, Findings, InputError, Json, Lengths, LengthsLike, Shape, log, times
from jaxcell._core.geometry import parse_lengths, reach_of
from jaxcell.atlas.searched import searched_share
from jaxcell.atlas.slabs import Slab, SlabRegions
from jaxcell.fractionator.design import Design, box_of
from jaxcell.io.boxes import box_columns, read_boxes
from jaxcell.io.outputs import digest
from jaxcell.io.results import read_result
from jaxcell.metrics import Comparison, Scores

MAX_BOXES = 200_000
# Markers were placed in the boxes if this share is there. Otherwise they cover the whole image.
MOSTLY = 0.9
ALL = "all"


@dataclass(frozen=True, eq=False)
class BoxSample:
    """`counted` holds, for detections and markers, their positions and each one's box or -1."""

    slab: Slab
    shape: Shape
    boxes: list[Box]
    design: Design | None
    regions: SlabRegions | None
    counted: dict[str, tuple[np.ndarray, np.ndarray]]

    def score(self, markers: np.ndarray, away: np.ndarray, distance: float) -> Scores:
        """A cell that touches a forbidden side is not marked, and one that touches another is.

        The marked cells' centres therefore fill the box moved `away` from the forbidden sides.
        """
        size, points = np.array(self.slab.image.voxel_size), self.slab.points
        inside = box_of(markers, self.boxes)
        near = box_of(markers, self.boxes, np.abs(away) + distance / size)
        gaps = self.design and self.design.fraction * np.prod(
            1 + 2 * (np.abs(away) + distance / size) / self.design.box
        )
        are_in_boxes = (near >= 0).sum() >= MOSTLY * len(markers) and (gaps or 0) < MOSTLY
        if are_in_boxes:
            inside = np.where(inside < 0, near, inside)
        else:
            log.info("%s: markers lie all over, and count where their centres are", self.slab.name)
            away = 0 * away
        self.counted["markers"] = markers, inside
        counted, wanted = (box_of(each - away, self.boxes) >= 0 for each in (points, markers))
        return Comparison(points * size, markers * size, counted, wanted).scores(distance)

    def corners(self) -> Findings:
        ends = np.array([(*box.start, *box.stop) for box in self.boxes], int)
        names = box_columns(len(self.shape))
        return Findings(dict(zip(names, ends.reshape(-1, len(names)).T, strict=True)))

    def counts(self) -> Json:
        each = {
            source: np.bincount(index[index >= 0], minlength=len(self.boxes))
            for source, (_, index) in self.counted.items()
        }
        return {"slab": self.slab.name, **self.corners().columns, **each}

    def sections(self) -> np.ndarray:
        """Of each box, from 0."""
        assert self.design
        if len(self.shape) == 2 or self.design.guard is not None:
            return np.zeros(len(self.boxes), int)
        tops = np.array([box.start[0] for box in self.boxes], int)
        return np.unique(-(-tops // self.design.period[0]), return_inverse=True)[1]

    def parts(self) -> dict[tuple[str, str], "Part"]:
        """By region and source."""
        assert self.design
        sides = np.multiply(self.shape, self.slab.image.voxel_size) / 1000
        sizes: dict[Any, float] = {ALL: sides.prod() * searched_share(self.slab.image)}
        if self.regions:
            depth = np.delete(sides, self.regions.axes).prod()
            sizes = {number: size * depth for number, size in self.regions.sizes().items()}
            sizes[ALL] = sum(sizes.values())
        parts, sections, totals = {}, self.sections(), Counter[Any]()
        variances = {}
        for source, (points, index) in self.counted.items():
            ids = self.regions.ids_at(points) if self.regions else np.ones(len(points), int)
            if source == "detections":
                totals = Counter(dict(zip(*np.unique(ids, return_counts=True), strict=True)))
                totals[ALL] = int((ids > 0).sum())
                for region in sizes:
                    variances[region] = self.design.variance(
                        points[ids > 0 if region == ALL else ids == region]
                    )
            ids, where = ids[index >= 0], sections[index[index >= 0]]
            for region, size in sizes.items():
                own = where[ids > 0 if region == ALL else ids == region]
                counts = np.bincount(own, minlength=sections.max(initial=0) + 1)
                estimate = len(own) / self.design.fraction
                parts[str(region), source] = Part(
                    counts, estimate, totals[region], size, variances[region]
                )
        return parts


class Part(NamedTuple):
    """A region of a slab: its counts by section, their estimate, all its cells and its size.

    `variance` is that of an estimate of all those cells.
    """

    counts: np.ndarray
    estimate: float
    exhaustive: int
    size: float
    variance: float


@dataclass(frozen=True)
class Sampling:
    """The options, in µm."""

    frame: LengthsLike | None
    grid: LengthsLike | None
    height: float | None
    guard: float | None
    section: float | None
    every: int
    boxes: Any

    def __post_init__(self) -> None:
        if self.boxes is None and (self.frame is None or self.grid is None):
            raise InputError("Give `frame` and `grid` in µm, or the `boxes` that were laid before.")
        if self.boxes is not None and any(
            x is not None for x in (self.frame, self.height, self.guard)
        ):
            raise InputError("`boxes` have their sizes. Leave out `frame`, `height` and `guard`.")
        if self.every < 1 or (self.every > 1 and self.section is None):
            raise InputError(
                "`every` samples the sections that `section` cuts, and is 1 or more. "
                "For images that are a sample of the sections already, give `ssf`."
            )
        if self.guard is not None and (self.section is not None or not self.guard >= 0):
            raise InputError("`guard` is 0 µm or more, and for whole sections: without `section`.")

    def of(self, slab: Slab, regions: SlabRegions | None, rng: np.random.Generator) -> BoxSample:
        shape = slab.image.shape or reach_of(slab.points)
        if self.boxes is not None:
            path = Path(slab.own(self.boxes, "boxes"))
            boxes = list(read_boxes(path, len(shape), slab.image.shape))
            if not 0 < len(boxes) <= MAX_BOXES:
                raise InputError(f"{path} has {len(boxes)} boxes, not 1 to {MAX_BOXES:,}.")
            return BoxSample(
                slab, shape, boxes, self._design_of(slab, shape, boxes, path), regions, {}
            )
        design = self._design(slab, shape, None)
        if np.prod(np.divide(shape, design.period)) > MAX_BOXES:
            raise InputError(f"`grid` {self.grid} lays more than {MAX_BOXES:,} boxes. It is in µm.")
        sizes = (times(np.multiply(n, slab.image.voxel_size)) for n in (design.box, design.period))
        log.info("%s: a box of %s µm in each %s µm", slab.name, *sizes)
        return BoxSample(slab, shape, design.lay(shape, rng), design, regions, {})

    def _design_of(self, slab: Slab, shape: Shape, boxes: list[Box], path: Path) -> Design | None:
        """That which laid these boxes: from their plan, or the options and their own depths."""
        largest = tuple(np.max([box.shape for box in boxes], axis=0).tolist())
        given = None if self.grid is None else self._design(slab, shape, largest)
        if planned := plan_of(path).get("designs", {}).get(path.stem.removesuffix("_boxes")):
            design = Design(tuple(planned["box"]), tuple(planned["period"]), planned["guard"])
            if given and given.period[-2:] != design.period[-2:]:
                grid = times(np.multiply(design.period, slab.image.voxel_size)[-2:])
                raise InputError(f"{path} was laid on a grid of {grid} µm. Leave out `grid`.")
            return design
        tops = np.unique(
            [box.stop[0] - largest[0] if not box.start[0] else box.start[0] for box in boxes]
        )
        if given and len(shape) == 3 and self.section is None and len(tops) > 1:
            if np.ptp(gaps := np.diff(tops)) > 1 or gaps.min() < largest[0]:
                raise InputError(f"{path} has boxes at several depths. Give their `section` in µm.")
            return Design(largest, (round(gaps.mean()), *given.period[1:]))
        return given

    def _design(self, slab: Slab, shape: Shape, box: Shape | None) -> Design:
        size = slab.image.voxel_size

        def voxels(value: LengthsLike | None, option: str, steps: Lengths) -> Shape:
            lengths = parse_lengths(value, option)
            if len(lengths) not in (1, len(steps)):
                raise InputError(f"{option} is one length in µm, or y,x.")
            counts = np.rint(np.divide(lengths, steps))
            if not 1 <= counts.min() <= counts.max() < 2**31:
                raise InputError(f"{option} {value} is {times(counts)} voxels. It is in µm.")
            return tuple(counts.astype(int).tolist())

        period, guard = voxels(self.grid, "`grid`", size[-2:]), None
        if len(shape) == 2:
            if any(x is not None for x in (self.height, self.guard, self.section)):
                raise InputError(f"{slab.image.name} is 2D: it has no height, guard or section.")
            box = box or voxels(self.frame, "`frame`", size)
        else:
            planes = (
                shape[0] if self.section is None else voxels(self.section, "`section`", size[:1])[0]
            )
            height = (planes,) if self.height is None else voxels(self.height, "`height`", size[:1])
            box = box or (*height, *voxels(self.frame, "`frame`", size[1:]))
            period = (planes * self.every, *period)
            if self.section is None:
                guard = (
                    (planes - box[0]) // 2 if self.guard is None else round(self.guard / size[0])
                )
            if box[0] + max(guard or 0, 0) > planes:
                raise InputError(
                    f"A box with its guard is higher than {planes * size[0]:g} µm, a section."
                )
        if np.greater(box, period).any():
            raise InputError("The frame is larger than `grid`, so that boxes would overlap.")
        return Design(box, period, guard)


def plan_of(boxes: Path) -> Json:
    """The record of the `stereology` that wrote this table, if nobody has edited it."""
    record = _record_in(
        boxes.resolve().with_name("stereology.json"), boxes.parent.stat().st_mtime_ns
    )
    return record if record.get("files", {}).get(boxes.name) == digest(boxes) else {}


@lru_cache(maxsize=1)
def _record_in(path: Path, changed: int) -> Json:
    """Once for all the slabs of a folder."""
    return read_result(path, "stereology") or {}
