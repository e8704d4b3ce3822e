"""Compiling for prediction, where it is much of a small image's time."""

from collections.abc import Sequence

import jax
import numpy as np
from jax import lax

# The arrays of code that serves both NumPy and JAX.
Numeric = np.ndarray | jax.Array


def on_cpu() -> bool:
    return jax.default_backend() == "cpu"


def with_less_effort(level: int = 1) -> dict[str, object]:
    """Options of `jit`. What LLVM's first level leaves out makes nothing faster on a CPU.

    Nor does running independent parts side by side, which takes a third more memory.
    Only an outermost `jit` may have options, so library functions never use this.
    """
    order = "CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED"
    options = {"xla_backend_optimization_level": level, "xla_cpu_scheduler_type": order}
    return options if on_cpu() else {}


def computed_once[Values: Numeric](values: Values) -> Values:
    """The values, kept in memory, where XLA would compute them anew within each of their uses."""
    return lax.optimization_barrier(values) if isinstance(values, jax.Array) else values


def padded(values: jax.Array, widths: Sequence[tuple[int, int]], fill: float = 0) -> jax.Array:
    """`jnp.pad`, written in place. XLA would test the bounds at every use, which is slow."""
    wide = lax.full(np.add(values.shape, np.sum(widths, axis=1)).tolist(), fill, values.dtype)
    corner = [before for before, _ in widths]
    return computed_once(lax.dynamic_update_slice(computed_once(wide), values, corner))
