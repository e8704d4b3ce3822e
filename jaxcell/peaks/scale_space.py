"""Separable Gaussians and their differences over scales."""

import math
from collections.abc import Callable, Sequence
from functools import reduce

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Float, Real

from jaxcell._core import Lengths, Shape
from jaxcell._core.compiling import computed_once, on_cpu
from jaxcell.peaks.arrays import Extent, FloatImage, Image, Scalar, as_float

TRUNCATE = 3.0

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
    return _by_planes(lambda near: _filtered(near, taps), image, taps, extent)


def _by_planes(work: Callable[[Array], Array], image: Array, taps: Taps, extent: Extent) -> Array:
    """`work` of the image with the mirrored margins that the taps need, which it takes off.

    A CPU takes a stack plane by plane, so that all that is computed on the way stays in the cache.
    """
    reach = [weights.shape[-1] // 2 for weights in taps]
    if image.ndim == 2 or not on_cpu():
        return work(_with_margins(image, reach, extent))
    wide = _with_margins(image, [0, *reach[1:]], extent)

    def plane(z: Array) -> Array:
        near = mirrored(z + jnp.arange(-reach[0], reach[0] + 1), extent[0])
        return work(computed_once(jnp.take(wide, near, 0, mode="clip")))[0]

    return lax.map(plane, jnp.arange(len(image)))


def _with_margins(image: Array, reach: list[int], extent: Extent) -> Array:
    """Written in place, which is several times faster than gathering all of the image."""
    wide = jnp.zeros(np.add(image.shape, np.multiply(reach, 2)), image.dtype)
    wide = lax.dynamic_update_slice(wide, image, reach)
    for axis, width in enumerate(reach):
        for first in (-width, extent[axis]) if width else ():
            rows = width + mirrored(first + jnp.arange(width), extent[axis])
            margin = computed_once(jnp.take(wide, rows, axis, mode="clip"))
            wide = lax.dynamic_update_slice_in_dim(wide, margin, width + first, axis)
    return wide


def _filtered(wide: Array, taps: Taps) -> Array:
    """Sums of shifted slices, which beat convolutions of one channel on every device."""
    for axis, weights in enumerate(map(computed_once, taps)):
        length = wide.shape[axis] - len(weights) + 1
        shifted = (lax.slice_in_dim(wide, i, i + length, axis=axis) for i in range(len(weights)))
        terms = (weights[i] * each for i, each in enumerate(shifted))
        wide = computed_once(reduce(jnp.add, terms))
    return wide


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

    def strongest(wide: Array) -> Array:
        def next_scale(i: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
            finer, best = state
            coarser = _filtered(wide, [weights[i] for weights in taps])
            return coarser, jnp.maximum(finer - coarser, best)

        margins = [weights.shape[1] - 1 for weights in taps]
        lowest = jnp.full(np.subtract(wide.shape, margins), -jnp.inf, image.dtype)
        count = len(taps[0]) if scales is None else scales + 1
        return lax.fori_loop(0, count, next_scale, (lowest, lowest))[1]

    return _by_planes(strongest, image, taps, extent)
