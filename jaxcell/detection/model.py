"""A trained model, and the folder that stores it."""

import hashlib
from collections.abc import Mapping
from dataclasses import asdict, astuple, dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import Any

import jax
import numpy as np

from jaxcell.channels import Channels
from jaxcell.config import OWN, DetectorConfig, NetworkConfig, Normalisation, from_mapping
from jaxcell.errors import InputError
from jaxcell.geometry import Grid, Lengths, Shape
from jaxcell.io.outputs import atomic, check_writable, read_versioned, write_json
from jaxcell.io.weights import load_weights, save_weights
from jaxcell.nets import Network, build_network, init_variables
from jaxcell.nets.own import imported_module

CARD, WEIGHTS, MASK_WEIGHTS = "card.json", "weights", "mask_weights"
LOSS_TABLE, LOSS_PICTURE, EXPERTS_PICTURE = ATTACHMENTS = "loss.csv", "loss.png", "experts.png"
FORMAT, VERSION = "jaxcell-model", 3
# Where no tuning has set them. The published erosion is 5 pixels, for neurons of about 60.
EROSION_IN_DIAMETERS, COMPONENTS_THRESHOLD = 1 / 12, 0.4
BUNDLED = Path(__file__).parents[1] / "bundled"
# Cells fewer planes thick than this have a bundled model of their own.
THIN_PLANES = 1.9


@dataclass(frozen=True)
class Card:
    """All that there is to a model but its weights; docs/formats.md describes each field.

    `own` is a user's module. The card's file only names it, in `architecture`.
    """

    architecture: NetworkConfig
    voxel_size: Lengths
    diameter: float
    binning: Shape
    tolerance: Lengths
    dark: bool
    normalisation: Normalisation
    detector: DetectorConfig
    validation: dict[str, Any]
    training: dict[str, Any]
    mask: NetworkConfig | None = None
    components: DetectorConfig | None = None
    channels: Channels = Channels()
    own: Any = None

    @property
    def grid(self) -> Grid:
        return Grid(self.voxel_size, self.diameter, self.binning)

    @property
    def is_general(self) -> bool:
        """Whether it was pretrained, and so has no diameter or polarity of its own."""
        return "simulated" in self.training and "tuned" not in self.training

    def on(self, grid: Grid) -> "Card":
        """The card of the same weights, for cells of another size on the grid that suits them."""
        zoom = grid.diameter / self.diameter
        components = self.components and self.components.scaled(zoom)
        return replace(
            self, **asdict(grid), detector=self.detector.scaled(zoom), components=components
        )

    @property
    def finder(self) -> DetectorConfig:
        """The settings that turn the map into centres."""
        return self.components or self.detector

    @property
    def mask_network(self) -> Network | None:
        return build_network(self.mask, len(self.voxel_size)) if self.mask else None

    @property
    def network(self) -> Network:
        return build_network(self.architecture, len(self.voxel_size), self.own)


@dataclass(frozen=True, eq=False, repr=False)
class Model:
    """A network's variables and its card. `path` is the folder that it came from, if any.

    `attachments` are the records of its training, by file name.
    """

    card: Card
    variables: Any
    path: Path | None = None
    attachments: Mapping[str, bytes] = field(default_factory=dict)
    mask_variables: Any = None

    def __repr__(self) -> str:
        card = self.card
        return f"Model({card.architecture.arch}, voxel_size={card.voxel_size}, {card.diameter} µm)"

    @property
    def digest(self) -> str:
        """Equal for models that find the same cells."""
        card = self.card
        facts = *card.grid.spacing, card.diameter, *card.tolerance, *astuple(card.detector)
        if card.components:
            facts = *facts, *astuple(card.components)
        if card.normalisation.offset is not None:
            facts = *facts, card.normalisation.offset
        masking = self.mask_variables if card.components else None
        return _digest(np.array([*facts, card.dark], "<f8"), self.variables, masking)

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
        return replace(self, card=replace(self.card, components=components))

    def save(self, path: str | Path) -> None:
        """Write the model to a folder that is new, empty or holds an earlier model."""
        check_model_output(Path(path))
        with atomic(Path(path)) as folder:
            folder.mkdir()
            save_weights(folder / WEIGHTS, self.variables)
            if self.card.mask:
                save_weights(folder / MASK_WEIGHTS, self.mask_variables)
            write_card(self.card, folder)
            for name, content in self.attachments.items():
                (folder / name).write_bytes(content)


