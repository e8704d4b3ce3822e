"""The optical fractionator: counting boxes, and the estimate and its error. Sizes are voxels."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import ndimage
from scipy.spatial import KDTree

from jaxcell._core import Box, Shape

MIN_SECTIONS, MAX_STARTS = 3, 1 << 18


@dataclass(frozen=True)
class Design:
    """A `box` in each `period`, from a random start.

    With a `guard`, the image is one physical section, and its boxes start that far into it.
    """

    box: Shape
    period: Shape
    guard: int | None = None

    @property
    def fraction(self) -> float:
        """The chance that a cell is counted."""
        return math.prod(self.box) / math.prod(self.period)

    def variance(self, points: np.ndarray) -> float:
        """Of the estimate of these cells' number, over all the random starts."""
        box, period, thinning = np.array(self.box), np.array(self.period), 0.0
        if self.guard is not None:  # the depth is fixed, and takes a share of the cells by chance
            share = box[0] / period[0]
            thinning = len(points) * (1 - share) / share
            is_within = (points[:, 0] + 0.5 >= self.guard) & (
                points[:, 0] + 0.5 < self.guard + box[0]
            )
            points, box, period = points[is_within, 1:], box[1:], period[1:]
        # Starts are tried some parts of a box apart.
        parts = np.clip(
            np.floor((MAX_STARTS * np.prod(box / period)) ** (1 / len(box))), 1, np.minimum(box, 4)
        )
        counts = np.rint(period / box * parts).astype(int)
        if (
            counts.prod(dtype=float) > 16 * MAX_STARTS
        ):  # so sparse that nearly no start shares cells
            return thinning + len(points) / self.fraction
        folded = np.histogramdd((points + 0.5) % period / period, counts, [(0, 1)] * len(box))[0]
        means = ndimage.uniform_filter(folded, parts.astype(int), mode="wrap")
        return thinning + float(
            means.var() * (counts.prod() * np.prod(box / period) / self.fraction) ** 2
        )

    def lay(self, shape: Shape, rng: np.random.Generator) -> list[Box]:
        """Boxes that straddle the image's edge are clipped, so that every voxel has one chance."""
        first = rng.integers(0, self.period)
        if self.guard is not None:
            first[0] = self.guard
        spans = zip(first - self.period, shape, self.period, self.box, strict=True)
        starts = (
            [a for a in range(first, n, step) if a + size > 0] for first, n, step, size in spans
        )
        corners = np.array(list(itertools.product(*starts)), int).reshape(-1, len(shape))
        return list(map(Box.of, corners.clip(0), np.minimum(corners + self.box, shape)))


def box_of(points: np.ndarray, boxes: Sequence[Box], margin: np.ndarray | float = 0) -> np.ndarray:
    """The index of each point's box, or -1. A box holds its near faces and not its far ones."""
    found = np.full(len(points), -1)
    if not len(points) or not boxes:
        return found
    starts = np.array([box.start for box in boxes]) - 0.5 - margin
    stops = np.array([box.stop for box in boxes]) - 0.5 + margin
    scale = (stops - starts).max(axis=0)
    tree = KDTree(points / scale, leafsize=64, balanced_tree=False, compact_nodes=False)
    for index, (start, stop) in enumerate(zip(starts, stops, strict=True)):
        near = np.array(tree.query_ball_point((start + stop) / 2 / scale, 0.501, p=np.inf), int)
        found[near[((points[near] >= start) & (points[near] < stop)).all(axis=1)]] = index
    return found


def coefficient_of_error(counts: np.ndarray, smoothness: int = 1, spread: float = 0) -> float:
    """Of a total from the `counts` in successive sections (Gundersen et al. 1999).

    With A, B and C the sums of products of counts 0, 1 and 2 sections apart, and Q the total,
    CE = √(Q + (3(A − Q) − 4B + C) / d) / Q, where d is 240 for `smoothness` 1 and 12 for 0.
    Fewer than three sections show nothing of the variation between them, which leaves 1 / √Q.
    That is the noise of scattered cells. For clumps, the relative variance `spread` is larger.

    >>> round(coefficient_of_error(np.array([10, 20, 10])), 4)
    0.1596
    """
    q = np.asarray(counts, float)
    if not (total := q.sum()):
        return math.nan
    between = 3 * (q @ q - total) - 4 * q[1:] @ q[:-1] + q[2:] @ q[:-2]
    variance = max(between, 0) / (240 if smoothness else 12) if len(q) >= MIN_SECTIONS else 0
    return float(np.sqrt(max(total, spread * total**2) + variance) / total)
