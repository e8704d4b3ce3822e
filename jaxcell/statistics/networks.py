"""Regions as nodes, and their correlations as signed edges."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from jaxcell._core import ratio

HUB_PERCENTILE = 80
# Large graphs differ little by chance, so there are as many as hold this many pairs together.
RANDOM_PAIRS, RANDOM_GRAPHS = 2e7, (3, 100)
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
        """Brandes' algorithm from all nodes at once, as a share of the pairs of other nodes.

        NetworkX walks from one node at a time in Python, which is slow at hundreds of regions.
        """
        n, links = len(self.edges), self.edges.astype(float)
        paths, distance = np.eye(n), np.zeros((n, n), np.int32)
        for level, front in enumerate(_fronts(links), 1):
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

    def small_world(self, chance: Iterable[np.ndarray]) -> dict[str, float]:
        """σ = (C / Cᵣ) / (L / Lᵣ) of the largest part, against the edges that `chance` gives."""
        core = _largest_part(self.edges)
        own, random = np.full(2, np.nan), np.full(2, np.nan)
        if len(core) > 3:
            own = _clustering_and_path(core, len(core))
            each = [_clustering_and_path(_largest_part(edges), SAMPLED_NODES) for edges in chance]
            random = np.mean(each, axis=0)
        names = "clustering", "path_length", "random_clustering", "random_path_length", "sigma"
        values = *own, *random, ratio(*ratio(own, random))
        return {"largest_part": len(core)} | dict(zip(names, map(float, values), strict=True))


def shuffled_networks(
    standardised: np.ndarray, edges: int, rng: np.random.Generator
) -> Iterator[np.ndarray]:
    """The strongest correlations, after each region's values are shuffled among the animals.

    Correlations of a few animals form triangles by themselves. Against edges drawn one by one,
    noise would be a small world.
    """
    count, values = standardised.shape[1], np.nan_to_num(standardised).astype(np.float32)
    upper = np.flatnonzero(~np.tri(count, dtype=bool))
    for _ in range(int(np.clip(RANDOM_PAIRS / count**2, *RANDOM_GRAPHS))):
        # The noise breaks ties.
        shuffled = rng.permuted(values, axis=0) + 1e-5 * rng.random(values.shape, np.float32)
        strength = np.abs(shuffled.T @ shuffled).take(upper)
        graph = np.zeros((count, count), bool)
        graph.flat[upper[np.argpartition(strength, -edges)[-edges:]]] = True
        yield graph | graph.T


def _fronts(links: np.ndarray, sources: int | None = None) -> Iterator[np.ndarray]:
    """For each distance, the numbers of shortest paths from the first nodes to those that far."""
    front = links[:sources]
    unseen = np.eye(len(front), len(links)) == 0
    while front.any():
        yield front
        if not (unseen := unseen & (front == 0)).any():
            return
        front = (front @ links) * unseen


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
    fronts = enumerate(_fronts(links, nodes), 1)
    total = sum(level * np.count_nonzero(front) for level, front in fronts)
    return np.array([clustering.mean(), total / (len(own) * (len(links) - 1))])
