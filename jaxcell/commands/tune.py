"""`jaxcell tune`."""

from jaxcell._core import Box, InputError, LengthsLike, PathLike, positive
from jaxcell._core.types import ChannelsLike
from jaxcell.io import Output, Reading
from jaxcell.models import CellSettings, Model, bundled_model, model_output, named_model, save_model
from jaxcell.models.choice import is_bundled
from jaxcell.models.storage import CARD, write_card
from jaxcell.training.config import TrainingConfig
from jaxcell.training.dataset import LabelledData, check_markers, open_labelled, pairs_in
from jaxcell.training.starting_point import for_these_cells
from jaxcell.training.tuning import log_validation, tune_detector


def tune(
    model: PathLike | Model,
    data: LabelledData,
    output: PathLike | None = None,
    *,
    voxel_size: LengthsLike | None = None,
    diameter: float | None = None,
    dark: bool | None = None,
    stretch: float | None = None,
    max_distance: float | None = None,
    trials: int = TrainingConfig.tuning_steps,
    seed: int = 0,
    axes: str | None = None,
    channel: ChannelsLike | None = None,
    background_channel: int | None = None,
    marker_origin: int | None = None,
    checked: bool = False,
) -> Model:
    """Tune a model's detector on labelled images, in seconds.

    Of the images that the model was trained on, only the parts held out for validation count.
    Other keywords are those of `train`.

    Args:
        model: A model or its folder. "bundled" becomes one for these cells.
        data: As for `train`.
        output: The folder for the result. Without one, a model given as a folder gets a new card.
        max_distance: Between a found and a true cell, in µm. By default a cell's radius, or a
            little over one plane if that is more.
        trials: Of the search.
    """
    TrainingConfig(seed=seed)  # checks it
    positive(trials, "`trials`")
    if max_distance is not None:
        positive(max_distance, "`max_distance`")
    named = named_model(model)
    if named is None and not is_bundled(model):
        raise InputError("Without a model there is nothing to save. Tune `bundled` instead.")
    is_general = named is None or named.card.is_general
    cells = CellSettings(diameter, dark, stretch=stretch)
    if not is_general and cells != CellSettings():
        raise InputError("A trained model has its diameter, polarity and stretch. Leave those out.")
    is_folder = not (is_general or isinstance(model, Model))
    in_place = named.path if named and is_folder and output is None else None
    if output is not None:
        model_output(output)
    elif in_place:
        Output(in_place / CARD, "card", is_unedited=lambda _: True)  # its edits are kept

    trained_on = named.card.channels if named else None
    how = Reading.of(voxel_size, axes, channel, background_channel, trained_on=trained_on)
    dataset = open_labelled(pairs_in(data), how, marker_origin, checked=checked)
    model = named or bundled_model(dataset[0].volume.ndim)
    if is_general:
        model = for_these_cells(model, dataset, cells)
    card, validation = model.card, []
    check_markers(dataset, card)
    for image in (image for item in dataset for image in item.for_model(card)):
        if card.training["images"].get(image.name) != image.fingerprint:
            validation.append((image, Box.whole(image.volume.shape)))
        elif image.name in card.training["held_out"]:
            validation.append((image, Box.of(*card.training["held_out"][image.name])))
    if not any(box.contains(image.points).any() for image, box in validation):
        raise InputError(
            "The model was trained on every point of the data. Tune it on other images."
        )

    model = tune_detector(model, validation, trials, seed, max_distance)
    if output is not None:
        model = save_model(model, output)
    elif in_place:
        write_card(model.card, in_place)
    log_validation(model)
    return model
