"""`jaxcell crossval`."""

import re
import time
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from jaxcell.blockwise import Budget, Mask, RunRecord
from jaxcell.blockwise.record import record_folder
from jaxcell.config import TrainingConfig
from jaxcell.detection import Model
from jaxcell.detection.model import check_model_output
from jaxcell.detection.search import find_cells
from jaxcell.errors import InputError
from jaxcell.geometry import positive
from jaxcell.io.folders import holds_labels, labelled_images_in, labelled_subfolders
from jaxcell.io.groups import read_groups
from jaxcell.io.outputs import atomic, check_output
from jaxcell.io.tables import as_csv
from jaxcell.metrics import Scores
from jaxcell.nets import design_network
from jaxcell.progress import log
from jaxcell.training.folds import COLUMNS, CrossValidation, make_folds
from jaxcell.workflows.channel_choice import ChannelChoice
from jaxcell.workflows.datasets import Labelled, checksum, open_labelled
from jaxcell.workflows.recipes import Recipe
from jaxcell.workflows.scoring import Counted, core_of
from jaxcell.workflows.training import Training, check_amount

DEFAULT_FOLDS = 5


def crossval(
    data: str | Path,
    output: str | Path | None = None,
    *,
    folds: int | None = None,
    groups: str | Path | None = None,
    arch: Any = None,
    max_distance: float | None = None,
    border: Any = None,
    models: str | Path | None = None,
    voxel_size: Any = None,
    diameter: float | None = None,
    minutes: float | None = None,
    steps: int | None = None,
    seed: int | None = None,
    fine_tune: bool | None = None,
    config: str | Path | TrainingConfig | None = None,
    dark: bool | None = None,
    axes: str | None = None,
    channel: Any = None,
    background_channel: int | None = None,
    marker_origin: int | None = None,
    checked: bool = False,
    memory: str | int | None = None,
) -> CrossValidation:
    """For each architecture and fold, `train` without the fold and `evaluate` on it.

    Groups come from the table `groups`, or are the folders in `data`. Each is a fold, unless
    `folds` says how many to deal them into. Without groups, images are dealt into five. `arch`
    is one or a list. `minutes` and `steps` are for each model, and `models` is a folder to keep
    them in. With an `output` table, a call that was stopped continues when it is made again.
    """
    options = {"diameter": diameter, "minutes": minutes, "steps": steps, "seed": seed}
    recipes = [
        Recipe.of(config, a, voxel_size, fine_tune=fine_tune, **options) for a in _each(arch)
    ]
    if len({recipe.name for recipe in recipes}) < len(recipes):
        raise InputError("--arch names an architecture twice. Keep one.")
    common = recipes[0].config
    if max_distance is None and common.diameter is None:
        raise InputError("Give --max-distance or --diameter, so that all folds are scored alike.")
    distance = positive(
        (common.diameter or 0) / 2 if max_distance is None else max_distance, "--max-distance"
    )
    pairs, group_of = _grouped_images(Path(data), groups)
    choice = ChannelChoice.of(channel, background_channel)
    dataset = open_labelled(pairs, common.voxel_size, axes, choice, marker_origin, checked=checked)
    if group_of is None:
        group_of = {name: name for name in pairs}
        folds = min(DEFAULT_FOLDS, len(pairs)) if folds is None else folds
    held_out = make_folds(group_of, {i.name: len(i.points) for i in dataset}, folds, common.seed)
    job = _Job(dataset, held_out, recipes, dark, Budget.of(memory), distance, border, models)
    job.check()
    opening = RunRecord.temporary()
    if output is not None:
        check_output(Path(output), (".csv",), ",".join(COLUMNS))
        opening = RunRecord.open(record_folder(Path(output)), job.identity)
    with opening as record:
        table = job.run(record)
        if output is not None:
            with atomic(Path(output)) as scratch:
                scratch.write_bytes(
                    as_csv(COLUMNS, (list(map(r.get, COLUMNS)) for r in table.rows))
                )
        record.end()
    return table


def _each(arch: Any) -> list[Any]:
    listed = arch if isinstance(arch, list | tuple) and arch else [arch or None]
    return [one for a in listed for one in (a.split(",") if isinstance(a, str) else [a])]


def _grouped_images(
    data: Path, groups: str | Path | None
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
    return pairs, read_groups(Path(groups), pairs) if groups else group_of or None


@dataclass(frozen=True)
class _Job:
    dataset: Sequence[Labelled]
    held_out: dict[str, list[str]]
    recipes: list[Recipe]
    dark: bool | None
    budget: Budget
    max_distance: float
    border: Any
    models: str | Path | None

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
                check_model_output(path)

    @property
    def identity(self) -> dict[str, Any]:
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
        model = Training(rest, recipe, self.dark, self.budget, record, time.monotonic(), name).run()
        if path := self._kept(recipe, fold):
            model.save(path)
        scores = sum((self._score(model, item) for item in held_out), Scores())
        return scores.tp, scores.fp, scores.fn

    def _score(self, model: Model, item: Labelled) -> Scores:
        name, volume, points, regions, _ = item
        size, mask = volume.known_voxel_size, None
        if regions:
            reach = np.ceil(np.divide(self.max_distance, size))
            mask = Mask.around([box.grown(reach) for box in regions.boxes], volume.shape)
        found = find_cells(volume, model, mask=mask, budget=self.budget).positions
        counted = Counted(regions, core_of(volume.shape, size, self.border, name))
        return counted.compare(found, points, size).scores(self.max_distance)
