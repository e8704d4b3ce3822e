"""A narrow network learns from the maps of a wider one, which say more than points do."""

from typing import Any

import jax
import numpy as np

from jaxcell.models import Model
from jaxcell.training.patches import Batch

# Of the loss. The rest is that of the true centres.
TEACHER_SHARE = 0.7


def taught(batch: Batch, teacher: Model) -> Batch:
    """Cross-entropy is linear in its targets, so both losses fit into one."""
    chances = np.asarray(_teachers_map(teacher, batch.images, batch.inside))
    own, theirs = (1 - TEACHER_SHARE) * batch.weights, TEACHER_SHARE * batch.inside
    targets = (own * batch.targets + theirs * chances) / np.maximum(own + theirs, 1e-9)
    return batch._replace(targets=targets, weights=own + theirs)


@jax.jit
def _teachers_map(teacher: Model, images: jax.Array, inside: jax.Array) -> jax.Array:
    logits: Any = teacher.card.network.apply(teacher.variables, images, inside)
    return jax.nn.sigmoid(logits)
