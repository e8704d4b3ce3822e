"""Compiling for prediction, where it is much of a small image's time."""

import jax
import numpy as np
from jax import lax

# The arrays of code that serves both NumPy and JAX.
Numeric = np.ndarray | jax.Array


def on_cpu() -> bool:
    return jax.default_backend() == "cpu"


def with_less_effort(level: int = 1) -> dict[str, int]:
    """Options of `jit`. What LLVM's first level leaves out makes nothing faster on a CPU.

    Only an outermost `jit` may have options, so library functions never use this.
    """
    return {"xla_backend_optimization_level": level} if on_cpu() else {}


def computed_once[Values: Numeric](values: Values) -> Values:
    """The values, kept in memory, where XLA would compute them anew within each of their uses.

    On a CPU it fuses across an optimisation barrier, but not across a branch that is always taken.
    """
    if not isinstance(values, jax.Array):
        return values
    if not on_cpu():
        return lax.optimization_barrier(values)
    return lax.cond(lax.optimization_barrier(np.True_), lambda x: x, jax.numpy.zeros_like, values)
