"""A network's weights with their card."""

import hashlib
from collections.abc import Mapping
from dataclasses import astuple, dataclass, field, replace
from functools import cached_property
from pathlib import Path

import jax
import numpy as np

from jaxcell._core import PathLike, times
from jaxcell.models.card import Card, DetectorConfig
from jaxcell.nets import Variables

# Where no tuning has set them. The published erosion is 5 pixels, for neurons of about 60.
EROSION_IN_DIAMETERS, COMPONENTS_THRESHOLD = 1 / 12, 0.4


@jax.tree_util.register_pytree_node_class
@dataclass(frozen=True, eq=False, repr=False)
class Model:
    """A pytree whose leaves are the network's `variables`, and whose `card` is static.

    `path` is the folder that it came from, if any, and `attachments` are the records of its
    training, by file name.
    """

    card: Card
    variables: Variables
    path: Path | None = None
    attachments: Mapping[str, bytes] = field(default_factory=dict)
    mask_variables: Variables | None = None

    def __repr__(self) -> str:
        card = self.card
        cells = f"cells of {card.diameter:g} µm in voxels of {times(card.voxel_size)} µm"
        about = f"{card.architecture.arch}, {card.grid.ndim}D"
        return f"Model({about}, for {'cells of any size' if card.is_general else cells})"

    @property
    def digest(self) -> str:
        """Equal for models that find the same cells."""
        card = self.card
        facts = *card.grid.spacing, card.diameter, *card.tolerance, *astuple(card.detector)
        if card.components:
            facts = *facts, *astuple(card.components)
        if card.normalisation.offset is not None:
            facts = *facts, card.normalisation.offset
        if card.stretch != 1:
            facts = *facts, card.stretch
        masking = self.mask_variables if card.components else None
        return _digest(np.array([*facts, card.dark], "<f8"), self.variables, masking)

    @cached_property
    def weights_digest(self) -> str:
        return _digest(self.variables)[:16]

    @property
    def mask_digest(self) -> str | None:
        return _digest(self.mask_variables) if self.card.mask else None

    def with_mask(self, mask: "Model | None") -> "Model":
        """With the network of a model that was trained on masks, on the same grid."""
        if mask is None:
            return self
        facts = {key: mask.card.training[key] for key in ("steps", "start")}
        history = self.card.training | {"mask": facts}
        card = replace(self.card, mask=mask.card.architecture, training=history)
        return replace(self, card=card, mask_variables=mask.variables)

    def with_centres(self, method: str, erosion: float | None = None) -> "Model":
        """One that finds centres by "dog" or by "components"."""
        radius = erosion or EROSION_IN_DIAMETERS * self.card.diameter
        usual = DetectorConfig(radius, radius, overlap=0.95, threshold=COMPONENTS_THRESHOLD)
        components = (self.card.components or usual) if method == "components" else None
        is_same = components is self.card.components  # then it keeps its digest
        return self if is_same else replace(self, card=replace(self.card, components=components))

    def save(self, path: PathLike) -> None:
        """Write the model to a folder that is new, empty or holds an earlier model."""
        from jaxcell.models.storage import save_model

        save_model(self, path)

    def tree_flatten(self) -> tuple[tuple, tuple]:
        static = self.card, self.path, tuple(self.attachments.items())
        return (self.variables, self.mask_variables), static

    @classmethod
    def tree_unflatten(cls, static: tuple, weights: tuple) -> "Model":
        card, path, attachments = static
        return cls(card, weights[0], path, dict(attachments), weights[1])


def _digest(*trees: object) -> str:
    digest = hashlib.sha256()
    for leaf in jax.tree.leaves(trees):
        digest.update(np.asarray(leaf).tobytes())
    return digest.hexdigest()
