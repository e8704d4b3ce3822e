"""Settle which model runs, and guess aloud what a general one has not been told."""

from collections.abc import Sequence
from pathlib import Path

from jaxcell.detection import Model, bundled_model, load_model
from jaxcell.detection.finder import place
from jaxcell.detection.guesses import estimate_diameter, looks_dark
from jaxcell.errors import InputError
from jaxcell.io import Volume
from jaxcell.progress import log


def choose_model(
    model: str | Path | Model | None,
    volumes: Sequence[Volume],
    diameter: float | None,
    dark: bool | None,
) -> tuple[Model | None, float | None, bool | None]:
    """The model (None for "none"), diameter and polarity: one choice for all the volumes."""
    for volume in volumes:
        if len(volume.known_voxel_size) != volumes[0].ndim:
            raise InputError(
                f"{volumes[0].name} is {volumes[0].ndim}D and {volume.name} is {volume.ndim}D. "
                "Keep one kind in a folder."
            )
    if model is None:
        network: Model | None = bundled_model(volumes[0].ndim)
    elif isinstance(model, Model):
        network = model
    else:
        network = None if isinstance(model, str) and model.lower() == "none" else load_model(model)

    is_general = network is not None and network.card.is_general
    if network and is_general and diameter is None:
        diameter = guess_diameter(volumes, network, dark)
    for volume in volumes:
        place(volume, network, diameter)
    if is_general and diameter and dark is None:
        dark = looks_dark(volumes, diameter)
        guess = "dark on light; --bright" if dark else "bright on dark; --dark"
        log.warning("The cells look %s overrides this.", guess)
    return network, diameter, dark


def guess_diameter(volumes: Sequence[Volume], model: Model, dark: bool | None) -> float:
    diameter = estimate_diameter(volumes, model, dark)
    log.warning("The cells' diameter looks like %g µm; --diameter overrides this.", diameter)
    return diameter
