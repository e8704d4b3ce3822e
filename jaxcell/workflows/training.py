"""`jaxcell train`."""

import math
import shutil
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import jax
import numpy as np

from jaxcell.blockwise import Budget, RunRecord
from jaxcell.blockwise.record import record_folder
from jaxcell.config import Normalisation, TrainingConfig
from jaxcell.detection import Card, Model
from jaxcell.detection.labelled import LabelledImage
from jaxcell.detection.model import (
    EXPERTS_PICTURE,
    LOSS_PICTURE,
    LOSS_TABLE,
    check_model_output,
)
from jaxcell.errors import InputError
from jaxcell.figures import encoded
from jaxcell.figures.models import experts_picture, loss_picture
from jaxcell.io.folders import labelled_images_in, labels_beside
from jaxcell.io.tables import as_csv
from jaxcell.nets import design_network
from jaxcell.progress import duration, in_bytes, log
from jaxcell.training.checkpoints import Checkpoints
from jaxcell.training.examples import BYTES_PER_VOXEL
from jaxcell.training.fit import CURVE_COLUMNS, Fitted, Means, fit_model
from jaxcell.training.routing import patches_by_expert
from jaxcell.training.split import hold_out
from jaxcell.tuning import tune_detector
from jaxcell.workflows.channel_choice import ChannelChoice
from jaxcell.workflows.datasets import Labelled, checksum, open_labelled
from jaxcell.workflows.recipes import Recipe
from jaxcell.workflows.starting_point import bundled_for, starting_point
from jaxcell.workflows.tuning import log_validation

MIN_POINTS = 4
# Images that would take more of the memory budget than this are streamed from disk.
IMAGES_SHARE = 0.25
# Starting Python and importing JAX, and saving the model.
OVERHEAD_SECONDS = 3.0
# F1 on n cells differs by chance by this over the root of n, even between models that are alike.
CHANCE = 0.3


def train(
    data: str | Path,
    output: str | Path | None = None,
    *,
    voxel_size: Any = None,
    diameter: float | None = None,
    minutes: float | None = None,
    steps: int | None = None,
    seed: int | None = None,
    arch: Any = None,
    fine_tune: bool | None = None,
    masks: bool | None = None,
    config: str | Path | TrainingConfig | None = None,
    dark: bool | None = None,
    axes: str | None = None,
    channel: Any = None,
    background_channel: int | None = None,
    marker_origin: int | None = None,
    checked: bool = False,
    memory: str | int | None = None,
) -> Model:
    """Train on a folder of images with points files, tune the detector, and save to `output`.

    The budget is `minutes` (2 by default) for the whole call, or else `steps`. `arch` is a name
    or a Flax module. Options override the `config`. Whether cells are dark is read from the
    points, unless `dark` says. Training starts from the bundled model where that suits, unless
    `fine_tune` is false, and then never ends clearly worse than it started. In 2D, or with
    `masks`, a second network learns outlines from the `_labels` images. Crops whose points are
    still as `suggest` wrote them are refused, unless they were `checked`.

    With an `output`, a call that was stopped continues when it is made again.
    """
    start, budget = time.monotonic(), Budget.of(memory)
    options = {"diameter": diameter, "minutes": minutes, "steps": steps, "seed": seed}
    recipe = Recipe.of(config, arch, voxel_size, fine_tune=fine_tune, masks=masks, **options)
    if output is not None:
        check_model_output(Path(output))
    pairs = labelled_images_in(Path(data))
    size, masks = recipe.config.voxel_size, recipe.config.masks
    choice = ChannelChoice.of(channel, background_channel)
    dataset = open_labelled(pairs, size, axes, choice, marker_origin, masks, checked)
    if masks and not any(item.mask for item in dataset):
        raise InputError(f"{data} has no masks. Name them as a_labels.tif, or leave out --masks.")
    check_amount(dataset, str(data))
    if (
        masks is None
        and dataset[0].volume.ndim == 3
        and labels_beside(next(iter(pairs.values()))[0])
    ):
        log.info("The _labels images are passed over; --masks learns outlines from them")
    opening = RunRecord.temporary()
    if output is not None:
        identity: dict[str, Any] = {
            "recipe": recipe.identity,
            "dark": dark,
            "input": checksum(dataset),
        }
        identity["background_channel"] = choice.channels.background
        opening = RunRecord.open(record_folder(Path(output).resolve()), identity)
    with opening as record:
        model = Training(dataset, recipe, dark, budget, record, start).run()
        if output is not None:
            model.save(output)
            model = replace(model, path=Path(output))
        record.end()
    log.info(
        "Took %d steps and %s", model.card.training["steps"], duration(time.monotonic() - start)
    )
    log_validation(model)
    return model


def check_amount(dataset: Sequence[Labelled], name: str) -> None:
    count = sum(len(item.points) for item in dataset)
    if count < MIN_POINTS:
        raise InputError(f"{name} has {count} points, and training needs {MIN_POINTS}. Mark more.")


