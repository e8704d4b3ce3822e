"""Padded and transposed convolutions for the published networks, each in its fastest form.

All give what `lax.conv_general_dilated` would, for (z, y, x, in, out) kernels of odd size.
"""

from functools import reduce
from operator import add
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxcell._core import Shape
from jaxcell._core.compiling import on_cpu
from jaxcell.nets import winograd
from jaxcell.nets.convolution import convolve, dense, every, plane_by_plane

SAME = (1, 1, 1)
# Below these, Winograd's sums cost more than the products that they save.
WINOGRAD_CHANNELS, WINOGRAD_PLANES = 64, 8


def convolve_padded(x: Array, kernel: Array, stride: Shape = SAME) -> Array:
    """The output has the input's size, divided by the stride."""
    if stride == SAME and on_cpu():
        if kernel.shape[-1] == 1:
            return _to_one_channel(x, kernel[..., 0])
        is_large = min(kernel.shape[-2:]) >= WINOGRAD_CHANNELS and x.shape[1] >= WINOGRAD_PLANES
        if len(kernel) == 3 and is_large and x.dtype == jnp.float32:
            return winograd.along_z(x, kernel)
    planes = every(x[..., :1], stride)
    return plane_by_plane(
        lambda x, _: convolve(x, kernel, stride), x, planes, reach=len(kernel) // 2
    )


def _to_one_channel(x: Array, kernel: Array) -> Array:
    """Each tap's product first and the shifts after, so that the matrix is not one column wide."""
    depth, height, width, channels = kernel.shape
    batch, planes, rows, columns, _ = x.shape
    by_place = jnp.moveaxis(kernel, 0, 2).reshape(-1, channels)

    def within(plane: Array) -> Array:
        taps = by_place @ plane.reshape(-1, channels).T
        taps = taps.reshape(height * width, depth, rows, columns)
        taps = jnp.pad(taps, [(0, 0)] * 2 + [(height // 2,) * 2, (width // 2,) * 2])
        # Unstacked, because the gradient of a slice is as large as the whole.
        each = zip(jnp.unstack(taps), np.ndindex(height, width), strict=True)
        return reduce(add, (tap[:, i : i + rows, j : j + columns] for tap, (i, j) in each))

    y = lax.map(within, x.reshape(-1, *x.shape[2:])).reshape(batch, planes, depth, rows, columns)
    y = jnp.pad(y, [(0, 0), (depth // 2,) * 2, (0, 0), (0, 0), (0, 0)])
    return reduce(add, (y[:, z : z + planes, z] for z in range(depth)))[..., None]


def convolve_transposed(x: Array, kernel: Array, stride: Shape) -> Array:
    """Insert zeros after each voxel and convolve, without multiplying any of the zeros."""
    if stride == SAME:
        return convolve_padded(x, kernel)
    depth, height, width, _, filters = kernel.shape
    reach = depth // 2

    def stage(x: Array) -> Array:
        planes, phases = x.shape[1] - 2 * reach, []
        for taps in _phases(depth, stride[0]):
            seen = jnp.concatenate([x[:, reach + dz :][:, :planes] for _, dz in taps], axis=-1)
            weights = jnp.concatenate([jnp.moveaxis(kernel[tap], 2, 0) for tap, _ in taps])
            y = dense(seen, weights.reshape(len(weights), -1))
            y = y.reshape(*y.shape[:4], height, width, filters)
            phases.append(_spread(_spread(y, 2, stride[1]), 3, stride[2]))
        return _interleaved(phases, 1)

    return plane_by_plane(stage, x, reach=reach)


def _phases(size: int, stride: int) -> list[list[tuple[int, int]]]:
    """For each output of a stride, the taps that meet a voxel, and how far off that voxel is."""
    offsets = [[phase + tap - size // 2 for tap in range(size)] for phase in range(stride)]
    return [[(t, n // stride) for t, n in enumerate(row) if n % stride == 0] for row in offsets]


def _spread(y: Array, axis: int, stride: int) -> Array:
    """Sum the taps, which lie along axis 4, into a finer `axis`."""
    length, reach = y.shape[axis], y.shape[4] // 2
    y = jnp.pad(y, [(reach, reach) if a == axis else (0, 0) for a in range(y.ndim)])

    def shifted(tap: int, offset: int) -> Array:
        start = reach + offset
        return lax.slice_in_dim(y[:, :, :, :, tap], start, start + length, axis=axis)

    phases = _phases(y.shape[4], stride)
    return _interleaved([reduce(add, (shifted(*tap) for tap in taps)) for taps in phases], axis)


def _interleaved(arrays: list[Array], axis: int) -> Array:
    return lax.collapse(jnp.stack(arrays, axis + 1), axis, axis + 2)


def max_pool(x: Array, size: Shape) -> Array:
    for axis, n in enumerate(size, 1):
        x = reduce(jnp.maximum, (lax.slice_in_dim(x, i, None, n, axis) for i in range(n)))
    return x


def repeated(x: Array, factors: Shape) -> Array:
    for axis, factor in enumerate(factors, 1):
        x = jnp.repeat(x, factor, axis)
    return x


def mean_of_maps(logits: Array, log_weights: Any = 0.0) -> Array:
    """The logit of the weighted mean of the probabilities along the first axis."""
    yes, no = (jax.nn.log_sigmoid(sign * logits) + log_weights for sign in (1, -1))
    return jax.nn.logsumexp(yes, 0) - jax.nn.logsumexp(no, 0)
