"""One-to-one matching of points, and the scores that follow from it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph
from scipy.spatial import KDTree

from jaxcell.errors import InputError

MAX_CANDIDATE_PAIRS = 200_000_000
# The assignment solver is quadratic in its input, so it gets a few hundred points at a time.
POINTS_PER_SOLVE = 500


@dataclass(frozen=True)
class Scores:
    """Counts of matched, spurious and missed points. Scores add up, which pools them.

    `details` holds what `evaluate` adds: the scores of outlines, and those by region.

    >>> Scores(tp=3, fp=1, fn=1).f1
    0.75
    """

    tp: int = 0
    fp: int = 0
    fn: int = 0
    details: dict[str, Any] = field(default_factory=dict, compare=False, repr=False)

    @property
    def precision(self) -> float:
        return self._share(self.tp, self.fp)

    @property
    def recall(self) -> float:
        return self._share(self.tp, self.fn)

    @property
    def f1(self) -> float:
        return self._share(2 * self.tp, self.fp + self.fn)

    @property
    def count_error(self) -> float | None:
        """|found - true| / true, or None where nothing is true."""
        return abs(self.fp - self.fn) / (self.tp + self.fn) if self.tp + self.fn else None

    def _share(self, right: int, wrong: int) -> float:
        """Finding nothing scores 1 where there was nothing to find, and 0 otherwise."""
        return right / (right + wrong) if right else float(self.fp + self.fn == 0)

    def __add__(self, other: "Scores") -> "Scores":
        return Scores(self.tp + other.tp, self.fp + other.fp, self.fn + other.fn)

    def as_dict(self) -> dict[str, Any]:
        names = ("precision", "recall", "f1", "tp", "fp", "fn", "count_error")
        return {name: getattr(self, name) for name in names} | self.details


def candidate_pairs(found: np.ndarray, truth: np.ndarray, max_distance: float) -> sparse.csr_array:
    """The (found, truth) graph of pairs within `max_distance`, weighted by 1 + their distance."""
    if not len(found) or not len(truth):
        return sparse.csr_array((len(found), len(truth)))
    reach = max_distance * (1 + 1e-9)  # a pair at exactly the distance counts, despite rounding
    true_tree = KDTree(truth)
    probes = found[:: -(-len(found) // 200)]
    expected = true_tree.query_ball_point(probes, reach, return_length=True).mean() * len(found)
    if expected > MAX_CANDIDATE_PAIRS:
        raise InputError(
            f"About {expected:.1e} pairs lie within {max_distance:g} µm, and the limit is "
            f"{MAX_CANDIDATE_PAIRS:.0e}. Check --max-distance and --voxel-size: both are in µm."
        )
    pairs = KDTree(found).sparse_distance_matrix(true_tree, reach, output_type="ndarray")
    weights = 1 + pairs["v"] / reach
    rows, columns = pairs["i"].astype(np.int32), pairs["j"].astype(np.int32)
    return sparse.csr_array((weights, (rows, columns)), shape=(len(found), len(truth)))


def most_pairs(graph: sparse.csr_array) -> np.ndarray:
    """For each row its partner in a largest matching, or -1."""
    return csgraph.maximum_bipartite_matching(graph, perm_type="column")


class Comparison(NamedTuple):
    """Found and true points in µm, with masks of those that count.

    A point that does not count may still be the partner of one that does, but is itself never
    spurious or missed. Every largest matching gives the same counts, so any one will do.
    """

    found: np.ndarray
    truth: np.ndarray
    counted: np.ndarray
    wanted: np.ndarray

    def scores(self, max_distance: float) -> Scores:
        graph = candidate_pairs(self.found, self.truth, max_distance)
        tp = int(np.count_nonzero(most_pairs(graph[:, self.wanted]) >= 0))
        spurious = np.count_nonzero(most_pairs(graph[self.counted]) < 0)
        return Scores(tp, int(spurious), int(self.wanted.sum()) - tp)

    def gains(self, score: np.ndarray, max_distance: float) -> np.ndarray:
        """What each found point adds to (tp, fp) as the threshold falls past its score."""
        graph = candidate_pairs(self.found, self.truth, max_distance)
        gains = np.zeros((len(score), 2), int)
        gains[:, 0] = _matched_first(graph[:, self.wanted], score)
        gains[self.counted, 1] = ~_matched_first(graph[self.counted], score[self.counted])
        return gains


def _matched_first(graph: sparse.csr_array, score: np.ndarray) -> np.ndarray:
    """The rows of the largest matching that prefers high scores.

    The sets of rows that can be matched form a matroid. Above any threshold, this one matching
    therefore has as many rows as a matching made for that threshold.
    """
    rank = np.argsort(np.argsort(-score, kind="stable"))
    weights = np.repeat(1 + rank / max(len(rank), 1), np.diff(graph.indptr))
    ranked = sparse.csr_array((weights, graph.indices, graph.indptr), graph.shape)
    return np.isin(np.arange(len(score)), _cheapest_pairs(ranked)[:, 0])


@dataclass(frozen=True, eq=False)
class Curve:
    """The scores of the points at or above each `threshold`, from the highest down."""

    threshold: np.ndarray
    tp: np.ndarray
    fp: np.ndarray
    fn: np.ndarray

    @classmethod
    def of(cls, score: np.ndarray, gains: np.ndarray, wanted: int) -> "Curve":
        order = np.argsort(-score, kind="stable")
        order = order[gains[order].any(axis=1)]
        last = np.flatnonzero(np.diff(score[order], append=-np.inf))
        tp, fp = gains[order].cumsum(axis=0)[last].T
        return cls(score[order][last], tp, fp, wanted - tp)

    @property
    def precision(self) -> np.ndarray:
        return self.tp / (self.tp + self.fp)

    @property
    def recall(self) -> np.ndarray:
        return self.tp / np.maximum(self.tp + self.fn, 1)

    @property
    def f1(self) -> np.ndarray:
        return 2 * self.tp / (2 * self.tp + self.fp + self.fn)

    @property
    def average_precision(self) -> float:
        return float(np.diff(self.recall, prepend=0) @ self.precision)


def match_points(found: np.ndarray, truth: np.ndarray, max_distance: float) -> np.ndarray:
    """(found, truth) index pairs: as many as possible, then the least total distance.

    >>> match_points(np.array([[0, 1.9], [0, 4]]), np.array([[0, 0], [0, 2.0]]), 2).tolist()
    [[0, 0], [1, 1]]
    """
    return _cheapest_pairs(candidate_pairs(found, truth, max_distance))


def _cheapest_pairs(graph: sparse.csr_array) -> np.ndarray:
    """The largest matching with the least total weight, for weights from 1 to 2."""
    edges, nodes = _usable_edges(graph).tocoo(), sum(graph.shape)
    links = sparse.coo_array((edges.data, (edges.row, edges.col + graph.shape[0])), (nodes, nodes))
    _, component = csgraph.connected_components(links, directed=False)
    sizes = np.bincount(component)
    batch = ((np.cumsum(sizes) - sizes) // POINTS_PER_SOLVE)[component[edges.row]]
    order = np.argsort(batch, kind="stable")
    pairs = [np.empty((0, 2), int)]
    for part in np.split(order, np.flatnonzero(np.diff(batch[order])) + 1):
        if len(part):
            pairs.append(_assign(edges.row[part], edges.col[part], edges.data[part]))
    matched = np.concatenate(pairs)
    return matched[np.argsort(matched[:, 0])]


def _usable_edges(graph: sparse.csr_array) -> sparse.csr_array:
    """Drop the edges that are in no largest matching (Dulmage and Mendelsohn).

    What is left falls into small components, and in each one side can be matched in full.
    """
    edges = graph.tocoo()
    rows, columns = graph.shape
    partner = most_pairs(graph)
    free = rows + columns
    free_rows = np.flatnonzero(partner < 0)
    free_columns = rows + np.setdiff1d(np.arange(columns), partner)
    matched_rows = np.flatnonzero(partner >= 0)
    matched_columns = rows + partner[matched_rows]
    # The residual graph of the flow, with source `free` and sink `free + 1`: an edge can be
    # swapped into the matching exactly when it lies on a cycle.
    arcs = [
        (edges.row, rows + edges.col),
        (matched_columns, matched_rows),
        (free, free_rows),
        (matched_rows, free),
        (free_columns, free + 1),
        (free + 1, matched_columns),
    ]
    tails, heads = np.concatenate([np.broadcast_arrays(*arc) for arc in arcs], axis=1)
    residual = sparse.csr_array((np.ones(len(tails)), (tails, heads)), (free + 2, free + 2))
    _, cycle = csgraph.connected_components(residual, connection="strong")
    usable = cycle[edges.row] == cycle[rows + edges.col]
    return sparse.csr_array(
        (edges.data[usable], (edges.row[usable], edges.col[usable])), graph.shape
    )


def _assign(rows: np.ndarray, columns: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The cheapest largest matching. Each row may instead take a spare column, at a high price."""
    row_ids, rows = np.unique(rows, return_inverse=True)
    column_ids, columns = np.unique(columns, return_inverse=True)
    spare = np.arange(len(row_ids))
    costs = np.r_[weights, np.full(len(spare), len(spare) + 2.0)]
    index = np.r_[rows, spare], np.r_[columns, len(column_ids) + spare]
    graph = sparse.csr_array((costs, tuple(i.astype(np.int32) for i in index)))
    rows, columns = csgraph.min_weight_full_bipartite_matching(graph)
    real = columns < len(column_ids)
    return np.stack([row_ids[rows[real]], column_ids[columns[real]]], axis=1)


def mean_and_sd(rows: Sequence[Mapping[str, Any]]) -> tuple[dict[str, float], dict[str, float]]:
    """Of each share that two rows or more have. The deviation is the sample's."""
    names = dict.fromkeys(name for row in rows for name in row)
    columns = {n: [row[n] for row in rows if isinstance(row.get(n), float)] for n in names}
    columns = {name: values for name, values in columns.items() if len(values) > 1}
    return (
        {name: float(np.mean(values)) for name, values in columns.items()},
        {name: float(np.std(values, ddof=1)) for name, values in columns.items()},
    )
