"""Regions as nodes, and their correlations as signed edges."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from jaxcell._core import ratio

HUB_PERCENTILE = 80
RANDOM_GRAPHS = 100
# In each random graph, paths and triangles are measured from this many nodes.
SAMPLED_NODES = 150


@dataclass(frozen=True, eq=False)
class Network:
    """`weights` are symmetric, and 0 where there is no edge. Paths take no heed of them."""

    weights: np.ndarray

    @cached_property
    def edges(self) -> np.ndarray:
        return self.weights != 0

    @property
    def degree(self) -> np.ndarray:
        return self.edges.sum(axis=0)

    def densities(self) -> dict[str, float]:
        pairs = len(self.weights) * (len(self.weights) - 1)
        kinds = {"": self.edges, "positive_": self.weights > 0, "negative_": self.weights < 0}
        return {f"{name}density": float(ratio(own.sum(), pairs)) for name, own in kinds.items()}

    @cached_property
    def betweenness(self) -> np.ndarray:
        """Brandes' algorithm from all nodes at once, as a share of the pairs of other nodes."""
        n, links = len(self.edges), self.edges.astype(float)
        paths, distance = np.eye(n), np.zeros((n, n), np.int32)
        for level, front in enumerate(_fronts(links, paths.copy()), 1):
            paths += front
            distance[front > 0] = level
        load = np.zeros((n, n))
        for level in range(distance.max(initial=0), 1, -1):
            pull = np.where(distance == level, (1 + load) / np.maximum(paths, 1), 0)
            load += np.where(distance == level - 1, paths * (pull @ links), 0)
        return (load.sum(axis=0) / max((n - 1) * (n - 2), 1)).round(14)

    @property
    def hubs(self) -> np.ndarray:
        high = [x > np.percentile(x, HUB_PERCENTILE) for x in (self.degree, self.betweenness)]
        return high[0] & high[1]

    def small_world(self, rng: np.random.Generator) -> dict[str, float]:
        """σ = (C / Cᵣ) / (L / Lᵣ) of the largest part, against random graphs of its size."""
        core = _largest_part(self.edges)
        n, (rows, columns) = len(core), np.triu_indices(len(core), 1)
        own, random = np.full(2, np.nan), np.full(2, np.nan)
        if n > 3:
            own, each = _clustering_and_path(core, n), []
            for _ in range(RANDOM_GRAPHS):
                chosen = rng.choice(len(rows), core.sum() // 2, replace=False)
                graph = np.zeros((n, n), bool)
                graph[rows[chosen], columns[chosen]] = graph[columns[chosen], rows[chosen]] = True
                each.append(_clustering_and_path(_largest_part(graph), SAMPLED_NODES))
            random = np.mean(each, axis=0)
        names = "clustering", "path_length", "random_clustering", "random_path_length", "sigma"
        values = *own, *random, ratio(*ratio(own, random))
        return {"largest_part": n} | dict(zip(names, map(float, values), strict=True))


def _fronts(links: np.ndarray, front: np.ndarray) -> Iterator[np.ndarray]:
    """For each distance, the numbers of shortest paths from each source to the nodes that far."""
    unseen = front == 0
    while unseen.any() and (front := (front @ links) * unseen).any():
        unseen &= front == 0
        yield front


def _largest_part(edges: np.ndarray) -> np.ndarray:
    part = csgraph.connected_components(sparse.csr_array(edges), directed=False)[1]
    kept = part == np.bincount(part).argmax()
    return edges if kept.all() else edges[np.ix_(kept, kept)]


def _clustering_and_path(edges: np.ndarray, nodes: int) -> np.ndarray:
    """The means over the first `nodes` of a connected graph."""
    links = edges.astype(np.float32)
    own = links[:nodes]
    pairs = own.sum(axis=1) * (own.sum(axis=1) - 1.0)
    clustering = ((own @ links) * own).sum(axis=1, dtype=float) / np.maximum(pairs, 1)
    fronts = enumerate(_fronts(links, np.eye(*own.shape, dtype=np.float32)), 1)
    total = sum(level * np.count_nonzero(front) for level, front in fronts)
    return np.array([clustering.mean(), total / (len(own) * (len(links) - 1))])
