"""Separable Gaussians and their differences over scales."""

import math
from functools import partial, reduce
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxcell.geometry import Lengths, Shape

TRUNCATE = 3.0
# A banded product costs each pixel as much as its row is long.
WIDEST_BANDED_PLANE = 768


def gaussian_sigmas(radii: Any, spacing: Lengths) -> np.ndarray:
    """σ in voxels, (radius, axis), of the Gaussians that match blobs of these radii."""
    return np.outer(radii, 1 / np.array(spacing)) / math.sqrt(len(spacing))


def gaussian_reach(sigmas: np.ndarray) -> Shape:
    """How far the widest of these Gaussians looks along each axis."""
    return tuple(int(TRUNCATE * sigma + 0.5) for sigma in np.max(sigmas, axis=0))


def gaussian_taps(sigmas: np.ndarray, reach: Shape | None = None) -> tuple[np.ndarray, ...]:
    """For each axis, the (scale, tap) weights, filled with zeros out to `reach`."""
    taps = []
    for sigma, half in zip(sigmas.T[..., None], reach or gaussian_reach(sigmas), strict=True):
        distance = np.abs(np.arange(-half, half + 1))
        weights = np.exp(-0.5 * (distance / sigma) ** 2) * (distance <= TRUNCATE * sigma + 0.5)
        taps.append((weights / weights.sum(axis=1, keepdims=True)).astype(np.float32))
    return tuple(taps)


def mirrored(index: Array, extent: Any) -> Array:
    """Indices folded back into 0..extent-1, as if a mirror stood at each face."""
    index = index % (2 * extent)
    return jnp.minimum(index, 2 * extent - 1 - index)


def _band(weights: Array, length: int, extent: Any) -> Array:
    rows, half = jnp.arange(length)[:, None], len(weights) // 2
    columns = mirrored(rows + jnp.arange(-half, half + 1), extent)
    return jnp.zeros((length, length), weights.dtype).at[rows, columns].add(weights)


def blur(image: Array, taps: tuple[Array, ...], extent: Any = None) -> Array:
    """Filter a 2D or 3D image along each axis. It ends at `extent` and is mirrored there."""
    is_small = image.ndim == 3 or max(image.shape) <= WIDEST_BANDED_PLANE
    way = blur_by_products if jax.default_backend() == "cpu" and is_small else blur_by_shifts
    return way(jnp.asarray(image), taps, image.shape if extent is None else extent)


def blur_by_shifts(image: Array, taps: tuple[Array, ...], extent: Any) -> Array:
    """For an accelerator, where exact matrix products are slower and take seconds to compile."""
    for axis, (length, weights) in enumerate(zip(image.shape, taps, strict=True)):
        half = len(weights) // 2
        index = mirrored(jnp.arange(-half, length + half), extent[axis])
        padded = lax.optimization_barrier(jnp.take(image, index, axis, mode="clip"))
        shifted = (lax.slice_in_dim(padded, i, i + length, axis=axis) for i in range(len(weights)))
        image = reduce(jnp.add, (weights[i] * each for i, each in enumerate(shifted)))
    return image


def blur_by_products(image: Array, taps: tuple[Array, ...], extent: Any) -> Array:
    """Within a plane each filter is a banded matrix, many times faster on a CPU than the rest."""
    rows, columns = (_band(taps[axis], image.shape[axis], extent[axis]) for axis in (-2, -1))
    product = partial(jnp.matmul, precision=lax.Precision.HIGHEST)

    def within(plane: Array) -> Array:
        return product(product(rows, plane), columns.T)

    def across(z: Array) -> Array:
        half = len(taps[0]) // 2
        planes = (
            taps[0][i] * image[mirrored(z + i - half, extent[0])] for i in range(2 * half + 1)
        )
        return within(reduce(jnp.add, planes))

    if image.ndim == 2:
        return within(image)
    return lax.map(across, jnp.arange(len(image)))  # a plane stays in the cache


def difference_of_gaussians(
    image: Array, taps: tuple[Any, ...], extent: Any = None, scales: Any = None
) -> Array:
    """The strongest difference of consecutive Gaussians at each voxel.

    Its maxima over space are maxima over space and scale. `taps` come from `gaussian_taps`. Only
    the first `scales` differences are taken, and that number may be traced, so that trying other
    scales compiles nothing.
    """
    taps = tuple(map(jnp.asarray, taps))

    def next_scale(i: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        finer, best = state
        coarser = blur(image, tuple(weights[i] for weights in taps), extent)
        return coarser, jnp.maximum(finer - coarser, best)

    lowest = jnp.full_like(image, -jnp.inf)
    count = len(taps[0]) if scales is None else scales + 1
    return lax.fori_loop(0, count, next_scale, (lowest, lowest))[1]
