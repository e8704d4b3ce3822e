"""A narrow network learns from the maps of a wider one, which say more than points do."""

from typing import Any

import jax

from jaxcell.models import Model
from jaxcell.training.patches import Batch

# Of the loss. The rest is that of the true centres.
TEACHER_SHARE = 0.7


@jax.jit
def taught(batch: Batch, teacher: Model) -> Batch:
    """Cross-entropy is linear in its targets, so both losses fit into one."""
    logits: Any = teacher.card.network.apply(teacher.variables, batch.images, batch.inside)
    own, theirs = (1 - TEACHER_SHARE) * batch.weights, TEACHER_SHARE * batch.inside
    weights = own + theirs
    targets = (own * batch.targets + theirs * jax.nn.sigmoid(logits)) / weights.clip(1e-9)
    return batch._replace(targets=targets, weights=weights)
