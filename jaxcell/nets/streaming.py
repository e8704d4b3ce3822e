"""How a network's layers see along z: all planes at once, or two at a time.

Features are (batch, z, y, x, channels). Level n is halved n times along each axis.
"""

from collections.abc import Callable, Sequence
from functools import reduce
from operator import add
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxcell._core import Shape
from jaxcell._core.compiling import computed_once
from jaxcell.nets import winograd
from jaxcell.nets.convolution import across_planes, convolve, every, pad_planes, planes_as_channels

# Planes in a slab: few enough that all of its features stay in the cache.
SLAB = 2


class AllPlanes:
    """`mask` is 1 inside the image, and `halving` the stride from level to level."""

    def __init__(self, mask: Array, halving: Shape) -> None:
        self.full_mask, self.halving = mask, halving

    def around(self, x: Array, reach: int, level: int) -> Array:
        """As `convolve` takes it, for a kernel that looks `reach` planes each way."""
        return pad_planes(x, reach)

    def middle(self, x: Array, reach: int, level: int) -> Array:
        """Of what `around` gave, the part that lies where its convolution does."""
        return x[:, reach : x.shape[1] - reach]

    def convolve(self, x: Array, kernel: Array, level: int) -> Array:
        """If `around` gave margins, a kernel that is one voxel wide leaves them for the next."""
        return convolve(x, kernel)

    def mask(self, level: int, margins: bool = False) -> Array:
        return every(self.full_mask, tuple(n**level for n in self.halving))

    def forked(self, x: Array, planes: int) -> tuple[Array, Array]:
        """For a path that looks so many `planes` along z, and for the skip that joins it again."""
        return x, x


class LargePlanes(AllPlanes):
    """All planes of one image, with fewer products and more to compile."""

    def convolve(self, x: Array, kernel: Array, level: int) -> Array:
        depth = len(kernel)
        if kernel.shape[1] == 1:
            return across_planes(x, kernel) if depth > 1 else convolve(x, kernel)

        def plane(z: Array) -> Array:
            near = lax.dynamic_slice_in_dim(x, z, depth, axis=1)
            return winograd.along_y_and_x(near, kernel)[0, 0]

        return lax.map(plane, jnp.arange(x.shape[1] - depth + 1))[None]


class Slab(AllPlanes):
    """Each layer keeps its last planes for the next slab, so nothing is computed twice.

    They lie in a ring, where new planes replace the oldest: the kernel turns, and no plane moves.
    A layer cannot see ahead, so its output lags: `lag` counts that, in planes of level 0.
    """

    def __init__(self, mask: Array, depth: Array, number: Array, rings: Sequence[Array]) -> None:
        """`mask` is that of one plane, and so many planes as `depth` lie inside the image."""
        super().__init__(mask, (2, 2, 2))
        self.depth, self.number, self.lag = depth, number, 0
        self.before, self.rings = iter(rings), list[Array]()

    def _planes(self, level: int) -> int:
        return SLAB >> level

    def _slot(self, ring: Array, level: int, age: np.ndarray | int) -> Array:
        """Where a ring has the plane that came so many after its oldest."""
        return lax.rem((self.number + 1) * self._planes(level) + age, ring.shape[1])

    def _added(self, x: Array, older: int, margins: bool) -> Array:
        around = winograd.margins(x.shape[2:4]) if margins else [(0, 0)] * 2
        widths = np.array([(0, 0), (older, 0), *around, (0, 0)])
        ring = next(self.before, jnp.zeros(widths.sum(axis=1) + x.shape, x.dtype))
        slot = lax.rem(self.number * x.shape[1], ring.shape[1])
        at = [slot if axis == 1 else n for axis, n in enumerate(widths[:, 0].astype(slot.dtype))]
        ring = lax.dynamic_update_slice(ring, x, at, allow_negative_indices=False)
        self.rings.append(ring := computed_once(ring))
        return ring

    def _cropped(self, x: Array, level: int, margin: int) -> Array:
        rows, columns = (n >> level for n in self.full_mask.shape[2:4])
        return x[:, :, margin : margin + rows, margin : margin + columns]

    def around(self, x: Array, reach: int, level: int) -> Array:
        self.lag += reach << level
        return self._added(x, 2 * reach, margins=True)

    def middle(self, x: Array, reach: int, level: int) -> Array:
        ages = np.arange(reach, x.shape[1] - reach, dtype=np.int32)
        return self._cropped(jnp.take(x, self._slot(x, level, ages), axis=1, mode="clip"), level, 1)

    def convolve(self, x: Array, kernel: Array, level: int) -> Array:
        if len(kernel) == 1:
            return self._within_planes(x, kernel, level)
        kernel = self._turned(kernel, x, level)
        if kernel.shape[1] > 1:
            y = self._within_planes(*planes_as_channels(x, kernel), level)
        else:
            y = across_planes(x, kernel)
        return jnp.moveaxis(y.reshape(1, *y.shape[2:4], self._planes(level), -1), 3, 1)

    def _within_planes(self, x: Array, kernel: Array, level: int) -> Array:
        return self._cropped(winograd.within_planes(x, kernel), level, 0)

    def _turned(self, kernel: Array, ring: Array, level: int) -> Array:
        """Over all of a ring's slots. It gives the slab's planes as the channels of one."""
        slots = np.arange(ring.shape[1]).reshape(-1, 1, 1, 1, 1, 1)
        planes = np.arange(self._planes(level), dtype=np.int32)[:, None]
        taps = (
            jnp.where(slots == self._slot(ring, level, planes + z), tap[..., None, :], 0)
            for z, tap in enumerate(kernel)
        )
        return lax.collapse(reduce(add, taps), 4)

    def mask(self, level: int, margins: bool = False) -> Array:
        z = self.number * SLAB - self.lag + np.arange(0, SLAB, 1 << level, np.int32)
        mask = super().mask(level) * ((z >= 0) & (z < self.depth)).reshape(1, -1, 1, 1, 1)
        widths = [(0, 0), (0, 0), *winograd.margins(mask.shape[2:4]), (0, 0)]
        return computed_once(jnp.pad(mask, widths) if margins else mask)

    def forked(self, x: Array, planes: int) -> tuple[Array, Array]:
        ring = self._added(x := computed_once(x), planes, margins=False)
        return x, _planes_from(ring, self._slot(ring, 0, 0))


