"""Settle which model runs, and guess aloud what a general one has not been told."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from jaxcell.detection import Model, bundled_model, load_model
from jaxcell.detection.frame import Frame
from jaxcell.detection.guesses import estimate_diameter, looks_dark
from jaxcell.errors import InputError
from jaxcell.io import Volume
from jaxcell.progress import log


def common_rank(volumes: Sequence[Volume]) -> int:
    for volume in volumes:
        if len(volume.known_voxel_size) != volumes[0].ndim:
            raise InputError(
                f"{volumes[0].name} is {volumes[0].ndim}D and {volume.name} is {volume.ndim}D. "
                "Keep one kind in a folder."
            )
    return volumes[0].ndim


def is_bundled(model: str | Path | Model | None) -> bool:
    """A folder of that name is meant if there is one."""
    is_named = isinstance(model, str) and model.lower() == "bundled" and not Path(model).exists()
    return model is None or is_named


def named_model(model: str | Path | Model | None) -> Model | None:
    """None for "none", and for the bundled one, which depends on the image."""
    if model is None or isinstance(model, Model):
        return model
    is_none = isinstance(model, str) and model.lower() == "none"
    return None if is_none or is_bundled(model) else load_model(model)


def open_model(model: str | Path | Model | None, ndim: int) -> Model | None:
    """The bundled model by default, and None for "none"."""
    return bundled_model(ndim) if is_bundled(model) else named_model(model)


def choose_diameter(
    volumes: Sequence[Volume], model: Model | None, diameter: float | None, dark: bool | None
) -> float | None:
    """One for all the volumes. None leaves it to a trained model."""
    if diameter is None and model and model.card.is_general:
        return guess_diameter(volumes, model, dark)
    return diameter


def choose_polarity(frames: Iterable[Frame], model: Model | None, dark: bool | None) -> bool:
    """Whether cells are dark. The frames are read only for a guess."""
    if dark is not None or model is None:
        return bool(dark)
    if not model.card.is_general:
        return model.card.dark
    dark = looks_dark(frames, model)
    guess = "dark on light; --bright" if dark else "bright on dark; --dark"
    log.warning("The cells look %s overrides this.", guess)
    return dark


def guess_diameter(volumes: Sequence[Volume], model: Model, dark: bool | None) -> float:
    diameter = estimate_diameter(volumes, model, dark)
    log.warning("The cells' diameter looks like %g µm; --diameter overrides this.", diameter)
    return diameter
