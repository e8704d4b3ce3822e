"""Where two groups of maps differ: clusters of a t test, controlled by permutation."""

import math
from itertools import combinations
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy import sparse, stats
from scipy.sparse import csgraph

from jaxcell._core import ratio
from jaxcell._core.findings import summarise

# A voxel joins a cluster below this two-sided p.
FORMING_P = 0.001
VALUES_AT_ONCE = 1 << 24


class Clusters(NamedTuple):
    """`labels` numbers them from 1, the heaviest first. A `mass` is the sum of a cluster's t."""

    t: np.ndarray
    labels: np.ndarray
    mass: np.ndarray
    p: np.ndarray
    least_p: float


def regroupings(is_second: np.ndarray, most: int, rng: np.random.Generator) -> np.ndarray:
    """The real one first. A swap of two equal groups changes nothing."""
    count, second = len(is_second), int(is_second.sum())
    if math.comb(count, second) > most:
        return np.r_[[is_second], rng.permuted(np.tile(is_second, (most - 1, 1)), axis=1)]
    rows = np.array([np.isin(np.arange(count), c) for c in combinations(range(count), second)])
    rows = rows[rows[:, 0] == is_second[0]] if 2 * second == count else rows
    return rows[np.argsort((rows != is_second).any(axis=1), kind="stable")]


@jax.jit
def _correlations(members: Array, scaled: Array, known: Array) -> Array:
    """Of each regrouping with each voxel, from which Student's t follows."""
    second, count = members @ known, known.sum(axis=0)
    r = (members @ scaled) * jax.lax.rsqrt(jnp.maximum(second * (count - second), 1) / count)
    return jnp.where((second >= 2) & (count - second >= 2), r, 0)


@jax.jit
def _passing(members: Array, scaled: Array, known: Array, least: Array) -> tuple[Array, Array]:
    r = _correlations(members, scaled, known)
    return r, jnp.abs(r) > least


def find_clusters(
    maps: np.ndarray, is_second: np.ndarray, most: int, rng: np.random.Generator
) -> Clusters:
    """`maps` are (animal, *space), with NaN where an animal has no tissue.

    A voxel is tested where each group has two animals. At `most` so many permutations are made.
    """
    has_tissue = ~np.isnan(maps)
    tested = (has_tissue[is_second].sum(axis=0) >= 2) & (has_tissue[~is_second].sum(axis=0) >= 2)
    count, mean, sd = summarise(maps[:, tested])
    scaled = np.nan_to_num(ratio(maps[:, tested] - mean, sd * np.sqrt(count - 1))).astype(
        np.float32
    )
    df = np.arange(len(maps) + 1).clip(3) - 2
    critical = stats.t.isf(FORMING_P / 2, df)
    least = (critical / np.sqrt(critical**2 + df))[count].astype(np.float32)
    arrays = jax.device_put((scaled, has_tissue[:, tested].astype(np.float32), least))
    # With a margin, so that no neighbour lies in the next row or the next permutation.
    padded = np.add(tested.shape, 1)
    places = np.ravel_multi_index(np.nonzero(tested), padded)

    def as_t(r: np.ndarray, voxels: np.ndarray | slice) -> np.ndarray:
        return r * np.sqrt((count[voxels] - 2) / np.maximum(1 - r**2, 1e-6))

    members = regroupings(is_second, most, rng)
    at_once = int(np.clip(VALUES_AT_ONCE // max(len(places), 1), 1, len(members)))
    heaviest, t, labels = (
        np.zeros(len(members) + at_once),
        np.full(tested.shape, np.nan, "f4"),
        np.zeros(tested.shape, "i4"),
    )
    for first in range(0, len(members), at_once):
        some = np.resize(members[first:], (at_once, len(maps))).astype(np.float32)
        r, passing = map(np.asarray, _passing(some, *arrays))
        rows, voxels = np.divmod(np.flatnonzero(passing), max(len(places), 1))
        values = as_t(r[rows, voxels], voxels)
        cluster = _connected(rows * padded.prod() + places[voxels], values > 0, padded)
        masses = np.bincount(cluster, values)
        np.maximum.at(heaviest, first + rows, np.abs(masses)[cluster])
        if not first:
            t[tested], own = as_t(r[0], slice(None)), cluster[rows == 0]
            mass = masses[: own.max(initial=-1) + 1]
            order = np.argsort(-np.abs(mass), kind="stable")
            labels.flat[np.flatnonzero(tested)[voxels[rows == 0]]] = np.argsort(order)[own] + 1
    p = (heaviest[: len(members)] >= np.abs(mass[order])[:, None] * (1 - 1e-5)).mean(axis=1)
    return Clusters(t, labels, mass[order], p, 1 / len(members))


def _connected(places: np.ndarray, signs: np.ndarray, shape: np.ndarray) -> np.ndarray:
    """For sorted flat indices, the clusters of those of one sign that share a face.

    Few voxels pass, so this is far less work than labelling each whole volume.
    """
    links = []
    for stride in np.cumprod([1, *shape[:0:-1]]):
        other = places.searchsorted(places + stride).clip(max=len(places) - 1)
        own = np.flatnonzero((places[other] == places + stride) & (signs[other] == signs))
        links.append([own, other[own]])
    ends = np.concatenate(links, axis=1)
    graph = sparse.coo_array((np.ones(ends.shape[1], bool), tuple(ends)), (len(places),) * 2)
    return csgraph.connected_components(graph, directed=False)[1]
