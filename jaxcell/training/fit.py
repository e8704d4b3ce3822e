"""The training loop."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
import optax
from jax import Array

from jaxcell.config import TrainingConfig
from jaxcell.errors import InputError
from jaxcell.nets import Network, init_variables
from jaxcell.progress import Progress
from jaxcell.training.patches import Batch, PatchSampler

WARM_UP_STEPS = 30
# A time budget never gives fewer, because a shorter run learns nothing.
MIN_STEPS = 200
CENTRE_WEIGHT = 4.0


@dataclass(frozen=True)
class Budget:
    """A number of steps, or else a `time.monotonic` by which to finish."""

    steps: int | None = None
    deadline: float = math.inf


def learning_rate_share(step: int, steps: float) -> float:
    """Warm up, hold for the first half, and fall to zero.

    The first half does not depend on `steps`. A timed run can therefore settle its length half
    way, and a run of that many steps repeats it exactly.
    """
    return min((step + 1) / WARM_UP_STEPS, 1, 2 * (1 - step / steps))


def fit(
    network: Network, sampler: PatchSampler, config: TrainingConfig, seed: int, budget: Budget
) -> tuple[Any, int]:
    """The trained variables and the number of steps taken."""
    optimiser = _optimiser(config)
    take_step = jax.jit(_step_function(network, optimiser), donate_argnums=0)

    def start(seed: Array) -> tuple[Any, Any]:
        variables = init_variables(network, seed)
        return variables, optimiser.init(variables["params"])

    state = jax.jit(start)(np.uint32(seed))
    steps, step, loss, began = budget.steps or math.inf, 0, np.zeros(()), 0.0
    progress = Progress("Training")
    while step < steps:
        batch = sampler.batch(step)  # while the device works on the step before
        last_loss = float(loss)
        state, loss = take_step(state, batch, learning_rate_share(step, steps))
        step += 1
        now = time.monotonic()
        if step == 1:
            began = progress.start = now  # compiling is over
        elapsed = (now - began) / max(budget.deadline - began, 1e-9)
        if steps == math.inf and elapsed >= 0.5 and 2 * step >= MIN_STEPS:
            steps = 2 * step
        done = step / steps if steps < math.inf else min(elapsed, step / MIN_STEPS)
        progress.update(done, f"step {step}, loss {last_loss:.4f}")
        if not math.isfinite(last_loss):
            raise InputError(
                f"Training diverged at step {step}. Lower learning_rate in the config."
            )
    return jax.device_get(state[0]), step


def _optimiser(config: TrainingConfig) -> optax.GradientTransformation:
    """Muon for the hidden kernels and Adam for the rest: far ahead of Adam alone in short runs."""

    def as_matrix(path: Any, weights: Array) -> Any:
        if weights.ndim < 2 or "head" in jax.tree_util.keystr(path):
            return None
        return optax.contrib.MuonDimensionNumbers(tuple(range(weights.ndim - 1)), weights.ndim - 1)

    return optax.contrib.muon(
        config.learning_rate,
        beta=0.9,
        weight_decay=config.weight_decay,
        adam_b2=0.99,
        consistent_rms=0.2,
        muon_weight_dimension_numbers=lambda tree: jax.tree.map_with_path(as_matrix, tree),
    )


def _step_function(network: Network, optimiser: optax.GradientTransformation) -> Callable[..., Any]:
    def loss_of(params: Any, variables: Any, batch: Batch) -> tuple[Array, Any]:
        logits, statistics = network.apply(
            variables | {"params": params}, batch.images, batch.inside, True, mutable="batch_stats"
        )
        losses = optax.sigmoid_binary_cross_entropy(logits, batch.targets)
        return (losses * (1 + CENTRE_WEIGHT * batch.targets) * batch.weights).mean(), statistics

    def take_step(state: tuple[Any, Any], batch: Batch, rate: float) -> tuple[Any, Array]:
        variables, moments = state
        params = variables["params"]
        (loss, statistics), grads = jax.value_and_grad(loss_of, has_aux=True)(
            params, variables, batch
        )
        updates, moments = optimiser.update(grads, moments, params)
        params = jax.tree.map(lambda value, update: value + rate * update, params, updates)
        return ({**statistics, "params": params}, moments), loss

    return take_step
