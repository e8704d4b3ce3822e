"""Where two groups of maps differ: clusters of a t test, controlled by permutation."""

import math
from functools import partial
from itertools import combinations
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy import ndimage, sparse, stats
from scipy.sparse import csgraph

from jaxcell._core import ratio
from jaxcell._core.findings import summarise

# A voxel joins a cluster below this two-sided p.
FORMING_P = 0.001
# A few animals show a voxel's variance poorly, so it is averaged by a Gaussian of this many voxels.
VARIANCE_SMOOTHING = 8
VALUES_AT_ONCE = 1 << 24


class Clusters(NamedTuple):
    """`labels` numbers them from 1, the most significant first. A `mass` is the sum of their t.

    `t` is a pseudo-t: its variance is that of all the animals together, and is smoothed.
    """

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
def _pseudo_t(members: Array, scaled: Array, known: Array, least: float) -> tuple[Array, Array]:
    """Of each regrouping at each voxel, and where it passes. `scaled` has a mean of 0."""
    second, count = members @ known, known.sum(axis=0)
    t = (members @ scaled) * jax.lax.rsqrt(jnp.maximum(second * (count - second), 1) / count)
    t = jnp.where((second >= 2) & (count - second >= 2), t, 0)
    return t, jnp.abs(t) > least


def _standardised(maps: np.ndarray, tested: np.ndarray) -> np.ndarray:
    """The tested voxels. No regrouping changes their means or deviations."""
    _, mean, sd = summarise(maps[:, tested])
    variance = np.zeros(tested.shape, np.float32)
    variance[tested] = sd**2
    smooth = partial(ndimage.gaussian_filter, sigma=VARIANCE_SMOOTHING, mode="constant")
    total, weight = (smooth(each)[tested] for each in (variance, tested.astype(np.float32)))
    return np.nan_to_num(ratio(maps[:, tested] - mean, np.sqrt(total / weight))).astype(np.float32)


def find_clusters(
    maps: np.ndarray, is_second: np.ndarray, most: int, rng: np.random.Generator
) -> Clusters:
    """`maps` are (animal, *space), with NaN where an animal has no tissue.

    A voxel is tested where each group has two animals. At `most` so many permutations are made.
    """
    has_tissue = ~np.isnan(maps)
    tested = (has_tissue[is_second].sum(axis=0) >= 2) & (has_tissue[~is_second].sum(axis=0) >= 2)
    arrays = jax.device_put((_standardised(maps, tested), has_tissue[:, tested].astype(np.float32)))
    # With a margin, so that no neighbour lies in the next row or the next permutation.
    padded = np.add(tested.shape, 1)
    places = np.ravel_multi_index(np.nonzero(tested), padded)
    members, least = regroupings(is_second, most, rng), forming_threshold(len(maps))
    at_once = int(np.clip(VALUES_AT_ONCE // max(len(places), 1), 1, len(members)))
    # The greatest mass and the highest peak of each regrouping.
    extremes = np.zeros((2, len(members) + at_once))
    t, labels = np.full(tested.shape, np.nan, "f4"), np.zeros(tested.shape, "i4")
    for first in range(0, len(members), at_once):
        some = np.resize(members[first:], (at_once, len(maps))).astype(np.float32)
        every, passing = map(np.asarray, _pseudo_t(some, *arrays, least))
        rows, voxels = np.divmod(np.flatnonzero(passing), max(len(places), 1))
        values = every[rows, voxels].astype(float)
        cluster = _connected(rows * padded.prod() + places[voxels], values > 0, padded)
        masses, peaks = np.bincount(cluster, values), np.zeros(cluster.max(initial=-1) + 1)
        np.maximum.at(peaks, cluster, np.abs(values))
        for extreme, each in zip(extremes, (np.abs(masses), peaks), strict=True):
            np.maximum.at(extreme, first + rows, each[cluster])
        if not first:
            t[tested], own, real = every[0], cluster[rows == 0], voxels[rows == 0]
            mass, peak = (each[: own.max(initial=-1) + 1] for each in (masses, peaks))
    p = _combined(np.array([np.abs(mass), peak]), extremes[:, : len(members)])
    order = np.lexsort((-np.abs(mass), p))
    labels.flat[np.flatnonzero(tested)[real]] = np.argsort(order)[own] + 1
    return Clusters(t, labels, mass[order], p[order], 1 / len(members))


def forming_threshold(animals: int) -> float:
    """A difference adds to the variance of all animals, so their t cannot pass √(animals − 1)."""
    return float(min(stats.norm.isf(FORMING_P / 2), 0.8 * np.sqrt(animals - 1)))


def _combined(found: np.ndarray, extremes: np.ndarray) -> np.ndarray:
    """The p of being as extreme in mass or in height, whichever is the rarer.

    By mass alone, a small, strong change would be lost among whole regions that differ by chance.
    Mass wins a tie: four animals against four have no significant p to spare for a shared first.
    """

    def rank(values: np.ndarray) -> np.ndarray:
        each = zip(np.sort(extremes), values * (1 - 1e-5), strict=True)
        by_mass, by_peak = (len(null) - null.searchsorted(own) for null, own in each)
        return np.minimum(by_mass, by_peak + 0.5)

    return np.sort(rank(extremes)).searchsorted(rank(found), "right") / extremes.shape[1]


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
