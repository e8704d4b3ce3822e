"""Local maxima as a list of fixed length."""

import itertools
from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Bool, Float, Integer

from jaxcell._core.compiling import Numeric, computed_once, on_cpu, padded
from jaxcell.peaks.arrays import Extent, FloatImage, Image, Scalar, as_float, inside_of


class Maxima(NamedTuple):
    """The first `found` rows are real. If that is more than the capacity, some are missing."""

    voxels: Integer[Numeric, "capacity axes"]
    offsets: Float[Numeric, "capacity axes"]
    values: Float[Numeric, " capacity"]
    found: Integer[Numeric, ""]


def maximum_filter(image: Image) -> FloatImage:
    """The largest value within one voxel along every axis.

    Args:
        image: Of any rank.

    >>> maximum_filter(jnp.array([0.0, 0.0, 2.0, 1.0, 0.0])).tolist()
    [0.0, 2.0, 2.0, 2.0, 1.0]
    """
    return maximum_within(as_float(image), [(1, 1)] * image.ndim)


def maximum_within(image: Array, reach: Sequence[tuple[int, int]]) -> Array:
    """Over a few voxels before and after, along each axis."""
    wide = padded(image, reach, -np.inf)
    for axis, length in enumerate(image.shape):
        kept, count = computed_once(wide), sum(reach[axis]) + 1
        near = (lax.slice_in_dim(kept, i, i + length, axis=axis) for i in range(count))
        wide = reduce(jnp.maximum, near)
    return wide


def window_maximum(image: Image, radii: Sequence[int]) -> FloatImage:
    """The largest value within so many voxels along each axis.

    Args:
        image: Of any rank.
        radii: How far the window reaches along each axis.

    >>> window_maximum(jnp.array([0.0, 0.0, 0.0, 2.0, 1.0]), (2,)).tolist()
    [0.0, 2.0, 2.0, 2.0, 2.0]
    """

    def along(image: Array, axis: int, radius: int) -> Array:
        length, width = image.shape[axis], 2 * radius + 1
        # Runs that double in length, and a last one that overlaps to fill the window.
        doublings = width.bit_length() - 1
        shifts = [*(1 << i for i in range(doublings)), width - (1 << doublings)]
        widths = [(radius, 3 * radius) if a == axis else (0, 0) for a in range(image.ndim)]

        # A loop, or XLA would fuse the runs and compute each window anew for every voxel.
        def widen(runs: Array, shift: Array) -> tuple[Array, None]:
            first, next_ = (
                lax.dynamic_slice_in_dim(runs, at, length + 2 * radius, axis) for at in (0, shift)
            )
            return lax.dynamic_update_slice_in_dim(runs, jnp.maximum(first, next_), 0, axis), None

        wide = jnp.pad(image, widths, constant_values=-jnp.inf)
        return lax.slice_in_dim(lax.scan(widen, wide, jnp.array(shifts))[0], 0, length, axis=axis)

    image = as_float(image)
    for axis, radius in enumerate(radii):
        image = along(image, axis, radius) if radius else image
    return image


def local_maxima(
    response: Image,
    threshold: Scalar,
    capacity: int,
    extent: Extent | None = None,
    where: Bool[Array | np.ndarray, "*space"] | bool = True,
) -> Maxima:
    """Voxels above `threshold` that no neighbour exceeds, with sub-voxel offsets.

    Tied neighbours may both be listed, at one position; `prune_overlaps` keeps the first.
    Gradients pass through the offsets and the values.

    Args:
        response: An image of any rank.
        threshold: What a maximum has to exceed.
        capacity: The length of the list.
        extent: Where the image ends, if the array is padded.
        where: A mask of the voxels that may be listed.

    >>> found = local_maxima(jnp.array([0.0, 1.0, 3.0, 2.0, 0.0]), 0.5, capacity=2)
    >>> int(found.found), int(found.voxels[0, 0]), round(float(found.offsets[0, 0]), 2)
    (1, 2, 0.17)
    """
    response = as_float(response)
    extent = jnp.asarray(response.shape if extent is None else extent)
    is_peak = _are_highest(response, response, extent) & (response > threshold) & where
    return listed_maxima(response, is_peak, extent, capacity)


