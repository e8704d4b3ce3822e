"""Drop the weaker of two blobs that overlap."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Bool, Float
from scipy.spatial import KDTree

from jaxcell._core.compiling import Numeric
from jaxcell.peaks.arrays import PerPeak, Positions

PerPair = Float[np.ndarray | Array, "..."]


def overlap_fraction(distance: PerPair, a: PerPair, b: PerPair, ndim: int) -> PerPair:
    """The share of the smaller of two discs or balls that lies inside the other.

    Args:
        distance: Between the centres of each pair.
        a: The radius of one.
        b: That of the other.
        ndim: 2 for discs, and 3 for balls.

    >>> overlap_fraction(np.array([1.0, 3.0]), np.ones(2), np.full(2, 2.0), 3).tolist()
    [1.0, 0.0]
    """
    xp = distance.__array_namespace__()
    small, large = xp.minimum(a, b), xp.maximum(a, b)
    distance = xp.clip(distance, xp.maximum(large - small, 1e-9 * small), large + small)
    to_chord = (distance**2 + small**2 - large**2) / (2 * distance)

    def cap(radius: Numeric, to_base: Numeric) -> Numeric:
        cosine = xp.clip(to_base / radius, -1, 1)
        if ndim == 2:
            share = (xp.arccos(cosine) - cosine * xp.sqrt(1 - cosine**2)) / np.pi
        else:
            share = (1 - cosine) ** 2 * (2 + cosine) / 4
        return share * radius**ndim

    return (cap(small, to_chord) + cap(large, distance - to_chord)) / small**ndim


def pruning_reach(overlap: float) -> float:
    """How far apart two blobs can be, in radii of the larger, for one to drop the other."""
    # Half of the smaller blob is inside the larger only once its centre is.
    return max(1, 2 - 2 * overlap)


def prune_overlaps(
    positions: Positions, radii: PerPeak, scores: PerPeak, overlap: float
) -> Bool[Array | np.ndarray, " peaks"]:
    """A mask of the blobs that no stronger blob overlaps.

    A blob's fate depends on its neighbours alone, not on their fate. Of two equal scores the
    position that sorts first wins, so the order of the rows does not matter.

    Args:
        positions: In µm. JAX arrays compose with `jit` and `vmap`; NumPy's are faster for millions.
        radii: In µm. A row whose radius is 0 is empty, and is dropped.
        scores: The higher one wins.
        overlap: The share of the smaller blob that may lie inside the other.

    >>> points = np.array([[0, 0], [0, 1], [0, 9.0]])
    >>> prune_overlaps(points, np.full(3, 2), np.array([1, 2, 1]), 0.5).tolist()
    [False, True, True]
    """
    if any(isinstance(each, jax.Array) for each in (positions, radii, scores)):
        rows = jnp.column_stack([positions, radii, scores]).astype(float)
        return _by_sweeping(lax.stop_gradient(rows), overlap)
    keep, blobs = np.asarray(radii) > 0, np.column_stack([positions, radii, scores])
    tree = KDTree(positions, balanced_tree=False, compact_nodes=False)
    i, j = tree.query_pairs(pruning_reach(overlap) * radii.max(initial=0), output_type="ndarray").T
    distance = np.sqrt(sum((along[j] - along[i]) ** 2 for along in positions.T.copy()))
    near = (distance < pruning_reach(overlap) * np.maximum(radii[i], radii[j])) & keep[i] & keep[j]
    i, j = i[near], j[near]
    i_loses, j_loses = _losers(blobs[i], blobs[j], overlap)
    keep[i[i_loses]] = keep[j[j_loses]] = False
    return keep


def _losers(first: Numeric, second: Numeric, overlap: float) -> tuple[Numeric, Numeric]:
    """Of pairs of rows of position, radius and score: where each of the two is dropped."""
    xp = first.__array_namespace__()
    apart = (second - first)[:, :-2]
    radii = (first[:, -2], second[:, -2])
    distance = xp.sqrt((apart**2).sum(axis=1))
    clash = overlap_fraction(distance, *radii, apart.shape[1]) > overlap
    clash &= distance < pruning_reach(overlap) * xp.maximum(*radii)
    sorts_first = apart[xp.arange(len(apart)), xp.argmax(apart != 0, axis=1)] >= 0
    wins = xp.where(first[:, -1] == second[:, -1], sorts_first, first[:, -1] > second[:, -1])
    return clash & ~wins, clash & wins


def _by_sweeping(blobs: Array, overlap: float) -> Array:
    """Sorted along their longest axis, each meets its next, its second next and so on, in reach."""
    is_real, reach = blobs[:, -2] > 0, pruning_reach(overlap) * blobs[:, -2].max()
    spreads = jnp.std(blobs[:, :-2], axis=0, where=is_real[:, None])
    along = jnp.where(is_real, blobs[:, spreads.argmax()], jnp.inf)
    order = jnp.argsort(along)
    blobs, along = blobs[order], along[order]

    def in_reach(shift: Array) -> Array:
        return (jnp.arange(len(along)) + shift < len(along)) & (
            jnp.roll(along, -shift) - along < reach
        )

    def meet(state: tuple[Array, Array]) -> tuple[Array, Array]:
        shift, keep = state
        first, second = _losers(blobs, jnp.roll(blobs, -shift, axis=0), overlap)
        dropped = (first & in_reach(shift)) | jnp.roll(second & in_reach(shift), shift)
        return shift + 1, keep & ~dropped

    _, keep = lax.while_loop(
        lambda state: in_reach(state[0]).any(), meet, (jnp.int32(1), is_real[order])
    )
    return keep.at[order].set(keep)
