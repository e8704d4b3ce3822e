"""How a network's layers see along z: all planes at once, or a few at a time.

Features are (batch, z, y, x, channels). Level n is halved n times along each axis.
"""

from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxcell._core import Shape
from jaxcell.nets.convolution import (
    NARROW,
    across_planes,
    convolve,
    dense,
    every,
    pad_planes,
    pair_by_pair,
    space_to_depth,
    strided_dense,
)

# Planes in a slab. Fewer spend more on handing planes on, and more gain nothing.
SLAB = 8
# Features with fewer values are taken whole, which spares the planes that the layers lag by.
STREAMED_ABOVE = 3 << 20


class AllPlanes:
    """`mask` is 1 inside the image, and `halving` the stride from level to level."""

    lag = 0

    def __init__(self, mask: Array, halving: Shape) -> None:
        self.full_mask, self.halving = mask, halving

    def around(self, x: Array, reach: int, level: int) -> Array:
        """With `reach` more planes at each end."""
        return pad_planes(x, reach)

    def across(self, x: Array, kernel: Array) -> Array:
        return convolve(x, kernel)

    def within(self, x: Array, kernel: Array) -> Array:
        return convolve(x, kernel)

    def down(self, x: Array, weights: Array) -> Array:
        """To the next level."""
        return dense(space_to_depth(x, self.halving), weights)

    def mask(self, level: int) -> Array:
        return every(self.full_mask, tuple(n**level for n in self.halving))

    def forked(self, x: Array, planes: int) -> tuple[Array, Array]:
        """For a path that looks so many `planes` along z, and for the skip that joins it again."""
        return x, x


class Slab(AllPlanes):
    """Each layer keeps its last planes for the next slab, so nothing is computed twice.

    A layer cannot see ahead, so its output lags: `lag` counts that, in planes of level 0.
    """

    def __init__(self, mask: Array, halving: Shape, start: Array, kept: Sequence[Array]) -> None:
        super().__init__(mask, halving)
        self.start, self.before, self.kept = start, iter(kept), list[Array]()

    def _continued(self, x: Array, planes: int) -> Array:
        """In place: XLA's concatenations are several times slower."""
        nothing = jnp.zeros((len(x), planes + x.shape[1], *x.shape[2:]), x.dtype)
        before = next(self.before, nothing)
        last = before[:, -planes:]
        moved = lax.dynamic_update_slice_in_dim(before, last, 0, axis=1)
        self.kept.append(x := lax.dynamic_update_slice_in_dim(moved, x, planes, axis=1))
        return x

    def around(self, x: Array, reach: int, level: int) -> Array:
        self.lag += reach << level
        return self._continued(x, 2 * reach) if reach else x

    def across(self, x: Array, kernel: Array) -> Array:
        return across_planes(x, kernel)

    def within(self, x: Array, kernel: Array) -> Array:
        is_narrow = max(len(kernel) * x.shape[-1], kernel.shape[-1]) <= NARROW
        return (pair_by_pair if is_narrow and x.shape[3] % 2 == 0 else convolve)(x, kernel)

    def down(self, x: Array, weights: Array) -> Array:
        return strided_dense(x, weights)

    def mask(self, level: int) -> Array:
        planes = self.start - self.lag + jnp.arange(0, SLAB, 1 << level)
        is_inside = (planes >= 0) & (planes < self.full_mask.shape[1])
        mask = (
            jnp.take(self.full_mask, planes, axis=1, mode="clip") * is_inside[:, None, None, None]
        )
        return every(mask, (1, 1 << level, 1 << level))

    def forked(self, x: Array, planes: int) -> tuple[Array, Array]:
        x = self._continued(x, planes)
        return x[:, planes:], x[:, :-planes]


def slab_by_slab(layers: Callable[[Array, AllPlanes], Array], x: Array, mask: Array) -> Array:
    """`layers(x, AllPlanes(mask))`, in the memory of one slab.

    On a CPU this lets blocks be several times larger, so that less of the work goes on halos.
    """
    depth, lags = x.shape[1], []

    def step(kept: list[Array], given: tuple[Array, Array]) -> tuple[list[Array], Array]:
        planes = Slab(mask, (2, 2, 2), given[0], kept)
        result = layers(given[1], planes)
        lags.append(planes.lag)
        return planes.kept, result

    shapes = jax.eval_shape(step, [], (jnp.int32(0), x[:, :SLAB]))[0]
    count = -(-(depth + lags[0]) // SLAB)
    x = jnp.pad(x, [(0, 0), (0, count * SLAB - depth), (0, 0), (0, 0), (0, 0)])
    slabs = jnp.arange(count) * SLAB, x.reshape(count, 1, SLAB, *x.shape[2:])
    results = lax.scan(step, [jnp.zeros(s.shape, s.dtype) for s in shapes], slabs)[1]
    return results.reshape(1, -1, *results.shape[3:])[:, lags[0] : lags[0] + depth]
