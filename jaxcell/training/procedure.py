"""From labelled images to a tuned model: the start, the mask network, the fit and the tuning."""

import math
import shutil
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import jax

from jaxcell._core import InputError, in_bytes, log
from jaxcell._core.classes import Classes
from jaxcell.blockwise import Budget, RunRecord
from jaxcell.models import Card, Model, Normalisation
from jaxcell.nets.catalogue import with_markers
from jaxcell.training.checkpoints import Checkpoints
from jaxcell.training.dataset import Labelled, markers_to_learn
from jaxcell.training.design import design_network
from jaxcell.training.examples import BYTES_PER_VOXEL
from jaxcell.training.fit import FitOptions, Fitted, fit_model
from jaxcell.training.labelled import LabelledImage
from jaxcell.training.recipe import Recipe
from jaxcell.training.split import hold_out, like_held_out
from jaxcell.training.starting_point import bundled_for, starting_point
from jaxcell.training.tuning import FEW_CELLS, tune_detector

MIN_POINTS = 4
# Images that would take more of the memory budget than this are streamed from disk.
IMAGES_SHARE = 0.25
# Starting Python and importing JAX, and saving the model.
OVERHEAD_SECONDS = 3.0
# F1 on n cells differs by chance by this over the root of n, even between models that are alike.
CHANCE = 0.3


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

    def run(self) -> Fitted:
        config, dataset, normalisation = self.recipe.config, self.dataset, Normalisation()
        if self._began_global():
            dataset = [item._replace(volume=item.volume.grey) for item in dataset]
            normalisation = Normalisation("global", times_noise=16.0, times_contrast=0.5)
        card, origin = starting_point(dataset, self.recipe, self.dark, normalisation)
        if origin and not config.patch:  # as much of its surroundings as it has learned to use
            config = replace(config, patch=tuple(origin.card.training["config"]["patch"]))
        plain, card = card, self._with_markers(card)
        start, markers = origin.variables if origin else None, card.architecture.markers
        if start and markers:
            start = with_markers(start, len(markers))
        images = [image for item in dataset for image in item.for_model(card)]
        held_out = hold_out(images, config.validation_share, config.seed)
        task = f"Training {self.recipe.name}" if origin is None else "Fine-tuning the bundled model"
        count = sum(len(item.points) for item in self.dataset)
        log.info("%s on %d %s cells", task, count, "dark" if card.dark else "bright")

        seconds = 60 * (config.minutes or math.inf)
        tuning_seconds = min(5 + 0.04 * seconds, 120)
        deadline = self.start + seconds - OVERHEAD_SECONDS - tuning_seconds
        options = FitOptions(deadline, None, self._streaming_folder(images))
        mask = self._fit_mask(plain, [replace(i, markers=None) for i in images], options)
        images = [replace(image, mask=None) for image in images]
        options = replace(options, checkpoints=self._checkpoints(self.name))
        fitted = fit_model(card, images, held_out, config, options, start)
        model = fitted.model.with_mask(mask)
        if config.centres == "components":
            disk = config.target_disk and config.target_disk * min(card.voxel_size)
            model = model.with_centres("components", disk)

        validation = [(image, held_out[image.name]) for image in images if image.name in held_out]
        deadline += tuning_seconds
        tuned = partial(tune_detector, validation=validation, seed=config.seed, deadline=deadline)
        searched = partial(
            tuned, trials=config.tuning_steps, trained_on=like_held_out(images, held_out)
        )
        if origin is None or markers:  # the bundled model knows no markers to fall back on
            return fitted._replace(model=searched(model))
        unchanged = replace(model, variables=origin.variables)
        before = tuned(unchanged, trials=1, threshold=origin.card.detector.threshold)
        return fitted._replace(model=_no_worse_than(before, model, searched))

    def _with_markers(self, card: Card) -> Card:
        """A run of version 1 learns none."""
        markers = markers_to_learn(self.dataset) if card.normalisation.method == "local" else ()
        if markers and card.architecture.arch != "compact":
            log.warning("Only the compact network learns classes. This one will just find cells.")
            return card
        for name in markers:
            count = sum(Classes.of(i.classes, markers).of_type(name).sum() for i in self.dataset)
            log.info(
                "%s: %d cells%s", name, count, ", which is few" if count < FEW_CELLS / 2 else ""
            )
        return replace(card, architecture=replace(card.architecture, markers=markers))

    def _began_global(self) -> bool:
        """A run of version 1 has checkpoints and settled no method. It goes on as it began."""
        began = partial(any, self.record.folder.glob(f"*{self.name}-*.checkpoint"))
        return bool(self.record.settle(f"global-{self.name}", began))

    def _checkpoints(self, name: str, to_the_end: bool = False) -> Checkpoints | None:
        seconds = self.recipe.config.checkpoint_seconds
        return (
            Checkpoints(self.record, name, seconds, to_the_end) if self.record.is_shared else None
        )

    def _fit_mask(
        self, card: Card, images: Sequence[LabelledImage], options: FitOptions
    ) -> Model | None:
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
        deadline = time.monotonic() + config.mask_share * (options.deadline - time.monotonic())
        checkpoints = self._checkpoints(f"mask-{self.name}", to_the_end=True)
        options = FitOptions(deadline, checkpoints, options.stream_from)
        held_out = hold_out(images, recipe.validation_share, recipe.seed)
        return fit_model(card, images, held_out, recipe, options, start).model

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
                "that, choose another `output`, or name the labelled parts in a _regions file."
            )
        log.info("Streaming %s of images from disk", in_bytes(size))
        return folder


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