def _planes_from(x: Array, start: Array, count: int = SLAB) -> Array:
    return lax.dynamic_slice_in_dim(x, start, count, axis=1, allow_negative_indices=False)


def _put(whole: Array, planes: Array, start: Array) -> Array:
    at = [start if axis == 1 else jnp.zeros_like(start) for axis in range(whole.ndim)]
    return lax.dynamic_update_slice(whole, planes, at, allow_negative_indices=False)


def slab_by_slab(
    network: Callable[[Array, AllPlanes], tuple[Array, Array]],
    images: Array,
    inside: Array,
    stride: Shape,
    wanted: tuple[Any, Any],
) -> tuple[Array, Array]:
    """A `network`'s map, and its values for each `stride`, from one `wanted` plane up to another.

    It takes the memory of one slab, and the map is written over the planes that have been read.
    On a CPU this lets blocks be several times larger, so that less of the work goes on halos.
    """
    thickness, planes = SLAB * stride[0], images.shape[1] // stride[0]
    depth = inside[0, :, 0, 0].sum(dtype=jnp.int32)
    plane = inside[:, :1, :, :, None].astype(images.dtype)
    mask, lags = every(plane, stride), []

    def step(number: Array, rings: list[Array], images: Array) -> tuple[list[Array], Any]:
        z = number * thickness + np.arange(thickness, dtype=np.int32)
        own = _planes_from(images, z[0], thickness) * plane * (z < depth).reshape(1, -1, 1, 1, 1)
        slab = Slab(mask, (depth + stride[0] - 1) // stride[0], number, rings)
        results = network(own, slab)
        lags.append(slab.lag)
        return slab.rings, results

    def advance(number: Array, state: tuple) -> tuple:
        (rings, results), first = step(number, *state[:2]), number * SLAB - lags[0]

        def keep(z: Array, wholes: tuple[Array, ...]) -> tuple[Array, ...]:
            return tuple(
                _put(whole, _planes_from(result, (z - first) * count, count), z * count)
                for whole, result, count in zip(wholes, results, (stride[0], 1), strict=True)
            )

        ends = jnp.maximum(first, 0), jnp.minimum(first + SLAB, planes)
        return rings, *lax.fori_loop(*ends, keep, state[1:])

    rings, (_, coarse) = jax.eval_shape(step, np.int32(0), [], images)
    coarse = jnp.zeros((1, planes, *coarse.shape[2:]), coarse.dtype)
    ends = wanted[0] // thickness, (wanted[1] + lags[0] * stride[0] + thickness - 1) // thickness
    _, images, coarse = lax.fori_loop(
        *ends, advance, (jax.tree.map(jnp.zeros_like, rings), images, coarse)
    )
    return images[..., :1], coarse