@dataclass(frozen=True)
class Training:
    """Of one model, which learns and guesses from nothing but `dataset`.

    Its minutes count from the `time.monotonic` of `start`. `name` tells its checkpoints from
    others in the `record`.
    """

    dataset: Sequence[Labelled]
    recipe: Recipe
    dark: bool | None
    budget: Budget
    record: RunRecord
    start: float
    name: str = "step"

    def run(self) -> Model:
        config, dataset, normalisation = self.recipe.config, self.dataset, Normalisation()
        if self._began_global():
            dataset = [item._replace(volume=item.volume.grey) for item in dataset]
            normalisation = Normalisation("global", times_noise=16.0, times_contrast=0.5)
        card, origin = starting_point(dataset, self.recipe, self.dark, normalisation)
        if origin and not config.patch:  # as much of its surroundings as it has learned to use
            config = replace(config, patch=tuple(origin.card.training["config"]["patch"]))
        images = [image for item in dataset for image in item.for_model(card)]
        held_out = hold_out(images, config.validation_share, config.seed)
        task = f"Training {self.recipe.name}" if origin is None else "Fine-tuning the bundled model"
        count = sum(len(item.points) for item in self.dataset)
        log.info("%s on %d %s cells", task, count, "dark" if card.dark else "bright")

        seconds = 60 * (config.minutes or math.inf)
        tuning_seconds = min(5 + 0.04 * seconds, 120)
        deadline = self.start + seconds - OVERHEAD_SECONDS - tuning_seconds
        means = Means(deadline, None, self._streaming_folder(images))
        mask = self._fit_mask(card, images, means)
        images = [replace(image, mask=None) for image in images]
        means = replace(means, checkpoints=self._checkpoints(self.name))
        fitted = fit_model(card, images, held_out, config, means, origin and origin.variables)
        model = replace(fitted.model.with_mask(mask), attachments=_attachments(fitted))
        if config.centres == "components":
            disk = config.target_disk and config.target_disk * min(card.voxel_size)
            model = model.with_centres("components", disk)

        validation = [(image, held_out[image.name]) for image in images if image.name in held_out]
        deadline += tuning_seconds
        tuned = partial(tune_detector, validation=validation, seed=config.seed, deadline=deadline)
        searched = partial(tuned, trials=config.tuning_steps)
        if origin is None:
            return searched(model)
        unchanged = replace(model, variables=origin.variables)
        before = tuned(unchanged, trials=1, threshold=origin.card.detector.threshold)
        return _no_worse_than(before, model, searched)

    def _began_global(self) -> bool:
        """A run of version 1 has checkpoints and settled no method. It goes on as it began."""
        began = partial(any, self.record.folder.glob(f"*{self.name}-*.checkpoint"))
        return bool(self.record.settle(f"global-{self.name}", began))

    def _checkpoints(self, name: str, to_the_end: bool = False) -> Checkpoints | None:
        seconds = self.recipe.config.checkpoint_seconds
        return (
            Checkpoints(self.record, name, seconds, to_the_end) if self.record.is_shared else None
        )

    def _fit_mask(self, card: Card, images: Sequence[LabelledImage], means: Means) -> Model | None:
        """The mask network, on the same grid as the centres'."""
        config, images = self.recipe.config, [image for image in images if image.mask]
        if sum(len(image.points) for image in images) < MIN_POINTS:
            return None
        recipe, bundled = config.for_mask, bundled_for(card, card.voxel_size)
        designed = design_network(
            recipe, card.grid.spacing, card.diameter, None, card.architecture.inputs
        )[1]
        usual = bundled.card.architecture
        suits = designed == usual or (recipe.arch == "compact" and card.architecture == usual)
        start = bundled.variables if config.fine_tune and suits else None
        card = replace(card, architecture=designed if start is None else usual, own=None)
        log.info("First learning outlines from the masks of %d images", len(images))
        deadline = time.monotonic() + config.mask_share * (means.deadline - time.monotonic())
        checkpoints = self._checkpoints(f"mask-{self.name}", to_the_end=True)
        means = Means(deadline, checkpoints, means.stream_from)
        held_out = hold_out(images, recipe.validation_share, recipe.seed)
        return fit_model(card, images, held_out, recipe, means, start).model

    def _streaming_folder(self, images: Sequence[LabelledImage]) -> Path | None:
        size = BYTES_PER_VOXEL * sum(
            i.volume.size * (i.volume.channels.count + bool(i.mask)) for i in images
        )
        if size <= IMAGES_SHARE * self.budget.memory:
            return None
        folder = self.record.folder
        if size > shutil.disk_usage(folder).free:
            raise InputError(
                f"The labelled images need {in_bytes(size)} of disk in {folder.parent}. Free "
                "that, choose another -o, or name the labelled parts in a _regions file."
            )
        log.info("Streaming %s of images from disk", in_bytes(size))
        return folder


def _attachments(fitted: Fitted) -> dict[str, bytes]:
    files = {
        LOSS_TABLE: as_csv(CURVE_COLUMNS, fitted.curve),
        LOSS_PICTURE: encoded(loss_picture(np.array(fitted.curve, float))),
    }
    if fitted.model.card.architecture.experts:
        patches = patches_by_expert(fitted.model, fitted.samples)
        log.info("The experts take %s patches of a sample", ", ".join(str(len(p)) for p in patches))
        files[EXPERTS_PICTURE] = encoded(experts_picture(patches))
    return files


def _no_worse_than(before: Model, after: Model, tuned: Callable[[Model], Model]) -> Model:
    """The trained weights, or the farthest on the way to them that validate about as before."""
    start = before.card.validation
    least = start["f1"] - CHANCE / math.sqrt(max(start["tp"] + start["fn"], 1))
    for share in (1, 0.75, 0.5, 0.25, 0):
        pairs = before.variables, after.variables
        mixed = jax.tree.map(lambda a, b, share=share: (1 - share) * a + share * b, *pairs)
        model = tuned(replace(after, variables=mixed))
        if model.card.validation["f1"] >= least:
            break
    else:
        model = before
    if share < 1:
        log.warning(
            "Training validated worse than the bundled model, so %d%% of it was undone.",
            100 * (1 - share),
        )
    history = after.card.training | {"start_f1": start["f1"], "kept": share}
    return replace(model, card=replace(model.card, training=history))
