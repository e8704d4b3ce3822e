"""How weights follow their gradients, and how the rate changes over a run."""

import itertools
from functools import lru_cache
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from jaxcell.training.config import TrainingConfig

WARM_UP_STEPS = 30
MOMENTUM = 0.9
SCHEDULED_AT_ONCE = 1024


def schedule_for(steps: int | None, restart_steps: int | None = None) -> optax.Schedule:
    """Warm up, hold for the first half and fall to zero; or else cosines that double in length.

    The first half does not depend on `steps`. A timed run can therefore settle its length half
    way, and a run of that many steps repeats it exactly.

    >>> [round(float(schedule_for(999, 100)(step)), 2) for step in (0, 50, 100, 200, 300)]
    [1.0, 0.5, 1.0, 0.5, 1.0]
    """
    if restart_steps:
        periods = [restart_steps << i for i in range(31 - restart_steps.bit_length())] or [
            restart_steps
        ]
        cosines = [optax.cosine_decay_schedule(1, period) for period in periods]
        return optax.join_schedules(cosines, list(itertools.accumulate(periods)))
    rising = optax.linear_schedule(1 / WARM_UP_STEPS, 1, WARM_UP_STEPS - 1)
    falling = optax.linear_schedule(2, 0, steps or 0)
    # Not compiled as one, or the rounding of the first half would depend on the length.
    return lambda step: jnp.minimum(rising(step), falling(step))


def scheduled(step: int, steps: int | None, restart_steps: int | None = None) -> float:
    """The share of the rate at one step."""
    run, within = divmod(step, SCHEDULED_AT_ONCE)
    return float(_run_of_shares(run, steps, restart_steps)[within])


@lru_cache(maxsize=1)
def _run_of_shares(run: int, steps: int | None, restart_steps: int | None) -> np.ndarray:
    """Each question to the device waits for all of its work."""
    each = run * SCHEDULED_AT_ONCE + np.arange(SCHEDULED_AT_ONCE)
    return np.asarray(schedule_for(steps, restart_steps)(each))


def optimiser_for(config: TrainingConfig) -> optax.GradientTransformation:
    """At a learning rate of 1. The step scales its updates."""
    if config.optimiser == "sgd":
        decay = optax.add_decayed_weights(config.weight_decay)
        return optax.chain(decay, optax.sgd(1.0, MOMENTUM, nesterov=True))
    if config.optimiser == "adam":
        return optax.adamw(1.0, weight_decay=config.weight_decay)
    # Muon for the hidden kernels and Adam for the rest: far ahead of Adam alone in short runs.
    return optax.contrib.muon(
        1.0,
        beta=MOMENTUM,
        weight_decay=config.weight_decay,
        adam_b2=0.99,
        consistent_rms=0.2,
        muon_weight_dimension_numbers=lambda tree: jax.tree.map_with_path(_as_matrix, tree),
    )


def _as_matrix(path: Any, weights: Array) -> Any:
    name = jax.tree_util.keystr(path)
    stacked = int(name.startswith("['expert']"))
    if weights.ndim - stacked < 2 or "head" in name:
        return None
    last = weights.ndim - 1
    return optax.contrib.MuonDimensionNumbers(tuple(range(stacked, last)), last)
