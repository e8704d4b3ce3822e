"""`jaxcell pretrain`: how the bundled models are made."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from jaxcell.config import PretrainingConfig
from jaxcell.detection import Model
from jaxcell.detection.model import check_model_output
from jaxcell.geometry import Box, Grid
from jaxcell.io.configs import read_config
from jaxcell.progress import Progress
from jaxcell.training.fit import Means, fit_model
from jaxcell.training.simulated import simulated_image
from jaxcell.tuning import new_card, tune_detector
from jaxcell.workflows.tuning import log_validation

# The bundled models work in diameters, so any length serves.
DIAMETER = 10.0


def pretrain(config: str | Path | PretrainingConfig, output: str | Path) -> Model:
    """Train a model for any voxel size and diameter on simulated images alone."""
    if not isinstance(config, PretrainingConfig):
        config = read_config(PretrainingConfig, Path(config))
    check_model_output(Path(output))
    grid = Grid(tuple(DIAMETER / steps for steps in config.cell), DIAMETER, (1,) * len(config.cell))
    card = replace(new_card(config.architecture, grid, False), tolerance=config.tolerance)

    images, progress = [], Progress("Simulating")
    for index in range(config.images):
        images.append(simulated_image(card, config.shape, [config.seed, index]))
        progress.update(index / config.images, f"image {index}")
    validation = images[: int(np.ceil(config.training.validation_share * config.images))]
    held_out = {image.name: Box.whole(config.shape) for image in validation}
    recipe = config.training.with_options(seed=config.seed, steps=config.steps)
    model = fit_model(card, images, held_out, recipe, Means()).model
    history = model.card.training | {"images": {}, "held_out": {}, "simulated": config.images}
    model = replace(model, card=replace(model.card, training=history))

    boxes = [(image, held_out[image.name]) for image in validation]
    model = tune_detector(model, boxes, trials=1, seed=config.seed, threshold=config.threshold)
    model.save(output)
    log_validation(model)
    return replace(model, path=Path(output))
