"""Compiling for prediction, where it is much of a small image's time."""

from functools import partial

import jax

# This XLA still has its older code generator, which is twice as quick and makes code as fast.
OPTIONS = {"xla_cpu_use_fusion_emitters": False} if jax.__version_info__ < (0, 11) else {}

quick_jit = partial(jax.jit, compiler_options=OPTIONS)
