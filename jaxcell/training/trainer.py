"""The compiled steps of training, spread over the local devices."""

from functools import lru_cache, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from jaxcell._core.compiling import on_cpu, with_less_effort
from jaxcell.nets import Network, Variables, init_variables
from jaxcell.nets.catalogue import module_of
from jaxcell.nets.mixture import BALANCE_LOSSES, mixture_loss
from jaxcell.training.config import TrainingConfig
from jaxcell.training.optimisers import optimiser_for
from jaxcell.training.patches import Batch

# A network's variables, and the optimiser's state.
State = tuple[Any, Any]
# Nothing else in a recipe changes what is compiled.
COMPILED_KEYS = (
    *("optimiser", "weight_decay", "precision", "batch_size"),
    *("experts", "top_experts", "balance", "balance_weight"),
)


def trainer_for(network: Network, config: TrainingConfig, inputs: int = 1) -> "Trainer":
    """Folds, and a mask network like the centres', share one, and so compile once."""
    compiled = TrainingConfig(**{key: getattr(config, key) for key in COMPILED_KEYS})
    return _shared(network, compiled, inputs)


@lru_cache(maxsize=2)
def _shared(network: Network, config: TrainingConfig, inputs: int) -> "Trainer":
    return Trainer(network, config, inputs)


class Trainer:
    """Each device takes a share of the batch. Statistics and losses are those of the whole."""

    def __init__(self, network: Network, config: TrainingConfig, inputs: int = 1) -> None:
        self.network, self.module, self.config = network, module_of(network), config
        self.optimiser = optimiser_for(config)
        on_accelerator = config.precision == "auto" and not on_cpu()
        self.dtype = jnp.bfloat16 if on_accelerator or config.precision == "mixed" else jnp.float32
        devices = jax.local_devices()
        self.devices = max(n for n in range(1, len(devices) + 1) if config.batch_size % n == 0)
        mesh = Mesh(np.array(devices[: self.devices]), "batch")
        whole, split = (NamedSharding(mesh, PartitionSpec(*axes)) for axes in ([], ["batch"]))
        self._random_variables = jax.jit(
            partial(init_variables, network, inputs=inputs), compiler_options=with_less_effort(0)
        )
        self.take_step = jax.jit(
            self._take_step,
            in_shardings=(whole, split, whole, whole),
            out_shardings=whole,
            donate_argnums=0,
            compiler_options=with_less_effort(),
        )
        self.validation_loss = jax.jit(self._validation_loss, in_shardings=(whole, split))
        self.everywhere = whole

    def first_state(self, seed: int, given: Variables | None) -> State:
        variables = given or self._random_variables(np.uint32(seed))
        state = variables, self.optimiser.init(variables["params"])
        # Copies, because a step overwrites its state.
        return jax.device_put(jax.tree.map(np.array, state), self.everywhere)

    def _take_step(
        self, state: State, batch: Batch, when: Array, rate: float
    ) -> tuple[State, Array]:
        """`when` holds the seed and the step."""
        variables, moments = state
        params, key = variables["params"], jax.random.fold_in(jax.random.key(when[0]), when[1])
        (_, (error, statistics)), grads = jax.value_and_grad(self._loss, has_aux=True)(
            params, variables, batch, key
        )
        updates, moments = self.optimiser.update(grads, moments, params)
        params = jax.tree.map(lambda value, update: value + rate * update, params, updates)
        return ({**variables, **statistics, "params": params}, moments), error

    def _loss(
        self, params: Any, variables: Variables, batch: Batch, key: Array
    ) -> tuple[Array, Any]:
        """What is minimised; then the cross-entropy in it, and the new batch statistics."""
        method = next(
            (name for name in ("all_experts", "all_maps") if hasattr(self.module, name)), None
        )
        method = "with_markers" if batch.markers.size else method
        params, images = jax.tree.map(lambda x: x.astype(self.dtype), (params, batch.images))
        output, statistics = self.module.apply(
            variables | {"params": params},
            images,
            batch.inside,
            True,
            method=method,
            mutable="batch_stats",
            rngs={"params": key},  # every stream that a module names falls back on this one
        )
        if method == "with_markers":
            error, logits = self._errors(output[0], batch).mean(), output[1].astype(jnp.float32)
            against = jax.nn.softplus(jnp.stack([-logits, logits], axis=-1))
            return error + (batch.markers * against).sum(axis=-1).mean(), (error, statistics)
        if method != "all_experts":
            # The losses of several maps are summed.
            errors = self._errors(output, batch).mean(-1)
            return errors.sum(), (errors.mean(), statistics)
        weights, errors = output[0], self._errors(output[1], batch).T
        loss = mixture_loss(weights, errors, self.config.top_experts)
        balance = self.config.balance_weight * BALANCE_LOSSES[self.config.balance](weights)
        error = jnp.take_along_axis(errors, weights.argmax(1)[:, None], 1).mean()
        return loss + balance, (error, statistics)

    def _errors(self, logits: Any, batch: Batch) -> Array:
        """The cross-entropy of each patch."""
        losses = optax.sigmoid_binary_cross_entropy(logits.astype(jnp.float32), batch.targets)
        return (losses * batch.weights).mean(tuple(range(1 - batch.targets.ndim, 0)))

    def _validation_loss(self, variables: Variables, batch: Batch) -> Array:
        return self._errors(self.module.apply(variables, batch.images, batch.inside), batch).mean()
