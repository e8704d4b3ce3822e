"""Which inputs each expert of a mixture takes."""

from collections.abc import Sequence

import jax
import numpy as np

from jaxcell.models import Model
from jaxcell.nets.catalogue import module_of
from jaxcell.training.patches import Batch


def patches_by_expert(model: Model, batches: Sequence[Batch]) -> list[np.ndarray]:
    """For each expert the patches of which it is the top one, the surest first."""
    gate = jax.jit(module_of(model.card.network).apply, static_argnames="method")
    weights = np.concatenate(
        [gate(model.variables, batch.images, batch.inside, method="weights") for batch in batches]
    )
    order = np.argsort(-weights.max(axis=1))
    firsts = (np.asarray(b.images).reshape(*b.inside.shape, -1)[..., 0] * b.inside for b in batches)
    patches = np.concatenate(list(firsts))[order]
    return [patches[weights[order].argmax(axis=1) == k] for k in range(weights.shape[1])]
