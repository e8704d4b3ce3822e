"""Separable Gaussians and their differences over scales."""

import math
from collections.abc import Callable
from functools import reduce
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxcell.geometry import Lengths, Shape

TRUNCATE = 3.0
# Rows that one small matrix product filters.
TILE = 32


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


def blur(image: Array, taps: tuple[Array, ...], extent: Any = None) -> Array:
    """Filter a 2D or 3D image along each axis. It ends at `extent` and is mirrored there."""
    image, extent = jnp.asarray(image), image.shape if extent is None else extent
    if jax.default_backend() != "cpu":
        return blur_by_shifts(image, taps, extent)
    return _by_planes(image, lambda z: blurred_plane(image, z, taps, extent))


def _by_planes(image: Array, plane: Callable[[Any], Array]) -> Array:
    """All that is computed on the way to a plane stays in the cache."""
    return plane(None) if image.ndim == 2 else lax.map(plane, jnp.arange(len(image)))


def blur_by_shifts(image: Array, taps: tuple[Array, ...], extent: Any) -> Array:
    """For an accelerator, where exact matrix products are slower and take seconds to compile."""
    for axis, (length, weights) in enumerate(zip(image.shape, taps, strict=True)):
        half = len(weights) // 2
        index = mirrored(jnp.arange(-half, length + half), extent[axis])
        padded = lax.optimization_barrier(jnp.take(image, index, axis, mode="clip"))
        shifted = (lax.slice_in_dim(padded, i, i + length, axis=axis) for i in range(len(weights)))
        image = reduce(jnp.add, (weights[i] * each for i, each in enumerate(shifted)))
    return image


def blurred_plane(image: Array, z: Any, taps: tuple[Array, ...], extent: Any) -> Array:
    """By small banded matrices, many times faster on a CPU than the rest. In 2D, `z` is None."""
    if z is not None:
        half = len(taps[0]) // 2
        near = (image[mirrored(z + i, extent[0])] for i in range(-half, half + 1))
        image = reduce(jnp.add, (taps[0][i] * plane for i, plane in enumerate(near)))
    for axis in -2, -1:
        image = _filtered(image, taps[axis], extent[axis], axis)
    return image


def _filtered(plane: Array, weights: Array, extent: Any, axis: int) -> Array:
    (rows, columns), half = plane.shape, len(weights) // 2
    tiles = np.arange(0, plane.shape[axis], TILE)[:, None] + np.arange(-half, TILE + half)
    tap = np.arange(TILE + 2 * half) - np.arange(TILE)[:, None]
    band = jnp.where((tap >= 0) & (tap <= 2 * half), weights[tap.clip(0, 2 * half)], 0)
    taken = jnp.take(plane, mirrored(jnp.asarray(tiles), extent), axis, mode="clip")
    if axis == -2:
        bands = jnp.broadcast_to(band, (len(tiles), *band.shape))
        return (bands @ taken).reshape(-1, columns)[:rows]
    return (taken.reshape(-1, band.shape[1]) @ band.T).reshape(rows, -1)[:, :columns]


def difference_of_gaussians(
    image: Array, taps: tuple[Any, ...], extent: Any = None, scales: Any = None
) -> Array:
    """The strongest difference of consecutive Gaussians at each voxel.

    Its maxima over space are maxima over space and scale. `taps` come from `gaussian_taps`. Only
    the first `scales` differences are taken, and that number may be traced, so that trying other
    scales compiles nothing.
    """
    image, taps = jnp.asarray(image), tuple(map(jnp.asarray, taps))
    extent = image.shape if extent is None else extent

    def strongest(blurred: Callable[[tuple[Array, ...]], Array], shape: Shape) -> Array:
        def next_scale(i: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
            finer, best = state
            coarser = blurred(tuple(weights[i] for weights in taps))
            return coarser, jnp.maximum(finer - coarser, best)

        lowest = jnp.full(shape, -jnp.inf, image.dtype)
        count = len(taps[0]) if scales is None else scales + 1
        return lax.fori_loop(0, count, next_scale, (lowest, lowest))[1]

    if jax.default_backend() != "cpu":
        return strongest(lambda own: blur_by_shifts(image, own, extent), image.shape)
    return _by_planes(
        image,
        lambda z: strongest(lambda own: blurred_plane(image, z, own, extent), image.shape[-2:]),
    )
