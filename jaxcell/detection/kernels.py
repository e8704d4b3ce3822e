"""The functions that a block goes through, compiled."""

import math
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from threading import get_ident
from typing import Any

import jax
import numpy as np

from jaxcell._core import Shape
from jaxcell._core.compiling import on_cpu, with_less_effort
from jaxcell.models.maps import draw_maps, list_peaks, mark_peaks, measures_at

# The results of a smaller block come from memory that the process keeps anyway.
RECYCLED_ABOVE = 1 << 22
# No image holds a NaN by now, and looking out for one slows the medians.
WITHOUT_NAN = {"xla_cpu_enable_fast_min_max": True}

compiled_list = jax.jit(list_peaks, static_argnames=("grid", "capacity"))
compiled_measures = jax.jit(measures_at, static_argnames="grid")


class Spares:
    """The results of finished blocks, whose memory later ones can take.

    On a CPU, XLA asks the system for each large result anew, which takes a third of a search.
    """

    def __init__(self, window: Shape) -> None:
        self.is_large = math.prod(window) > RECYCLED_ABOVE
        self.idle, self.by_thread = deque[dict](), dict[int, dict]()

    @contextmanager
    def for_one_block(self) -> Iterator[None]:
        """What kernels give within this lasts only until its end."""
        if not (self.is_large and on_cpu() and jax.local_device_count() == 1):
            yield
            return
        try:
            results = self.idle.pop()
        except IndexError:
            results = {}
        self.by_thread[get_ident()] = results
        try:
            yield
        finally:
            self.idle.append(self.by_thread.pop(get_ident()))

    @property
    def at_hand(self) -> dict | None:
        return self.by_thread.get(get_ident())


class Kernel:
    """A compiled function whose results can take the memory of `Spares`."""

    def __init__(self, function: Callable, *static: str) -> None:
        def with_spare(spare: Any, *given: Any, **fixed: Any) -> Any:
            return self.traced(*given, **fixed)

        with_spare.__name__ = function.__name__
        self.traced = jax.jit(function, static_argnames=static, inline=True)
        self.compiled = jax.jit(
            with_spare,
            static_argnames=static,
            donate_argnums=0,
            keep_unused=True,
            compiler_options=with_less_effort() | (WITHOUT_NAN if on_cpu() else {}),
        )

    def __call__(self, *given: Any, spares: Spares | None = None, **fixed: Any) -> Any:
        if spares is None or (results := spares.at_hand) is None:
            return self.compiled(None, *given, **fixed)
        spare = results.pop(key := (self, *fixed.values()), None)
        spare = spare or jax.tree.map(_new, self.traced.eval_shape(*given, **fixed))
        results[key] = self.compiled(spare, *given, **fixed)
        return results[key]

    def lower(self, *given: Any, spares: Spares | None = None, **fixed: Any) -> Any:
        """What the same call would compile. Arrays may stand as their `shape_of`."""
        if spares is None or spares.at_hand is None:
            return self.compiled.lower(None, *given, **fixed)
        spare = shape_of(self.traced.eval_shape(*given, **fixed))
        return self.compiled.lower(spare, *given, **fixed)


def shape_of(arrays: Any) -> Any:
    """As if they lay on the first device."""
    device = jax.sharding.make_single_device_sharding(jax.local_devices()[0])
    return jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=device), arrays)


def _new(like: jax.ShapeDtypeStruct) -> jax.Array:
    return jax.device_put(np.zeros(like.shape, like.dtype), jax.local_devices()[0], may_alias=False)


# Not at import, which would start the device.
@cache
def compiled_maps() -> Kernel:
    return Kernel(draw_maps, "config")


@cache
def compiled_marks() -> Kernel:
    return Kernel(mark_peaks, "grid", "centres")
