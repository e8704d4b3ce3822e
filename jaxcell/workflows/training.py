"""`jaxcell train`."""

import math
import time
import tomllib
from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np

from jaxcell.config import Normalisation, TrainingConfig, from_mapping
from jaxcell.detection import Card, Model
from jaxcell.detection.labelled import LabelledImage
from jaxcell.detection.model import check_model_output
from jaxcell.errors import InputError
from jaxcell.geometry import Box, positive
from jaxcell.io import Volume
from jaxcell.nets import build_network, design_network
from jaxcell.progress import duration, log
from jaxcell.training.fit import Budget, fit
from jaxcell.training.patches import Example, PatchSampler, patch_shape
from jaxcell.training.split import hold_out
from jaxcell.tuning import detector_at, tune_detector
from jaxcell.workflows.datasets import Labelled, open_labelled
from jaxcell.workflows.tuning import check_seed, log_validation

DEFAULT_MINUTES = 2.0
MIN_POINTS = 4
# Training holds its images in memory, at 4 bytes a voxel.
MAX_TRAINING_VOXELS = 4_000_000_000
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
    config: str | Path | TrainingConfig | None = None,
    dark: bool | None = None,
    axes: str | None = None,
    channel: int | None = None,
    marker_origin: int | None = None,
) -> Model:
    """Train on a folder of images with points files, tune the detector, and save to `output`.

    The budget is `minutes` (2 by default) for the whole call, or else `steps`. Whether cells
    are dark is read from the points, unless `dark` says.
    """
    start = time.monotonic()
    recipe = _recipe(config, arch)
    budget, deadline = _budget(start, minutes, steps)
    check_seed(seed)
    if output is not None:
        check_model_output(Path(output))
    dataset = open_labelled(Path(data), voxel_size, axes, channel, marker_origin)
    sizes = np.quantile([item.volume.known_voxel_size for item in dataset], 0.5, 0, method="lower")
    if diameter is None:
        raise InputError("Training needs the cells' typical size: give --diameter in µm.")
    grid, architecture = design_network(recipe.arch, tuple(sizes.tolist()), diameter)
    count = _check_amount(dataset, data)

    if dark is None:
        dark = _cells_are_dark(dataset, diameter)
    images = [LabelledImage.of(*item, grid, dark) for item in dataset]
    held_out = hold_out(images, recipe.validation_share, seed)
    examples = [
        Example.of(image, grid, dark, recipe, held_out.get(image.name))
        for image in images
        if held_out.get(image.name) != Box.whole(image.volume.shape)
    ]
    if not any(len(example.points) for example in examples):
        raise InputError(f"{data} has too few points to set some aside for validation. Mark more.")
    log.info(
        "Training on %d %s cells in %d images", count, "dark" if dark else "bright", len(images)
    )
    network = build_network(architecture, grid.ndim)
    sampler = PatchSampler(examples, grid, patch_shape(grid, network.multiple), recipe, seed)
    variables, steps = fit(network, sampler, recipe, seed, budget)

    history = {
        "seed": seed,
        "steps": steps,
        "config": asdict(recipe),
        "images": {image.name: image.fingerprint for image in images},
        "held_out": {name: (box.start, box.stop) for name, box in held_out.items()},
    }
    card = Card(
        architecture,
        **asdict(grid),
        dark=dark,
        normalisation=Normalisation(),
        detector=detector_at(grid.diameter),
        validation={},
        training=history,
    )
    validation = [(image, held_out[image.name]) for image in images if image.name in held_out]
    model = tune_detector(
        Model(card, variables), validation, recipe.tuning_steps, seed, None, deadline
    )
    if output is not None:
        model.save(output)
        model = replace(model, path=Path(output))
    log.info("Took %d steps and %s", steps, duration(time.monotonic() - start))
    log_validation(model)
    return model


def read_recipe(path: Path) -> TrainingConfig:
    try:
        values = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError, RecursionError) as error:
        raise InputError(f"{path} cannot be read as TOML: {error}") from error
    return from_mapping(TrainingConfig, values, path)


def _recipe(config: str | Path | TrainingConfig | None, arch: str | None) -> TrainingConfig:
    recipe = read_recipe(Path(config)) if isinstance(config, str | Path) else config
    recipe = recipe or TrainingConfig()
    return replace(recipe, arch=(arch or recipe.arch).lower())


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
    voxels = sum(math.prod(item.volume.shape) for item in dataset)
    if voxels > MAX_TRAINING_VOXELS:
        raise InputError(
            f"The images in {data} have {voxels:.1e} voxels, and the limit for training is "
            f"{MAX_TRAINING_VOXELS:.0e}. Crop them to the parts that are labelled."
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
