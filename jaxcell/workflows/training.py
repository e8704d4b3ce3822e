"""`jaxcell train`."""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import jax
import numpy as np

from jaxcell.config import TrainingConfig
from jaxcell.detection import Model, bundled_model
from jaxcell.detection.frame import place
from jaxcell.detection.model import check_model_output
from jaxcell.errors import InputError
from jaxcell.geometry import Box, positive
from jaxcell.io import Volume
from jaxcell.io.configs import read_config
from jaxcell.nets import design_network
from jaxcell.progress import duration, log
from jaxcell.training.fit import Budget, fit_model
from jaxcell.training.split import hold_out
from jaxcell.tuning import new_card, tune_detector
from jaxcell.workflows.datasets import Labelled, open_labelled
from jaxcell.workflows.models import guess_diameter
from jaxcell.workflows.tuning import check_seed, log_validation

DEFAULT_MINUTES = 2.0
MIN_POINTS = 4
# Training holds its images in memory, at 4 bytes a voxel.
MAX_TRAINING_VOXELS = 4_000_000_000
# Cells so small that the bundled model would multiply the voxels by more train from scratch.
MAX_ENLARGEMENT = 4.0
# Starting Python and importing JAX, and saving the model.
OVERHEAD_SECONDS = 3.0


def train(
    data: str | Path,
    output: str | Path | None = None,
    *,
    voxel_size: Any = None,
    diameter: float | None = None,
    minutes: float | None = None,
    steps: int | None = None,
    seed: int = 0,
    arch: str | None = None,
    fine_tune: bool | None = None,
    config: str | Path | TrainingConfig | None = None,
    dark: bool | None = None,
    axes: str | None = None,
    channel: int | None = None,
    marker_origin: int | None = None,
) -> Model:
    """Train on a folder of images with points files, tune the detector, and save to `output`.

    The budget is `minutes` (2 by default) for the whole call, or else `steps`. Whether cells
    are dark is read from the points, unless `dark` says. Training starts from the bundled model
    where that suits, unless `fine_tune` is false, and then never ends worse than it started.
    """
    start = time.monotonic()
    recipe = _recipe(config, arch, fine_tune)
    budget, deadline = _budget(start, minutes, steps)
    check_seed(seed)
    if output is not None:
        check_model_output(Path(output))
    dataset = open_labelled(Path(data), voxel_size, axes, channel, marker_origin)
    count = _check_amount(dataset, data)
    volumes = [item.volume for item in dataset]
    if diameter is None:
        diameter = guess_diameter(volumes, bundled_model(volumes[0].ndim), dark)
    typical = sorted(volumes, key=lambda v: math.prod(v.known_voxel_size))[(len(volumes) - 1) // 2]
    grid, architecture = design_network(recipe.arch, typical.known_voxel_size, diameter)
    if dark is None:
        dark = _cells_are_dark(dataset, diameter)
    card, origin = new_card(architecture, grid, dark), None
    if recipe.fine_tune and recipe.arch == "compact":
        bundled = bundled_model(grid.ndim)
        frame = place(typical, bundled.card, diameter)
        if frame.factors.prod() >= 1 / MAX_ENLARGEMENT:
            card, origin = new_card(bundled.card.architecture, frame.grid, dark), bundled.variables

    images = [image for item in dataset for image in item.for_model(card)]
    held_out = hold_out(images, recipe.validation_share, seed)
    task = "Training" if origin is None else "Fine-tuning the bundled model"
    log.info("%s on %d %s cells", task, count, "dark" if dark else "bright")
    model = fit_model(card, images, held_out, recipe, seed, budget, origin)

    validation = [(image, held_out[image.name]) for image in images if image.name in held_out]
    tuned = partial(tune_detector, validation=validation, seed=seed, deadline=deadline)
    if origin is None:
        model = tuned(model, trials=recipe.tuning_steps)
    else:
        threshold = bundled.card.detector.threshold
        before = tuned(Model(model.card, origin), trials=1, threshold=threshold)
        model = _no_worse_than(before, model, partial(tuned, trials=recipe.tuning_steps))
    steps = model.card.training["steps"]
    if output is not None:
        model.save(output)
        model = replace(model, path=Path(output))
    log.info("Took %d steps and %s", steps, duration(time.monotonic() - start))
    log_validation(model)
    return model


def _no_worse_than(before: Model, after: Model, tuned: Callable[[Model], Model]) -> Model:
    """The trained weights, or the farthest on the way to them that validate as well as before."""
    for share in (1, 0.75, 0.5, 0.25, 0):
        pairs = before.variables, after.variables
        mixed = jax.tree.map(lambda a, b, share=share: (1 - share) * a + share * b, *pairs)
        model = tuned(Model(after.card, mixed))
        if model.card.validation["f1"] >= before.card.validation["f1"]:
            break
    else:
        model = before
    if share < 1:
        log.warning(
            "Training validated worse than the bundled model, so %d%% of it was undone.",
            100 * (1 - share),
        )
    history = after.card.training | {"start_f1": before.card.validation["f1"], "kept": share}
    return replace(model, card=replace(model.card, training=history))


def _recipe(
    config: str | Path | TrainingConfig | None, arch: str | None, fine_tune: bool | None
) -> TrainingConfig:
    recipe = read_config(TrainingConfig, Path(config)) if isinstance(config, str | Path) else config
    recipe = recipe or TrainingConfig()
    fine_tune = recipe.fine_tune if fine_tune is None else fine_tune
    return replace(recipe, arch=(arch or recipe.arch).lower(), fine_tune=fine_tune)


def _budget(start: float, minutes: float | None, steps: int | None) -> tuple[Budget, float]:
    """What the network may take, and when tuning has to end."""
    if steps is not None:
        if minutes is not None:
            raise InputError("Give --minutes or --steps, not both.")
        return Budget(steps=math.ceil(positive(steps, "--steps"))), math.inf
    seconds = 60 * positive(DEFAULT_MINUTES if minutes is None else minutes, "--minutes")
    end = start + seconds - OVERHEAD_SECONDS
    return Budget(deadline=end - min(5 + 0.04 * seconds, 120)), end


def _check_amount(dataset: Sequence[Labelled], data: object) -> int:
    count = sum(len(item.points) for item in dataset)
    if count < MIN_POINTS:
        raise InputError(f"{data} has {count} points, and training needs {MIN_POINTS}. Mark more.")
    voxels = sum(item.voxels for item in dataset)
    if voxels > MAX_TRAINING_VOXELS:
        raise InputError(
            f"The images in {data} have {voxels:.1e} voxels, and the limit for training is "
            f"{MAX_TRAINING_VOXELS:.0e}. Name the labelled parts in a _regions file."
        )
    return count


def _cells_are_dark(dataset: Sequence[Labelled], diameter: float) -> bool:
    """Whether some hundred of the points are, on the whole, darker than their surroundings."""
    marked = [(item.volume, point) for item in dataset for point in item.points]

    def mean(volume: Volume, point: np.ndarray, reach: float) -> float:
        voxel = np.minimum(np.rint(point), np.subtract(volume.shape, 1))
        box = Box.of(voxel, voxel + 1).grown(np.rint(reach / np.array(volume.known_voxel_size)))
        return float(volume.read(box.clipped(volume.shape)).mean())

    some = marked[:: -(-len(marked) // 100)]
    return sum(mean(*mark, 0.4 * diameter) - mean(*mark, 1.5 * diameter) for mark in some) < 0
