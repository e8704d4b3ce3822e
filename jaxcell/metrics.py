"""One-to-one matching of points, and the scores that follow from it."""

from dataclasses import dataclass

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

    >>> Scores(tp=3, fp=1, fn=1).f1
    0.75
    """

    tp: int = 0
    fp: int = 0
    fn: int = 0

    @property
    def precision(self) -> float:
        return self._share(self.tp, self.fp)

    @property
    def recall(self) -> float:
        return self._share(self.tp, self.fn)

    @property
    def f1(self) -> float:
        return self._share(2 * self.tp, self.fp + self.fn)

    def _share(self, right: int, wrong: int) -> float:
        """Finding nothing scores 1 where there was nothing to find, and 0 otherwise."""
        return right / (right + wrong) if right else float(self.fp + self.fn == 0)

    def __add__(self, other: "Scores") -> "Scores":
        return Scores(self.tp + other.tp, self.fp + other.fp, self.fn + other.fn)

    def as_dict(self) -> dict[str, float]:
        names = ("precision", "recall", "f1", "tp", "fp", "fn")
        return {name: getattr(self, name) for name in names}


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


def score_points(
    found: np.ndarray, truth: np.ndarray, max_distance: float, counted: np.ndarray | None = None
) -> Scores:
    """Score points in µm. Every largest matching gives the same counts, so any one will do.

    A found point outside the mask `counted` may pair with a true one, but is never spurious.
    """
    graph = candidate_pairs(found, truth, max_distance)
    tp = int(np.count_nonzero(most_pairs(graph) >= 0))
    if counted is None:
        return Scores(tp, len(found) - tp, len(truth) - tp)
    return Scores(tp, int(np.count_nonzero(most_pairs(graph[counted]) < 0)), len(truth) - tp)


def match_points(found: np.ndarray, truth: np.ndarray, max_distance: float) -> np.ndarray:
    """(found, truth) index pairs: as many as possible, then the least total distance.

    >>> match_points(np.array([[0, 1.9], [0, 4]]), np.array([[0, 0], [0, 2.0]]), 2).tolist()
    [[0, 0], [1, 1]]
    """
    graph = _usable_edges(candidate_pairs(found, truth, max_distance))
    edges = graph.tocoo()
    nodes = len(found) + len(truth)
    links = sparse.coo_array((edges.data, (edges.row, edges.col + len(found))), (nodes, nodes))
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
