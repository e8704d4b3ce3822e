"""How the bundled models are made."""

from dataclasses import replace
from pathlib import Path

import jax
import numpy as np

from jaxcell._core import Box, Channels, Grid, InputError, PathLike, Progress, times
from jaxcell.io import Reading
from jaxcell.io.folders import labelled_images_in
from jaxcell.models import Card, Model
from jaxcell.training.config import PretrainingConfig, RealSet
from jaxcell.training.dataset import open_labelled
from jaxcell.training.design import patch_shape
from jaxcell.training.fit import FitOptions, fit_model
from jaxcell.training.labelled import LabelledImage
from jaxcell.training.simulated import simulated_images
from jaxcell.training.tuning import new_card, tune_detector

# The bundled models work in diameters, so any length serves.
DIAMETER = 10.0


def pretrained(config: PretrainingConfig, data: PathLike | None, teacher: Model | None) -> Model:
    if config.real and data is None:
        raise InputError(
            f"The recipe mixes in {config.real[0].folder}. Give its place with `data`."
        )
    grid = Grid(tuple(DIAMETER / steps for steps in config.cell), DIAMETER, (1,) * len(config.cell))
    card = replace(
        new_card(config.architecture, grid, bool(config.dark)),
        tolerance=config.tolerance,
        channels=Channels(colour=True),
    )
    _check_teacher(teacher, config, card)
    real = [image for each in config.real for image in _real_images(each, Path(data or ""), card)]

    images, progress = [], Progress("Simulating")
    for image in simulated_images(card, config.shape, config.images, config.seed, config.dark):
        images.append(image)
        progress.update(len(images) / config.images, image.name)
    validation = images[: int(np.ceil(config.training.validation_share * config.images))]
    held_out = {image.name: Box.whole(config.shape) for image in validation}
    recipe = config.training.with_options(seed=config.seed, steps=config.steps)
    options = FitOptions(teacher=jax.device_put(teacher))
    model = fit_model(card, images + real, held_out, recipe, options).model
    sources = {
        "simulated": config.images,
        "real": {each.folder: each.credit for each in config.real},
        "teacher": teacher and teacher.weights_digest,
    }
    history = model.card.training | {"images": {}, "held_out": {}} | sources
    model = replace(model, card=replace(model.card, training=history))

    boxes = [(image, held_out[image.name]) for image in validation]
    return tune_detector(model, boxes, trials=1, seed=config.seed, threshold=config.threshold)


def _check_teacher(teacher: Model | None, config: PretrainingConfig, card: Card) -> None:
    if config.distilled != (teacher is not None):
        raise InputError("Give a `teacher` if the recipe says distilled = true, and only then.")
    if teacher:
        patch = patch_shape(config.training, card.grid, card.network.multiple)
        is_alike = teacher.card.grid == card.grid and teacher.card.architecture.inputs == 1
        if not is_alike or np.mod(patch, teacher.card.network.multiple).any():
            raise InputError(
                "The `teacher` must be pretrained with the recipe's cell, and the recipe's patch "
                f"be a multiple of {times(teacher.card.network.multiple)}."
            )


def _real_images(real: RealSet, data: Path, card: Card) -> list[LabelledImage]:
    """Half of the set's share goes to its images alike, and half by their cells."""
    pairs = labelled_images_in(data / real.folder)
    dataset = open_labelled(pairs, Reading.of(real.voxel_size, channel=real.channel))
    own, cells = card.on(card.grid.for_diameter(real.diameter)), sum(len(i.points) for i in dataset)
    return [
        replace(image, weight=real.share * (1 / len(dataset) + len(image.points) / cells) / 2)
        for item in dataset
        for image in item.for_model(own)
    ]
