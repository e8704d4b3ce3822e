"""Scores of outlines: against true points, and against true masks."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from jaxcell._core.objects import Objects
from jaxcell.metrics.matching import most_pairs
from jaxcell.metrics.scores import Scores

MIN_IOU = 0.5


def shared_voxels(
    found: Objects, truth: Objects, tiles: Iterable[tuple[np.ndarray, np.ndarray]]
) -> sparse.csr_array:
    """For each (found, true) pair of objects, from the same tiles of both images."""
    shape, parts = (len(found.ids), len(truth.ids)), []
    for ours, theirs in tiles:
        both = (ours != 0) & (theirs != 0)
        keys = found.ids.searchsorted(ours[both]) * shape[1] + truth.ids.searchsorted(theirs[both])
        parts.append(np.unique(keys, return_counts=True))
    keys, counts = map(np.concatenate, zip(*parts, strict=True))
    return sparse.csr_array((counts, np.divmod(keys, max(shape[1], 1))), shape)


@dataclass(frozen=True)
class OutlineScores:
    """`hits` are outlines that hold a true point. `matches` pair outlines and masks by their IoU.

    `voxels` counts those in both, in the outlines alone and in the masks alone, so that its F1 is
    Dice's coefficient. The last two are None without masks. They add up, which pools them.
    """

    hits: Scores
    voxels: Scores | None = None
    matches: Scores | None = None

    def __add__(self, other: "OutlineScores") -> "OutlineScores":
        pairs = (self.voxels, other.voxels), (self.matches, other.matches)
        return OutlineScores(self.hits + other.hits, *(a and b and a + b for a, b in pairs))

    def as_dict(self) -> dict[str, float]:
        shares = {f"outline_{n}": getattr(self.hits, n) for n in ("precision", "recall", "f1")}
        masks = {"dice": self.voxels, "iou_f1": self.matches}
        return shares | {name: scores.f1 for name, scores in masks.items() if scores}


def score_hits(
    found: Objects, counted: np.ndarray, under: np.ndarray, wanted: np.ndarray
) -> Scores:
    """From the label `under` each true point, and masks of the outlines and points that count.

    An outline is one hit however many points it holds.
    """
    hits = np.isin(found.ids, under[wanted]).sum()
    spurious = (counted & ~np.isin(found.ids, under)).sum()
    return Scores(int(hits), int(spurious), int(wanted.sum() - hits))


def score_masks(
    found: Objects,
    truth: Objects,
    shared: sparse.csr_array,
    counted: np.ndarray,
    wanted: np.ndarray,
) -> tuple[Scores, Scores]:
    """The `voxels` and `matches` of the objects that count, which any other may overlap."""
    pairs = shared.tocoo()
    union = found.sizes[pairs.row] + truth.sizes[pairs.col] - pairs.data
    close = pairs.data >= MIN_IOU * union
    graph = sparse.csr_array((pairs.data[close], (pairs.row[close], pairs.col[close])), pairs.shape)
    tp, fp = (most_pairs(graph[:, wanted]) >= 0).sum(), (most_pairs(graph[counted]) < 0).sum()
    both, extra = pairs.data[wanted[pairs.col]].sum(), pairs.data[counted[pairs.row]].sum()
    ours, theirs = found.sizes[counted].sum(), truth.sizes[wanted].sum()
    voxels = Scores(int(both), int(ours - extra), int(theirs - both))
    return voxels, Scores(int(tp), int(fp), int(wanted.sum() - tp))
