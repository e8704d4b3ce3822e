"""The folder that stores a model."""

import hashlib
import json
from dataclasses import asdict, replace
from pathlib import Path

import jax

from jaxcell._core import InputError, Json, PathLike
from jaxcell._core.settings import from_mapping
from jaxcell.io import Output, read_versioned, write_json
from jaxcell.io.places import check_utf8
from jaxcell.models.card import Card
from jaxcell.models.model import Model
from jaxcell.models.weights import load_weights, save_weights
from jaxcell.nets import Module, Network, Variables, init_variables
from jaxcell.nets.config import CUSTOM
from jaxcell.nets.custom import imported_module

CARD, WEIGHTS, MASK_WEIGHTS = "card.json", "weights", "mask_weights"
LOSS_TABLE, LOSS_PICTURE, EXPERTS_PICTURE = ATTACHMENTS = "loss.csv", "loss.png", "experts.png"
FORMAT, VERSION = "jaxcell-model", 3


def model_output(path: PathLike) -> Output:
    """A folder that is new or empty, or holds an earlier model and nothing else."""

    def is_unedited(folder: Path) -> bool:
        card = read_versioned(folder / CARD, FORMAT, VERSION)
        ours = {CARD, WEIGHTS, MASK_WEIGHTS, *ATTACHMENTS, ".DS_Store"}
        if card is None or {child.name for child in folder.iterdir()} - ours:
            return False
        return card.pop("sha256", None) in (None, _seal(card))

    check_utf8(Path(path))
    return Output(Path(path), "model", is_unedited=is_unedited)


def save_model(model: Model, path: PathLike) -> Model:
    """Gives the model with its new `path`."""
    with model_output(path).writing() as folder:
        folder.mkdir()
        save_weights(folder / WEIGHTS, model.variables)
        if model.card.mask:
            save_weights(folder / MASK_WEIGHTS, model.mask_variables)
        write_card(model.card, folder)
        for name, content in model.attachments.items():
            (folder / name).write_bytes(content)
    return replace(model, path=Path(path))


def write_card(card: Card, folder: Path) -> None:
    content = {k: v for k, v in asdict(replace(card, own=None)).items() if k != "own"}
    about = {"format": FORMAT, "version": VERSION}
    write_json(folder / CARD, about | content | {"sha256": _seal(content)})


def _seal(card: Json) -> str:
    """Shows whether a card has been edited."""
    return hashlib.sha256(json.dumps(card).encode()).hexdigest()


def load_model(path: PathLike, module: Module | None = None) -> Model:
    """Open a folder that `train` wrote.

    Args:
        path: The folder.
        module: Your own Flax module, if the model is of one whose class is not imported yet.
    """
    path = Path(path)
    content = read_versioned(path / CARD, FORMAT, VERSION)
    if content is None:
        cause = f"has no readable {CARD}" if path.exists() else "does not exist"
        raise InputError(f"The model {path} {cause}. Name a folder that `jaxcell train` wrote.")
    content.pop("sha256", None)
    if isinstance(content.get("normalisation"), dict):  # versions 1 and 2 name no method
        content["normalisation"].setdefault("method", "global")
    card = from_mapping(Card, content, path / CARD)
    if card.architecture.arch == CUSTOM:
        named = card.architecture.module, card.architecture.fields
        card = replace(card, own=imported_module(*named) if module is None else module)
    attached = {name: (path / name).read_bytes() for name in ATTACHMENTS if (path / name).is_file()}
    mask = None
    if card.mask and card.mask_network:
        mask = _load_variables(path / MASK_WEIGHTS, card.mask_network, card.mask.inputs)
    variables = _load_variables(path / WEIGHTS, card.network, card.architecture.inputs)
    return Model(card, variables, path, attached, mask)


def _load_variables(path: Path, network: Network, inputs: int) -> Variables:
    shapes = jax.eval_shape(lambda: init_variables(network, 0, inputs))
    return load_weights(path, shapes)