def listed_maxima(response: Numeric, is_peak: Numeric, extent: Numeric, capacity: int) -> Maxima:
    """Those of a mask. NumPy's arrays give a list of just their number, whatever the `capacity`."""
    xp = response.__array_namespace__()
    voxels, count = _all_voxels(is_peak) if xp is np else _list_voxels(is_peak, capacity)

    def at(offset: np.ndarray | int) -> Numeric:
        return response[tuple(xp.clip(voxels + offset, 0, extent - 1).T)]

    steps = np.eye(response.ndim, dtype=int)
    values = at(0)
    before, after = (xp.stack([at(sign * step) for step in steps], 1) for sign in (-1, 1))
    curvature = before + after - 2 * values[:, None]
    # Infinite on a plateau, so that neither the offset nor its gradient divides by zero.
    vertex = 0.5 * (before - after) / xp.where(curvature < 0, curvature, -xp.inf)
    return Maxima(voxels, vertex, values, count)


def maxima_of_plane(response: Array, z: Array | None, extent: Numeric) -> tuple[Array, Array]:
    """A plane of a stack, or with no `z` a 2D image, and a mask of what no neighbour exceeds."""
    if z is None:
        return response, _are_highest(response, response, extent)
    near = [
        lax.dynamic_index_in_dim(response, at, keepdims=False, allow_negative_indices=False)
        for at in (jnp.clip(z + dz, 0, extent[0] - 1) for dz in (-1, 0, 1))
    ]
    return near[1], _are_highest(near[1], reduce(jnp.maximum, near), extent[1:]) & (z < extent[0])


def _are_highest(values: Array, rivals: Array, extent: Numeric) -> Array:
    inside = inside_of(values.shape, extent)
    return inside & (values == maximum_filter(jnp.where(inside, rivals, -jnp.inf)))


def _all_voxels(is_peak: Numeric) -> tuple[np.ndarray, np.ndarray]:
    """What `_list_voxels` lists, with nothing to compile."""
    voxels = np.transpose(np.unravel_index(np.flatnonzero(is_peak), is_peak.shape))
    cubes = np.ravel_multi_index(tuple(voxels.T // 2), is_peak.shape)
    first = np.unique(cubes, return_index=True)[1]
    return voxels[first], np.array(len(first))


def _list_voxels(is_peak: Numeric, capacity: int) -> tuple[Array, Array]:
    """One peak for each 2ⁿ cube: two in a cube are tied, and the search is 2ⁿ times shorter."""
    corners = list(itertools.product((0, 1), repeat=is_peak.ndim))
    is_peak = jnp.pad(is_peak, [(0, n % 2) for n in is_peak.shape])
    codes = (
        is_peak[tuple(slice(c, None, 2) for c in corner)] * np.int8(len(corners) - i)
        for i, corner in enumerate(corners)
    )
    code = reduce(jnp.maximum, codes)
    cubes = _nonzero(code, capacity)
    corner = jnp.array(corners)[-code[cubes]]
    return 2 * jnp.stack(cubes, axis=1) + corner, jnp.count_nonzero(code)


def _nonzero(values: Array, capacity: int) -> tuple[Array, ...]:
    """`jnp.nonzero` adds all zeros into a few places, for which an accelerator's threads queue."""
    if on_cpu():
        return jnp.nonzero(values, size=capacity)
    passed = jnp.cumsum(values.ravel() != 0, dtype=jnp.int32)
    places = jnp.searchsorted(passed, jnp.arange(capacity), "right", method="scan_unrolled")
    return jnp.unravel_index(jnp.where(places < values.size, places, 0), values.shape)
