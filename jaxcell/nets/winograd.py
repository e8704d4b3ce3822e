"""Winograd's F(4, 3): four outputs of a kernel of three from six products, and not twelve.

Along y and x it leaves a quarter of the products. Features are (batch, z, y, x, channels).
"""

from collections.abc import Sequence
from functools import reduce
from operator import add

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxcell._core import Shape
from jaxcell._core.compiling import computed_once, padded
from jaxcell.nets.convolution import convolve, planes_as_channels

# The polynomials are multiplied at these points and at infinity. Whole numbers round worse.
POINTS = np.array([0, 2 / 3, -2 / 3, 3 / 2, -3 / 2])


def _at_points(terms: int) -> np.ndarray:
    return np.vstack([np.vander(POINTS, terms, increasing=True), np.eye(terms)[-1]])


_TAPS_IN, _VALUES_OUT = _at_points(3), _at_points(4).T
_VALUES_IN = np.linalg.inv(_at_points(6)).T.round(12)


def along_z(x: Array, kernel: Array) -> Array:
    """`convolve` with a kernel of three planes, padded along z too."""

    def mix(weights: np.ndarray, arrays: list[Array]) -> Array:
        return reduce(add, (float(w) * a for w, a in zip(weights, arrays, strict=True) if w))

    views = _overlapping(jnp.pad(x, [(0, 0), *margins(x.shape[1:2]), *[(0, 0)] * 3]), 1)
    products = [
        convolve(mix(weights, views), mix(taps, list(kernel))[None])
        for weights, taps in zip(_VALUES_IN, _TAPS_IN, strict=True)
    ]
    y = jnp.stack([mix(weights, products) for weights in _VALUES_OUT], axis=2)
    return lax.collapse(y, 1, 3)[:, : x.shape[1]]


def along_y_and_x(x: Array, kernel: Array) -> Array:
    """`convolve` with a kernel that is 3 by 3 within planes. Its gradient takes much memory."""
    rows, columns = x.shape[2:4]
    x, kernel = planes_as_channels(x, kernel)
    x = padded(x, [(0, 0), (0, 0), *margins((rows, columns)), (0, 0)])
    return computed_once(within_planes(x, kernel))[:, :, :rows, :columns]


def within_planes(x: Array, kernel: Array) -> Array:
    """Correlate planes that have their `margins` with a 3 by 3 kernel, to whole groups."""
    batch, _, *size, _ = x.shape
    filters = kernel.shape[-1]
    taps = jnp.asarray(np.kron(_TAPS_IN, _TAPS_IN), kernel.dtype) @ kernel.reshape(9, -1)
    taps = taps.reshape(36, -1, filters)
    tiles = computed_once(x.reshape(-1, *size, taps.shape[1]))
    for _ in "xy":
        tiles = computed_once(_mixed(_VALUES_IN, _overlapping(tiles, 2), 0))
    products = (tiles.reshape(36, -1, taps.shape[1]) @ taps).reshape(*tiles.shape[:-1], filters)
    rows = computed_once(_mixed(_VALUES_OUT, jnp.unstack(products), 3))
    y = _mixed(_VALUES_OUT, jnp.unstack(rows), 4)
    return y.reshape(batch, -1, size[0] - 2, size[1] - 2, filters)


def margins(sizes: Shape) -> list[tuple[int, int]]:
    """The zeros around each axis: up to whole groups of four, and one more at each end."""
    return [(1, 1 + -size % 4) for size in sizes]


def _overlapping(x: Array, axis: int) -> list[Array]:
    """The six values that each group sees."""
    return [lax.slice_in_dim(x, i, x.shape[axis] - 5 + i, 4, axis) for i in range(6)]


def _mixed(matrix: np.ndarray, arrays: Sequence[Array], axis: int) -> Array:
    """Each row's mixture along a new axis. With its zeros it is one loop, and quick to compile."""
    columns = matrix.T.astype(arrays[0].dtype)
    columns = columns.reshape(*columns.shape, *(1,) * (arrays[0].ndim - axis))
    return reduce(add, (w * jnp.expand_dims(a, axis) for w, a in zip(columns, arrays, strict=True)))
