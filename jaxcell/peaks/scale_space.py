"""Separable Gaussians and their differences over scales."""

import math
from collections.abc import Callable, Sequence
from functools import reduce

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Float, Real

from jaxcell._core import Lengths, Shape
from jaxcell._core.compiling import Numeric, on_cpu
from jaxcell.peaks.arrays import Extent, FloatImage, Image, Scalar, as_float

TRUNCATE = 3.0
# Rows that one small matrix product filters.
TILE = 32

# For each axis, the weights of one Gaussian, or a row for each of several.
Taps = Sequence[Array | np.ndarray]


def gaussian_sigmas(
    radii: Sequence[float] | np.ndarray, spacing: Lengths
) -> Float[np.ndarray, "scales axes"]:
    """σ in voxels of the Gaussians that match blobs of some radii.

    Args:
        radii: In µm.
        spacing: The voxel size in µm.

    >>> gaussian_sigmas([2**0.5], (1, 0.5)).tolist()
    [[1.0, 2.0]]
    """
    return np.outer(radii, 1 / np.array(spacing)) / math.sqrt(len(spacing))


def gaussian_reach(sigmas: np.ndarray) -> Shape:
    """How far the widest of these Gaussians looks along each axis."""
    return tuple(int(TRUNCATE * sigma + 0.5) for sigma in np.max(sigmas, axis=0))


def gaussian_taps(
    sigmas: Real[np.ndarray, "scales axes"], reach: Shape | None = None
) -> tuple[np.ndarray, ...]:
    """For each axis, the weights of some Gaussians, a row for each.

    Args:
        sigmas: In voxels, as from `gaussian_sigmas`.
        reach: For each axis, how far out the rows are filled with zeros.

    >>> [weights.shape for weights in gaussian_taps(np.array([[1.0, 2.0]]))]
    [(1, 7), (1, 13)]
    """
    taps = []
    for sigma, half in zip(sigmas.T[..., None], reach or gaussian_reach(sigmas), strict=True):
        distance = np.abs(np.arange(-half, half + 1))
        weights = np.where(
            distance <= TRUNCATE * sigma + 0.5, np.exp(-0.5 * (distance / sigma) ** 2), 0
        )
        taps.append((weights / weights.sum(axis=1, keepdims=True)).astype(np.float32))
    return tuple(taps)


def mirrored(index: Array, extent: Scalar) -> Array:
    """Indices folded back into 0..extent-1, as if a mirror stood at each face."""
    index = index % (2 * extent)
    return jnp.minimum(index, 2 * extent - 1 - index)


def blur(image: Image, taps: Taps, extent: Extent | None = None) -> FloatImage:
    """Filter a 2D or 3D image along each axis. It is mirrored at its faces.

    Args:
        image: Of any real type.
        taps: For each axis, an odd number of weights.
        extent: Where the image ends, if the array is padded.

    >>> blur(np.array([[0, 4, 0]], np.uint16), ([1.0], [0.25, 0.5, 0.25])).tolist()
    [[1.0, 2.0, 1.0]]
    """
    image, taps = as_float(image), tuple(map(jnp.asarray, taps))
    extent = image.shape if extent is None else extent
    if not on_cpu():
        return blur_by_shifts(image, taps, extent)
    return _by_planes(image, lambda z: blurred_plane(image, z, taps, extent))


def _by_planes(image: Array, plane: Callable[[Array | None], Array]) -> Array:
    """All that is computed on the way to a plane stays in the cache."""
    return plane(None) if image.ndim == 2 else lax.map(plane, jnp.arange(len(image)))


def blur_by_shifts(image: Array, taps: Taps, extent: Extent) -> Array:
    """For an accelerator, where exact matrix products are slower and take seconds to compile."""
    for axis, (length, weights) in enumerate(zip(image.shape, taps, strict=True)):
        half = len(weights) // 2
        index = mirrored(jnp.arange(-half, length + half), extent[axis])
        padded = lax.optimization_barrier(jnp.take(image, index, axis, mode="clip"))
        shifted = (lax.slice_in_dim(padded, i, i + length, axis=axis) for i in range(len(weights)))
        image = reduce(jnp.add, (weights[i] * each for i, each in enumerate(shifted)))
    return image


def blurred_plane(image: Array, z: Array | None, taps: Taps, extent: Extent) -> Array:
    """By small banded matrices, many times faster on a CPU than the rest. In 2D, `z` is None."""
    if z is not None:
        half = len(taps[0]) // 2
        near = (image[mirrored(z + i, extent[0])] for i in range(-half, half + 1))
        image = reduce(jnp.add, (taps[0][i] * plane for i, plane in enumerate(near)))
    for axis in -2, -1:
        image = _filtered(image, taps[axis], extent[axis], axis)
    return image


def _filtered(plane: Array, weights: Numeric, extent: Scalar, axis: int) -> Array:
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
    image: Image, taps: Taps, extent: Extent | None = None, scales: Scalar | None = None
) -> FloatImage:
    """The strongest difference of consecutive Gaussians at each voxel.

    Its maxima over space are maxima over space and scale.

    Args:
        image: 2D or 3D, of any real type.
        taps: From `gaussian_taps`, for two Gaussians or more.
        extent: Where the image ends, if the array is padded.
        scales: How many of the differences to take. It may be traced, so that trying other scales
            compiles nothing; reverse gradients need it not to be.

    >>> spot = np.pad([[9]], 6)
    >>> taps = gaussian_taps(gaussian_sigmas([1.5, 2.1, 2.9], (1, 1)))
    >>> divmod(int(difference_of_gaussians(spot, taps).argmax()), 13)
    (6, 6)
    """
    image, taps = as_float(image), tuple(map(jnp.asarray, taps))
    extent = image.shape if extent is None else extent

    def strongest(blurred: Callable[[Taps], Array], shape: Shape) -> Array:
        def next_scale(i: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
            finer, best = state
            coarser = blurred(tuple(weights[i] for weights in taps))
            return coarser, jnp.maximum(finer - coarser, best)

        lowest = jnp.full(shape, -jnp.inf, image.dtype)
        count = len(taps[0]) if scales is None else scales + 1
        return lax.fori_loop(0, count, next_scale, (lowest, lowest))[1]

    if not on_cpu():
        return strongest(lambda own: blur_by_shifts(image, own, extent), image.shape)
    return _by_planes(
        image,
        lambda z: strongest(lambda own: blurred_plane(image, z, own, extent), image.shape[-2:]),
    )
