"""`jaxcell train`."""

import time
import zlib
from pathlib import Path
from typing import Any

from jaxcell._core import InputError, PathLike, log
from jaxcell._core.progress import duration
from jaxcell.blockwise import Budget, RunRecord
from jaxcell.commands.keywords import with_keywords_of
from jaxcell.io import is_path
from jaxcell.io.folders import labels_beside
from jaxcell.models import Model, model_output, save_model
from jaxcell.nets import Module
from jaxcell.reporting.model_figures import with_attachments
from jaxcell.training.dataset import LabelledData, checksum, pairs_in, voxels_checksum
from jaxcell.training.procedure import Training, check_amount
from jaxcell.training.recipe import TrainingOptions
from jaxcell.training.tuning import log_validation


@with_keywords_of(TrainingOptions)
def train(
    data: LabelledData,
    output: PathLike | None = None,
    *,
    arch: str | Module | None = None,
    masks: bool | None = None,
    **options: Any,
) -> Model:
    """Train a model on clicked points, and tune its detector.

    Where the points have classes, it learns those too. With an `output`, a call that was
    stopped continues when it is made again.

    Args:
        data: A folder of images with points files; or an (image, points) pair, or a list of them.
        output: The folder for the model.
        arch: The name of an architecture, or your own Flax module.
        masks: Whether a second network learns outlines from `_labels` images. By default in 2D.
        diameter: Of a typical cell, in µm. By default it is guessed.
        stretch: How many times longer cells look along z than across. Likewise.
        minutes: The time for the whole call; 2 by default.
        steps: Instead of `minutes`, for a run that repeats exactly.
        seed: Of all that is random.
        fine_tune: Whether to start from the bundled model where that suits, as by default.
        config: A TOML recipe or a `TrainingConfig`. Keywords override it.
        dark: Whether cells are darker than their background. By default the points show it.
        voxel_size: In µm, along z, y and x. By default from the file.
        axes: The stored axes, such as "zcyx". By default from the file.
        channel: The one with the cells, or several, from 0.
        background_channel: The one with autofluorescence alone.
        marker_origin: Whether Vaa3D's files count from 0 or 1, where they do not show it.
        checked: That points which are still as `suggest` wrote them were seen to be right.
        memory: Such as "8GB". By default half of all.
    """
    start, given = time.monotonic(), TrainingOptions(**options)
    recipe, budget, pairs = given.recipe(arch, masks), Budget.of(given.memory), pairs_in(data)
    target = model_output(output).path.resolve() if output else None
    dataset, masks = given.dataset(pairs, recipe.config, recipe.config.masks), recipe.config.masks
    name, first = str(data) if is_path(data) else "The data", next(iter(pairs.values()))[0]
    if masks and not any(item.mask for item in dataset):
        raise InputError(f"{name} has no masks. Name them as a_labels.tif, or leave out `masks`.")
    check_amount(dataset, name)
    if masks is None and not dataset[0].mask and is_path(first) and labels_beside(Path(first)):
        log.info("The _labels images are passed over; `masks=True` learns outlines from them")
    identity = {"recipe": recipe.identity, "dark": given.dark, "input": checksum(dataset)}
    with RunRecord.open(
        target, identity | {"background_channel": given.background_channel}
    ) as record:
        record.check_same("voxels", voxels_checksum(dataset))
        record.check_same(
            "classes", zlib.crc32(str([i.classes.tolist() for i in dataset]).encode())
        )
        model = with_attachments(Training(dataset, recipe, given.dark, budget, record, start).run())
        model = save_model(model, output) if output else model
        record.end()
    log.info(
        "Took %d steps and %s", model.card.training["steps"], duration(time.monotonic() - start)
    )
    log_validation(model)
    return model
