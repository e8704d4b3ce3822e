"""`jaxcell pretrain`."""

from pathlib import Path

from jaxcell._core import PathLike
from jaxcell._core.settings import read_config
from jaxcell.models import Model, model_output, save_model
from jaxcell.models.storage import load_model
from jaxcell.training.config import PretrainingConfig
from jaxcell.training.pretraining import pretrained
from jaxcell.training.tuning import log_validation


def pretrain(
    config: PathLike | PretrainingConfig,
    output: PathLike,
    *,
    data: PathLike | None = None,
    teacher: PathLike | None = None,
) -> Model:
    """Train a model for any voxel size and diameter, on simulated images and real ones.

    Args:
        config: A TOML recipe, such as configs/bundled-3d.toml.
        output: The folder for the model.
        data: The folder that holds the real sets which the recipe names.
        teacher: For a recipe that is `distilled`, the wider model to learn from.
    """
    if not isinstance(config, PretrainingConfig):
        config = read_config(PretrainingConfig, Path(config))
    model_output(output)
    model = pretrained(config, data, load_model(teacher) if teacher else None)
    log_validation(model := save_model(model, output))
    return model
