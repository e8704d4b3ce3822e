"""Compiling for prediction, where it is much of a small image's time."""

from functools import partial

import jax

# This XLA still has its older code generator, which is twice as quick and makes code as fast.
OPTIONS = {"xla_cpu_use_fusion_emitters": False} if jax.__version_info__ < (0, 11) else {}

quick_jit = partial(jax.jit, compiler_options=OPTIONS)


def computed_once(values: jax.Array, always: jax.Array | bool) -> jax.Array:
    """The values, kept in memory, where XLA would compute them anew within each of their uses.

    On a CPU it fuses across an optimisation barrier, but not across a branch, `always` taken.
    """
    if jax.default_backend() != "cpu":
        return jax.lax.optimization_barrier(values)
    return jax.lax.cond(always, lambda x: x, jax.lax.sqrt, values)
