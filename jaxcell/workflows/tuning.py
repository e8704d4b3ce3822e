"""`jaxcell tune`."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from jaxcell.config import TrainingConfig
from jaxcell.detection import Model, bundled_model
from jaxcell.detection.model import CARD, check_model_output, suited, write_card
from jaxcell.errors import InputError
from jaxcell.geometry import Box, positive
from jaxcell.io.folders import labelled_images_in
from jaxcell.io.outputs import check_writable
from jaxcell.progress import log
from jaxcell.tuning import tune_detector
from jaxcell.workflows.channel_choice import ChannelChoice
from jaxcell.workflows.datasets import Labelled, open_labelled
from jaxcell.workflows.models import guess_diameter, is_bundled, named_model
from jaxcell.workflows.starting_point import camera_offset, cells_are_dark

# With fewer, chance alone moves F1 by 0.1 and the count by 15%.
FEW_CELLS = 50


def tune(
    model: str | Path | Model,
    data: str | Path,
    output: str | Path | None = None,
    *,
    voxel_size: Any = None,
    diameter: float | None = None,
    dark: bool | None = None,
    max_distance: float | None = None,
    trials: int = TrainingConfig.tuning_steps,
    seed: int = 0,
    axes: str | None = None,
    channel: Any = None,
    background_channel: int | None = None,
    marker_origin: int | None = None,
    checked: bool = False,
) -> Model:
    """Tune a model's detector again on a folder of labelled images.

    Of the images that the model was trained on, only the parts held out for validation count.
    The result is saved to `output`; without one, a model given as a folder gets a new card.

    "bundled" or another general model becomes one for these cells. It needs their `diameter` and
    whether they are `dark`, or finds them out.
    """
    TrainingConfig(seed=seed)  # checks it
    positive(trials, "--trials")
    if max_distance is not None:
        positive(max_distance, "--max-distance")
    named = named_model(model)
    if named is None and not is_bundled(model):
        raise InputError("Without a model there is nothing to save. Tune `bundled` instead.")
    is_general = named is None or named.card.is_general
    if not is_general and (diameter is not None or dark is not None):
        raise InputError("A trained model has its diameter and polarity. Leave those options out.")
    is_folder = not (is_general or isinstance(model, Model))
    in_place = named.path if named and is_folder and output is None else None
    if output is not None:
        check_model_output(Path(output))
    elif in_place:
        check_writable(in_place / CARD)

    choice = ChannelChoice.of(channel, background_channel, named)
    pairs = labelled_images_in(Path(data))
    dataset = open_labelled(pairs, voxel_size, axes, choice, marker_origin, checked=checked)
    model = named or bundled_model(dataset[0].volume.ndim)
    if is_general:
        model = _for_these_cells(model, dataset, diameter, dark)
    card, validation = model.card, []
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


def _for_these_cells(
    general: Model, dataset: Sequence[Labelled], diameter: float | None, dark: bool | None
) -> Model:
    volumes = [item.volume for item in dataset]
    diameter = diameter or guess_diameter(volumes, general, dark)
    dark = cells_are_dark(dataset, diameter) if dark is None else dark
    general = suited(general, volumes[0].known_voxel_size, diameter, dark)
    card = replace(
        general.card.on(general.card.grid.for_diameter(diameter)),
        dark=dark,
        normalisation=replace(general.card.normalisation, offset=camera_offset(volumes, diameter)),
        channels=volumes[0].channels,
        training=general.card.training | {"tuned": [item.name for item in dataset]},
    )
    return Model(card, general.variables)


def log_validation(model: Model) -> None:
    scores = model.card.validation
    cells, found = scores["tp"] + scores["fn"], scores["tp"] + scores["fp"]
    log.info(
        "Validation F1 %.3f on %d cells, within %g µm; %d are counted there (%+.0f%%)",
        *(scores["f1"], cells, scores["max_distance"], found, 100 * (found / max(cells, 1) - 1)),
    )
    if cells < FEW_CELLS:
        log.warning(
            "%d cells are too few to judge a model by: those figures may be far off. "
            "Validation means something from about %d.",
            *(cells, FEW_CELLS),
        )
