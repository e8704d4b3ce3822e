"""`jaxcell tune`."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from jaxcell.config import TrainingConfig
from jaxcell.detection import Model, load_model
from jaxcell.detection.model import CARD, check_model_output, write_card
from jaxcell.errors import InputError
from jaxcell.geometry import Box, positive
from jaxcell.io.folders import labelled_images_in
from jaxcell.io.outputs import check_writable
from jaxcell.progress import log
from jaxcell.tuning import tune_detector
from jaxcell.workflows.datasets import open_labelled


def tune(
    model: str | Path | Model,
    data: str | Path,
    output: str | Path | None = None,
    *,
    voxel_size: Any = None,
    max_distance: float | None = None,
    trials: int = TrainingConfig.tuning_steps,
    seed: int = 0,
    axes: str | None = None,
    channel: int | None = None,
    marker_origin: int | None = None,
) -> Model:
    """Tune a model's detector again on a folder of labelled images.

    Of the images that the model was trained on, only the parts held out for validation count.
    The result is saved to `output`; without one, a model given as a folder gets a new card.
    """
    TrainingConfig(seed=seed)  # checks it
    positive(trials, "--trials")
    if max_distance is not None:
        positive(max_distance, "--max-distance")
    in_place = None if isinstance(model, Model) or output is not None else Path(model)
    model = model if isinstance(model, Model) else load_model(model)
    if output is not None:
        check_model_output(Path(output))
    elif in_place:
        check_writable(in_place / CARD)

    card, validation = model.card, []
    if card.is_general:
        raise InputError("A general model has no cell size to tune at. Use `jaxcell train`.")
    dataset = open_labelled(
        labelled_images_in(Path(data)), voxel_size, axes, channel, marker_origin
    )
    for image in (image for item in dataset for image in item.for_model(card)):
        if card.training["images"].get(image.name) != image.fingerprint:
            validation.append((image, Box.whole(image.volume.shape)))
        elif image.name in card.training["held_out"]:
            validation.append((image, Box.of(*card.training["held_out"][image.name])))
    if not any(box.contains(image.points).any() for image, box in validation):
        raise InputError(
            f"The model was trained on every point in {data}. Tune it on other images."
        )

    model = tune_detector(model, validation, trials, seed, max_distance)
    if output is not None:
        model.save(output)
        model = replace(model, path=Path(output))
    elif in_place:
        write_card(model.card, in_place)
    log_validation(model)
    return model


def log_validation(model: Model) -> None:
    scores = model.card.validation
    cells = scores["tp"] + scores["fn"]
    log.info(
        "Validation F1 %.3f on %d cells, within %g µm", scores["f1"], cells, scores["max_distance"]
    )
