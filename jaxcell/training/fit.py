"""The training loop."""

import math
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

import jax
import numpy as np
import optax
from jax import Array

from jaxcell.config import TrainingConfig
from jaxcell.detection import Card, Model
from jaxcell.detection.labelled import LabelledImage
from jaxcell.errors import InputError
from jaxcell.geometry import Box
from jaxcell.nets import Network, init_variables
from jaxcell.progress import Progress
from jaxcell.training.patches import Batch, Example, PatchSampler, patch_shape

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


def fit_model(
    card: Card,
    images: Sequence[LabelledImage],
    held_out: Mapping[str, Box],
    config: TrainingConfig,
    seed: int,
    budget: Budget,
    start: Any = None,
) -> Model:
    """Train the card's network on all but `held_out`, from the variables `start` if any."""
    examples = [
        Example.of(image, config, held_out.get(image.name))
        for image in images
        if held_out.get(image.name) != Box.whole(image.volume.shape)
    ]
    if not any(len(example.points) for example in examples):
        raise InputError("There are too few points to set some aside for validation. Mark more.")
    sampler = PatchSampler(examples, patch_shape(card.grid, card.network.multiple), config, seed)
    variables, steps = _fit(card.network, sampler, config, seed, budget, start)
    history = {
        "seed": seed,
        "steps": steps,
        "start": "scratch" if start is None else "bundled",
        "config": asdict(config),
        "images": {image.name: image.fingerprint for image in images},
        "held_out": {name: (box.start, box.stop) for name, box in held_out.items()},
    }
    return Model(replace(card, training=history), variables)


def _fit(
    network: Network,
    sampler: PatchSampler,
    config: TrainingConfig,
    seed: int,
    budget: Budget,
    start: Any,
) -> tuple[Any, int]:
    """The trained variables and the number of steps taken."""
    rate = config.learning_rate if start is None else config.fine_tuning_rate
    optimiser = _optimiser(rate, config.weight_decay)
    take_step = jax.jit(_step_function(network, optimiser), donate_argnums=0)

    def first_state(seed: Array, given: Any) -> tuple[Any, Any]:
        variables = given or init_variables(network, seed)
        return variables, optimiser.init(variables["params"])

    state = jax.jit(first_state)(np.uint32(seed), start)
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


def _optimiser(rate: float, weight_decay: float) -> optax.GradientTransformation:
    """Muon for the hidden kernels and Adam for the rest: far ahead of Adam alone in short runs."""

    def as_matrix(path: Any, weights: Array) -> Any:
        if weights.ndim < 2 or "head" in jax.tree_util.keystr(path):
            return None
        return optax.contrib.MuonDimensionNumbers(tuple(range(weights.ndim - 1)), weights.ndim - 1)

    return optax.contrib.muon(
        rate,
        beta=0.9,
        weight_decay=weight_decay,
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
