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

    def __init__(self, mask: Array, most_lag: int, number: Array, rings: Sequence[Array]) -> None:
        """The `mask` starts so many planes early as the last layer lags by."""
        super().__init__(mask, (2, 2, 2))
        self.number, self.most_lag, self.lag = number, most_lag, 0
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
        planes, is_wide = self._planes(level), kernel.shape[1] > 1
        if len(kernel) == 1:
            return self._cropped(winograd.within_planes(x, kernel), level, 0)
        kernel = self._turned(kernel, x, level)
        if is_wide:
            y = self._cropped(winograd.within_planes(*planes_as_channels(x, kernel)), level, 0)
        else:
            y = across_planes(x, kernel)
        return jnp.moveaxis(y.reshape(1, *y.shape[2:4], planes, -1), 3, 1)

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
        start = self.number * SLAB + self.most_lag - self.lag
        mask = every(_planes_from(self.full_mask, start), (1 << level,) * 3)
        widths = [(0, 0), (0, 0), *winograd.margins(mask.shape[2:4]), (0, 0)]
        return jnp.pad(mask, widths) if margins else mask

    def forked(self, x: Array, planes: int) -> tuple[Array, Array]:
        ring = self._added(x := computed_once(x), planes, margins=False)
        return x, _planes_from(ring, self._slot(ring, 0, 0))


def _planes_from(x: Array, start: Array) -> Array:
    return lax.dynamic_slice_in_dim(x, start, SLAB, axis=1, allow_negative_indices=False)


def slab_by_slab(
    layers: Callable[[Array, AllPlanes], Array],
    x: Array,
    mask: Array,
    lag: int,
    planes: tuple[Any, Any],
) -> Array:
    """`layers(x, AllPlanes(mask))` in the memory of one slab, from a first plane up to another.

    On a CPU this lets blocks be several times larger, so that less of the work goes on halos.
    The layers together look `lag` planes ahead.
    """
    depth, more = x.shape[1], lag + lag % SLAB
    x, mask = (jnp.pad(a, [(0, 0), (n, more), *[(0, 0)] * 3]) for a, n in ((x, 0), (mask, lag)))

    def step(number: Array, rings: list[Array]) -> tuple[list[Array], Array]:
        slab = Slab(mask, lag, number, rings)
        return slab.rings, layers(_planes_from(x, number * SLAB), slab)

    def advance(number: Array, state: tuple[list[Array], Array]) -> tuple[list[Array], Array]:
        rings, result = step(number, state[0])
        at = number * SLAB
        return rings, lax.dynamic_update_slice_in_dim(
            state[1], result, at, axis=1, allow_negative_indices=False
        )

    rings, result = jax.eval_shape(step, np.int32(0), [])
    results = jnp.zeros((*x.shape[:-1], result.shape[-1]), result.dtype)
    first, stop = planes[0] // SLAB, (planes[1] + lag + SLAB - 1) // SLAB
    state = lax.fori_loop(first, stop, advance, (jax.tree.map(jnp.zeros_like, rings), results))
    return state[1][:, lag : lag + depth]
