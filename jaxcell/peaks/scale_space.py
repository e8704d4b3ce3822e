"""Separable Gaussians and their differences over scales."""

import math
from collections.abc import Callable, Iterable, Sequence
from functools import partial, reduce
from itertools import pairwise
from operator import add, mul

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Float, Real

from jaxcell._core import Lengths, Shape
from jaxcell._core.compiling import Numeric, computed_once, on_cpu, padded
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


def each_gaussian(sigmas: np.ndarray, reach: Shape | None = None) -> list[Taps]:
    """The taps of each, to its own reach unless one is given."""
    return [[rows[0] for rows in gaussian_taps(own[None], reach)] for own in sigmas]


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
    return _combined(lambda blurs: blurs[0], as_float(image), [taps], extent)


def _combined(
    combine: Callable[[list[Array]], Array],
    image: Array,
    filters: Sequence[Taps],
    extent: Extent | None,
) -> Array:
    """`combine` of the image after each of these filters, voxel by voxel.

    A CPU takes a stack plane by plane, so that all that is computed on the way stays in the cache.
    """
    extent = image.shape if extent is None else extent
    filters = [[jnp.asarray(weights) for weights in taps] for taps in filters]
    reaches = np.array([[len(weights) // 2 for weights in taps] for taps in filters])
    is_whole = image.ndim != 3 or not on_cpu()
    widest = reaches.max(axis=0)
    corners, sizes = (widest - reaches).tolist(), (image.shape + 2 * reaches).tolist()
    if is_whole:
        wide = _with_margins(image, widest.tolist(), extent)
        parts = map(partial(lax.dynamic_slice, wide), corners, sizes)
        return combine(list(map(_filtered, parts, filters)))

    # A ring of the planes within reach, with their margins.
    slots = min(2 * int(widest[0]) + 1, len(image))

    def added(z: Array, ring: Array) -> Array:
        wide = _with_margins(image[z], widest[1:].tolist(), extent[1:])
        return lax.dynamic_update_index_in_dim(ring, wide, z % slots, 0)

    def blurred(ring: Array, z: Array, taps: Taps, corner: list[int], size: list[int]) -> Array:
        near = mirrored(z + np.arange(len(taps[0])) - len(taps[0]) // 2, extent[0]) % slots
        starts = ([each, *np.array(corner[1:], each.dtype)] for each in computed_once(near))
        planes = (lax.dynamic_slice(ring, start, (1, *size[1:])) for start in starts)
        return _filtered(_weighted(taps[0], planes)[0], taps[1:])

    def plane(ring: Array, z: Array) -> tuple[Array, Array]:
        ahead = z + int(widest[0])
        ring = lax.fori_loop(
            jnp.where(z, ahead, 0), jnp.minimum(ahead + 1, len(image)), added, ring
        )
        return ring, combine(list(map(partial(blurred, ring, z), filters, corners, sizes)))

    ring = jnp.zeros((slots, *(image.shape + 2 * widest)[1:]), image.dtype)
    return lax.scan(plane, ring, jnp.arange(len(image)))[1]


def _with_margins(image: Array, reach: list[int], extent: Extent) -> Array:
    """Written in place, which is several times faster than gathering all of the image."""
    wide = padded(image, [(width, width) for width in reach])
    for axis, width in enumerate(reach):
        for first in (-width, extent[axis]) if width else ():
            rows = width + mirrored(first + jnp.arange(width), extent[axis])
            margin = computed_once(jnp.take(wide, rows, axis, mode="clip"))
            wide = lax.dynamic_update_slice_in_dim(wide, margin, width + first, axis)
    return wide


def _filtered(wide: Array, taps: Taps) -> Array:
    """Sums of shifted slices, which beat convolutions of one channel on every device."""
    for axis, weights in enumerate(taps):
        length = wide.shape[axis] - len(weights) + 1
        shifted = [lax.slice_in_dim(wide, i, i + length, axis=axis) for i in range(len(weights))]
        wide = _weighted(weights, shifted)
    return wide


def _weighted(weights: Numeric, arrays: Iterable[Array]) -> Array:
    each = jnp.unstack(computed_once(weights))
    return computed_once(reduce(add, map(mul, each, arrays)))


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
            compiles nothing.

    >>> spot = np.pad([[9]], 6)
    >>> taps = gaussian_taps(gaussian_sigmas([1.5, 2.1, 2.9], (1, 1)))
    >>> divmod(int(difference_of_gaussians(spot, taps).argmax()), 13)
    (6, 6)
    """
    return strongest_difference(image, list(zip(*taps, strict=True)), extent, scales)


def strongest_difference(
    image: Image, gaussians: Sequence[Taps], extent: Extent | None, scales: Scalar | None = None
) -> FloatImage:
    """`difference_of_gaussians` of Gaussians that are each no longer than they need be."""

    def strongest(blurs: list[Array]) -> Array:
        best, *others = (finer - coarser for finer, coarser in pairwise(blurs))
        for number, other in enumerate(others, 1):
            higher = jnp.maximum(best, other)
            best = higher if scales is None else jnp.where(number < scales, higher, best)
        return best

    return _combined(strongest, as_float(image), gaussians, extent)
