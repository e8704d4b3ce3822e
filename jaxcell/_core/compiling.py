"""Compiling for prediction, where it is much of a small image's time."""

from functools import partial
from typing import TypeVar

import jax
import numpy as np
from jax import lax

# The arrays of code that serves both NumPy and JAX.
Numeric = np.ndarray | jax.Array

Values = TypeVar("Values", bound=Numeric)

# JAX 0.10, which Python 3.11 gets, still has XLA's older code generator. It compiles in half the
# time, and what LLVM's first level leaves out makes nothing faster. Only an outermost `jit` may
# have options, so library functions never use this.
OLDER_GENERATOR = {"xla_cpu_use_fusion_emitters": False, "xla_backend_optimization_level": 1}
OPTIONS = OLDER_GENERATOR if jax.__version_info__ < (0, 11) else {}

quick_jit = partial(jax.jit, compiler_options=OPTIONS)


def on_cpu() -> bool:
    return jax.default_backend() == "cpu"


def computed_once(values: Values) -> Values:
    """The values, kept in memory, where XLA would compute them anew within each of their uses.

    On a CPU it fuses across an optimisation barrier, but not across a branch that is always taken.
    """
    if not isinstance(values, jax.Array):
        return values
    if not on_cpu():
        return lax.optimization_barrier(values)
    return lax.cond(lax.optimization_barrier(np.True_), lambda x: x, jax.numpy.zeros_like, values)
