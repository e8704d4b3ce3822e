"""One-to-one matching of found and true points."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Integer, Real
from scipy import sparse
from scipy.sparse import csgraph
from scipy.spatial import KDTree

from jaxcell._core import InputError, Lengths
from jaxcell.metrics.scores import Scores

MAX_CANDIDATE_PAIRS = 200_000_000
# With more for each point, SciPy's matching can stall for minutes, and its maximum flow does not.
MAX_PLAIN_NEIGHBOURS = 1.5
# The assignment solver is quadratic in its input, so it gets a few hundred points at a time.
POINTS_PER_SOLVE = 500
# From a point to one in the next plane, and a little to the side.
OVER_A_PLANE = 1.2

Found = Real[np.ndarray, "found axes"]
Truth = Real[np.ndarray, "true axes"]


def candidate_pairs(found: Found, truth: Truth, max_distance: float) -> sparse.csr_array:
    """The (found, truth) graph of pairs within `max_distance`, weighted by 1 + their distance."""
    if not len(found) or not len(truth):
        return sparse.csr_array((len(found), len(truth)))
    reach = max_distance * (1 + 1e-9)  # a pair at exactly the distance counts, despite rounding
    true_tree = _tree(truth)
    probes = found[:: -(-len(found) // 200)]
    expected = true_tree.query_ball_point(probes, reach, return_length=True).mean() * len(found)
    if expected > MAX_CANDIDATE_PAIRS:
        raise InputError(
            f"About {expected:.1e} pairs lie within {max_distance:g} µm, and the limit is "
            f"{MAX_CANDIDATE_PAIRS:.0e}. Check `max_distance` and `voxel_size`: both are in µm."
        )
    pairs = _tree(found).sparse_distance_matrix(true_tree, reach, output_type="ndarray")
    weights = 1 + pairs["v"] / reach
    rows, columns = pairs["i"].astype(np.int32), pairs["j"].astype(np.int32)
    return sparse.csr_array((weights, (rows, columns)), shape=(len(found), len(truth)))


def _tree(points: np.ndarray) -> KDTree:
    """For one use, a balanced tree takes longer to build than it saves."""
    return KDTree(points, balanced_tree=False, compact_nodes=False)


def most_pairs(graph: sparse.csr_array) -> np.ndarray:
    """For each row its partner in a largest matching, or -1."""
    (rows, columns), graph = graph.shape, graph.tocsr()
    if graph.nnz <= MAX_PLAIN_NEIGHBOURS * min(rows, columns):
        return csgraph.maximum_bipartite_matching(graph, perm_type="column")
    edges, source, sink = graph.tocoo(), rows + columns, rows + columns + 1
    arcs = [
        (edges.row, rows + edges.col),
        (source, np.arange(rows)),
        (rows + np.arange(columns), sink),
    ]
    ends = np.concatenate([np.broadcast_arrays(*arc) for arc in arcs], axis=1, dtype=np.int32)
    network = sparse.csr_array((np.ones(ends.shape[1], np.int32), tuple(ends)), (sink + 1,) * 2)
    flow = csgraph.maximum_flow(network, source, sink).flow[:rows, rows:source].tocoo()
    partner = np.full(rows, -1)
    partner[flow.row[flow.data > 0]] = flow.col[flow.data > 0]
    return partner


class Comparison(NamedTuple):
    """Found and true points in µm, with masks of those that count.

    A point that does not count may still be the partner of one that does, but is itself never
    spurious or missed. Every largest matching gives the same counts, so any one will do.
    """

    found: np.ndarray
    truth: np.ndarray
    counted: np.ndarray
    wanted: np.ndarray

    def of_some(self, found: np.ndarray, truth: np.ndarray) -> "Comparison":
        """From a mask for each side."""
        return Comparison(
            self.found[found], self.truth[truth], self.counted[found], self.wanted[truth]
        )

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


def usual_distance(diameter: float, voxel_size: Lengths) -> float:
    """A cell's radius. But one that lies in two thick planes may be marked in either.

    >>> [usual_distance(9, (step, 1, 1)) for step in (2, 5, 40)]
    [4.5, 6.0, 4.5]
    """
    step = max(voxel_size)
    return max(diameter / 2, OVER_A_PLANE * step if step < diameter else 0)


def match_points(found: Found, truth: Truth, max_distance: float) -> Integer[np.ndarray, "pairs 2"]:
    """(found, truth) index pairs: as many as possible, then the least total distance.

    Args:
        found: Positions in µm.
        truth: Likewise.
        max_distance: How far apart a pair may be.

    >>> match_points(np.array([[0, 1.9], [0, 4]]), np.array([[0, 0], [0, 2.0]]), 2).tolist()
    [[0, 0], [1, 1]]
    """
    return _cheapest_pairs(candidate_pairs(found, truth, max_distance))


def score_points(found: Found, truth: Truth, max_distance: float) -> Scores:
    """Match points one to one, and count the matched, the spurious and the missed.

    Args:
        found: Positions in µm.
        truth: Likewise.
        max_distance: How far apart a pair may be.

    >>> score_points(np.array([[0, 1], [0, 9]]), np.array([[0, 0]]), max_distance=2)
    Scores(precision=0.500, recall=1.000, f1=0.667, tp=1, fp=1, fn=0)
    """
    matched = int((most_pairs(candidate_pairs(found, truth, max_distance)) >= 0).sum())
    return Scores(matched, len(found) - matched, len(truth) - matched)


def _cheapest_pairs(graph: sparse.csr_array) -> np.ndarray:
    """The largest matching with the least total weight, for weights from 1 to 2."""
    edges, nodes = graph.tocoo(), sum(graph.shape)
    # Most pairs have no rival.
    is_alone = np.bincount(edges.row)[edges.row] + np.bincount(edges.col)[edges.col] == 2
    pairs, rest = [np.c_[edges.row, edges.col][is_alone].astype(int)], ~is_alone
    contested = sparse.csr_array(
        (edges.data[rest], (edges.row[rest], edges.col[rest])), graph.shape
    )
    edges = _usable_edges(contested).tocoo()
    links = sparse.coo_array((edges.data, (edges.row, edges.col + graph.shape[0])), (nodes, nodes))
    _, component = csgraph.connected_components(links, directed=False)
    sizes = np.bincount(component)
    sizes[sizes == 1] = 0
    batch = ((np.cumsum(sizes) - sizes) // POINTS_PER_SOLVE)[component[edges.row]]
    order = np.argsort(batch, kind="stable")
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
