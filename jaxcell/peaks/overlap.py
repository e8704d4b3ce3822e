"""Drop the weaker of two blobs that overlap."""

from typing import Any

import numpy as np
from scipy.spatial import KDTree


def overlap_fraction(distance: np.ndarray, a: np.ndarray, b: np.ndarray, ndim: int) -> np.ndarray:
    """The share of the smaller of two discs or balls, of radii a and b, inside the other."""
    small, large = np.minimum(a, b), np.maximum(a, b)
    distance = np.clip(distance, np.maximum(large - small, 1e-9 * small), large + small)
    to_chord = (distance**2 + small**2 - large**2) / (2 * distance)

    def cap(radius: np.ndarray, to_base: np.ndarray) -> np.ndarray:
        cosine = np.clip(to_base / radius, -1, 1)
        if ndim == 2:
            share = (np.arccos(cosine) - cosine * np.sqrt(1 - cosine**2)) / np.pi
        else:
            share = (1 - cosine) ** 2 * (2 + cosine) / 4
        return share * radius**ndim

    return (cap(small, to_chord) + cap(large, distance - to_chord)) / small**ndim


def pruning_reach(radius: Any, overlap: float) -> Any:
    """How far apart two blobs of up to this radius can be, for one to drop the other."""
    # Half of the smaller blob is inside the larger only once its centre is.
    return radius * max(1, 2 - 2 * overlap)


def prune_overlaps(
    positions: np.ndarray, radii: np.ndarray, scores: np.ndarray, overlap: float
) -> np.ndarray:
    """A mask of the blobs that no stronger blob overlaps by more than `overlap`.

    A blob's fate depends on its neighbours alone, not on their fate. Of two equal scores the
    position that sorts first wins, so the order of the rows does not matter.
    """
    keep = np.ones(len(positions), bool)
    if len(positions) < 2:
        return keep
    tree = KDTree(positions, balanced_tree=False, compact_nodes=False)
    i, j = tree.query_pairs(pruning_reach(radii.max(), overlap), output_type="ndarray").T
    distance = np.sqrt(sum((along[j] - along[i]) ** 2 for along in positions.T.copy()))
    near = distance < pruning_reach(np.maximum(radii[i], radii[j]), overlap)
    i, j, distance = i[near], j[near], distance[near]
    apart = positions[j] - positions[i]
    fraction = overlap_fraction(distance, radii[i], radii[j], positions.shape[1])
    i_sorts_first = apart[np.arange(len(apart)), np.argmax(apart != 0, axis=1)] >= 0
    i_wins = np.where(scores[i] == scores[j], i_sorts_first, scores[i] > scores[j])
    keep[np.where(i_wins, j, i)[fraction > overlap]] = False
    return keep
