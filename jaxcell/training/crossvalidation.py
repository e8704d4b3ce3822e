"""Train without each fold in turn, and score on it."""

import re
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from jaxcell._core import InputError, Json, LengthsLike, PathLike, log
from jaxcell._core.types import TableLike
from jaxcell.blockwise import Budget, Mask, RunRecord
from jaxcell.detection.search import search_volume
from jaxcell.evaluation.scoring import Counted, core_of
from jaxcell.io.folders import holds_labels, labelled_images_in, labelled_subfolders
from jaxcell.io.groups import read_groups
from jaxcell.io.tables import table_source
from jaxcell.metrics import Scores
from jaxcell.models import Model, model_output
from jaxcell.training.dataset import Labelled, checksum
from jaxcell.training.design import design_network
from jaxcell.training.fit import Fitted
from jaxcell.training.folds import CrossValidation
from jaxcell.training.procedure import Training, check_amount
from jaxcell.training.recipe import Recipe


def grouped_images(
    data: Path, groups: TableLike | None
) -> tuple[dict[str, tuple[Path, Path]], dict[str, str] | None]:
    """The images and points files by name, and their groups if there are any."""
    inner = labelled_subfolders(data)
    if inner and holds_labels(data):
        raise InputError(
            f"{data} holds labelled images, and so does its folder {inner[0].name}. "
            "Put each group in a folder, or all images side by side."
        )
    pairs, group_of = ({}, {}) if inner else (labelled_images_in(data), {})
    for folder in inner:
        for name, pair in labelled_images_in(folder).items():
            pairs[f"{folder.name}/{name}"], group_of[f"{folder.name}/{name}"] = pair, folder.name
    return pairs, (group_of or None) if groups is None else read_groups(table_source(groups), pairs)


@dataclass(frozen=True)
class CrossValidator:
    """Each fold's model is kept in `models`, if any, as `finish` makes it."""

    dataset: Sequence[Labelled]
    held_out: dict[str, list[str]]
    recipes: list[Recipe]
    dark: bool | None
    budget: Budget
    max_distance: float
    border: LengthsLike | None
    models: PathLike | None
    finish: Callable[[Fitted], Model]

    def _split(self, fold: str) -> tuple[list[Labelled], list[Labelled]]:
        """The images to train on, and those to score on."""
        names = set(self.held_out[fold])
        rest = [item for item in self.dataset if item.name not in names]
        return rest, [item for item in self.dataset if item.name in names]

    def _kept(self, recipe: Recipe, fold: str) -> Path | None:
        number = list(self.held_out).index(fold) + 1
        name = "-".join(dict.fromkeys([str(number), re.sub(r"\W+", "_", fold)[:60]]))
        return Path(self.models, recipe.name, f"fold-{name}") if self.models else None

    def check(self) -> None:
        for name, volume, *_ in self.dataset:
            core_of(volume.shape, volume.known_voxel_size, self.border, name)
        for config, own in self.recipes:
            if config.diameter:
                design_network(config, volume.known_voxel_size, config.diameter, own)
        for fold in self.held_out:
            check_amount(self._split(fold)[0], f"What is left without fold {fold}")
            for path in filter(None, (self._kept(recipe, fold) for recipe in self.recipes)):
                model_output(path)

    @property
    def identity(self) -> Json:
        settings = {name: getattr(self, name) for name in ("held_out", "dark", "max_distance")}
        return settings | {
            "recipe": [recipe.identity for recipe in self.recipes],
            "border": str(self.border),
            "input": checksum(self.dataset),
        }

    def run(self, record: RunRecord) -> CrossValidation:
        scores: dict[str, dict[str, Scores]] = {}
        for i, recipe in enumerate(self.recipes):
            for j, fold in enumerate(self.held_out):
                name = f"fold-{i}-{j}"
                done = Scores(*record.settle(name, partial(self._fold, recipe, fold, record, name)))
                scores.setdefault(recipe.name, {})[fold] = done
                record.holds_work = True
                log.info("%s, fold %s: F1 %.3f", recipe.name, fold, done.f1)
        return CrossValidation(self.held_out, scores)

    def _fold(self, recipe: Recipe, fold: str, record: RunRecord, name: str) -> tuple[int, ...]:
        rest, held_out = self._split(fold)
        fitted = Training(
            rest, recipe, self.dark, self.budget, record, time.monotonic(), name
        ).run()
        if path := self._kept(recipe, fold):
            self.finish(fitted).save(path)
        scores = sum((self._score(fitted.model, item) for item in held_out), Scores())
        return scores.tp, scores.fp, scores.fn

    def _score(self, model: Model, item: Labelled) -> Scores:
        name, volume, points, regions, *_ = item
        size, mask = volume.known_voxel_size, None
        if regions:
            reach = np.ceil(np.divide(self.max_distance, size))
            mask = Mask.around([box.grown(reach) for box in regions.boxes], volume.shape)
        found = search_volume(volume, model, mask=mask, budget=self.budget).positions
        counted = Counted(regions, core_of(volume.shape, size, self.border, name))
        return counted.compare(found, points, size).scores(self.max_distance)