def _digest(*trees: Any) -> str:
    digest = hashlib.sha256()
    for leaf in jax.tree.leaves(trees):
        digest.update(np.asarray(leaf).tobytes())
    return digest.hexdigest()


def write_card(card: Card, folder: Path) -> None:
    fields = {k: v for k, v in asdict(replace(card, own=None)).items() if k != "own"}
    write_json(folder / CARD, {"format": FORMAT, "version": VERSION, **fields})


def is_model(path: Path) -> bool:
    return read_versioned(path / CARD, FORMAT, VERSION) is not None


def check_model_output(path: Path) -> None:
    check_writable(path)
    if path.exists():
        ours = {CARD, WEIGHTS, MASK_WEIGHTS, *ATTACHMENTS, ".DS_Store"} if is_model(path) else set()
        if not path.is_dir() or {child.name for child in path.iterdir()} - ours:
            raise InputError(
                f"{path} holds other things than a model. Choose a new folder with -o."
            )


def load_model(path: str | Path, module: Any = None) -> Model:
    """Open a folder that `train` wrote.

    A model of your own Flax module needs that `module`, unless its class is imported already.
    """
    path = Path(path)
    content = read_versioned(path / CARD, FORMAT, VERSION)
    if content is None:
        cause = f"has no readable {CARD}" if path.exists() else "does not exist"
        raise InputError(f"The model {path} {cause}. Name a folder that `jaxcell train` wrote.")
    if isinstance(content.get("normalisation"), dict):  # versions 1 and 2 name no method
        content["normalisation"].setdefault("method", "global")
    card = from_mapping(Card, content, path / CARD)
    if card.architecture.arch == OWN:
        named = card.architecture.module, card.architecture.fields
        card = replace(card, own=imported_module(*named) if module is None else module)
    attached = {name: (path / name).read_bytes() for name in ATTACHMENTS if (path / name).is_file()}
    mask = card.mask and _load_variables(path / MASK_WEIGHTS, card.mask_network, card.mask.inputs)
    variables = _load_variables(path / WEIGHTS, card.network, card.architecture.inputs)
    return Model(card, variables, path, attached, mask)


def _load_variables(path: Path, network: Any, inputs: int) -> Any:
    shapes = jax.eval_shape(lambda: init_variables(network, 0, inputs))
    return load_weights(path, jax.tree.map(lambda leaf: np.zeros(leaf.shape, leaf.dtype), shapes))


@cache
def _bundled(name: str) -> Model:
    return load_model(BUNDLED / name)


def bundled_model(ndim: int) -> Model:
    """The general model for 2D or 3D images."""
    return _bundled(f"{ndim}d")


def suited(
    model: Model, voxel_size: Lengths, diameter: float | None, dark: bool = False, shape: Shape = ()
) -> Model:
    """The model itself; but of the bundled ones, that for stained sections or for thin cells.

    In an image whose `shape` is a single plane, all cells are thin.
    """
    is_thin = diameter is not None and (diameter < THIN_PLANES * max(voxel_size) or 1 in shape)
    own, other, applies = (
        ("2d", "2d-dark", dark) if len(voxel_size) == 2 else ("3d", "3d-thin", is_thin)
    )
    if not applies or model.path != BUNDLED / own:
        return model
    return _bundled(other).with_centres("components" if model.card.components else "dog")
