"""`jaxcell crossval`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from jaxcell._core import InputError, LengthsLike, PathLike, positive
from jaxcell._core.types import TableLike
from jaxcell.blockwise import Budget, RunRecord
from jaxcell.commands.keywords import with_keywords_of
from jaxcell.io import Output
from jaxcell.io.tables import as_csv
from jaxcell.metrics.matching import usual_distance
from jaxcell.nets import Module
from jaxcell.reporting.model_figures import with_attachments
from jaxcell.training.crossvalidation import CrossValidator, grouped_images
from jaxcell.training.dataset import voxels_checksum
from jaxcell.training.folds import FOLD_COLUMNS, CrossValidation, make_folds
from jaxcell.training.recipe import TrainingOptions

DEFAULT_FOLDS = 5


@with_keywords_of(TrainingOptions)
def crossval(
    data: PathLike,
    output: PathLike | None = None,
    *,
    folds: int | None = None,
    groups: TableLike | None = None,
    arch: str | Module | Sequence[str | Module] | None = None,
    max_distance: float | None = None,
    border: LengthsLike | None = None,
    models: PathLike | None = None,
    **options: Any,
) -> CrossValidation:
    """For each architecture and fold, `train` without the fold and `evaluate` on it.

    It takes the keywords of `train`, whose `minutes` and `steps` are for each model. With an
    `output`, a call that was stopped continues when it is made again.

    Args:
        data: Labelled images, or a folder of them for each group.
        output: A .csv file for the table.
        folds: How many. By default one for each group, or without groups 5.
        groups: A table with the columns image and group.
        arch: One architecture or several.
        max_distance: Between a found and a true cell, in µm. By default a cell's radius, or a
            little over one plane if that is more.
        border: The µm at each face that do not count.
        models: A folder to keep each fold's model in.
    """
    given = TrainingOptions(**options)
    listed: Any = arch if isinstance(arch, list | tuple) else [arch]
    each = (one for a in listed or [None] for one in (a.split(",") if isinstance(a, str) else [a]))
    recipes = list(map(given.recipe, each))
    if len({recipe.name for recipe in recipes}) < len(recipes):
        raise InputError("`arch` names an architecture twice. Keep one.")
    config = recipes[0].config
    if max_distance is None and config.diameter is None:
        raise InputError("Give `max_distance` or `diameter`, so that all folds are scored alike.")
    saved = Output(Path(output), "cross-validation", (".csv",)) if output else None
    pairs, group_of = grouped_images(Path(data), groups)
    dataset = given.dataset(pairs, config, masks=False)
    if max_distance is None:
        max_distance = usual_distance(config.diameter or 0, dataset[0].volume.known_voxel_size)
    distance = positive(max_distance, "`max_distance`")
    if group_of is None:
        group_of = {name: name for name in pairs}
        folds = min(DEFAULT_FOLDS, len(pairs)) if folds is None else folds
    held_out = make_folds(group_of, {i.name: len(i.points) for i in dataset}, folds, config.seed)
    settings = given.dark, Budget.of(given.memory), distance, border, models
    validator = CrossValidator(dataset, held_out, recipes, *settings, with_attachments)
    validator.check()
    with RunRecord.open(saved.path if saved else None, validator.identity) as record:
        record.check_same("voxels", voxels_checksum(dataset))
        table = validator.run(record)
        if saved:
            saved.write(
                as_csv(FOLD_COLUMNS, (list(map(row.get, FOLD_COLUMNS)) for row in table.rows))
            )
        record.end()
    return table
