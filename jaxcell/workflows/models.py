"""Settle which model runs, and guess aloud what a general one has not been told."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from jaxcell.detection import Model, bundled_model, load_model
from jaxcell.detection.guesses import estimate_diameter, looks_dark
from jaxcell.detection.sample import Sample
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


def open_model(model: str | Path | Model | None, ndim: int) -> Model | None:
    """The bundled model by default, and None for "none"."""
    if model is None:
        return bundled_model(ndim)
    if isinstance(model, Model):
        return model
    return None if isinstance(model, str) and model.lower() == "none" else load_model(model)


def choose_diameter(
    volumes: Sequence[Volume], model: Model | None, diameter: float | None, dark: bool | None
) -> float | None:
    """One for all the volumes. None leaves it to a trained model."""
    if diameter is None and model and model.card.is_general:
        return guess_diameter(volumes, model, dark)
    return diameter


def choose_polarity(samples: Iterable[Sample], model: Model | None, dark: bool | None) -> bool:
    """Whether cells are dark. The samples are read only for a guess."""
    if dark is not None or model is None:
        return bool(dark)
    if not model.card.is_general:
        return model.card.dark
    dark = looks_dark(samples)
    guess = "dark on light; --bright" if dark else "bright on dark; --dark"
    log.warning("The cells look %s overrides this.", guess)
    return dark


def guess_diameter(volumes: Sequence[Volume], model: Model, dark: bool | None) -> float:
    diameter = estimate_diameter(volumes, model, dark)
    log.warning("The cells' diameter looks like %g µm; --diameter overrides this.", diameter)
    return diameter
