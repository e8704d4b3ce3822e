"""Which model a name stands for, and the bundled ones."""

from functools import cache
from pathlib import Path

from jaxcell._core import Lengths, PathLike, Shape, require
from jaxcell.models.model import Model
from jaxcell.models.storage import load_model

BUNDLED = Path(__file__).parents[1] / "bundled"
# Cells fewer planes thick than this have a bundled model of their own.
THIN_PLANES = 1.9

# A model, its folder, "none" for the blob detector alone, or "bundled", which None means too.
ModelLike = Model | PathLike | None


@cache
def _bundled(name: str) -> Model:
    return load_model(BUNDLED / name)


def bundled_model(ndim: int) -> Model:
    """The general model, which needs no training.

    Args:
        ndim: 2 for sections, and 3 for volumes.
    """
    require(ndim in (2, 3), "The number of axes", "2 or 3")
    return _bundled(f"{ndim}d")


def is_bundled(model: ModelLike) -> bool:
    """A folder of that name is meant if there is one."""
    is_named = isinstance(model, str) and model.lower() == "bundled" and not Path(model).exists()
    return model is None or is_named


def named_model(model: ModelLike) -> Model | None:
    """None for "none", and for the bundled one, which depends on the image."""
    if model is None or isinstance(model, Model):
        return model
    is_none = isinstance(model, str) and model.lower() == "none"
    return None if is_none or is_bundled(model) else load_model(model)


def open_model(model: ModelLike, ndim: int) -> Model | None:
    return bundled_model(ndim) if is_bundled(model) else named_model(model)


def suited(
    model: Model, voxel_size: Lengths, diameter: float | None, dark: bool = False, shape: Shape = ()
) -> Model:
    """The model itself; but of the bundled ones, that for stained sections or for thin cells.

    In an image whose `shape` is a single plane, all cells are thin.
    """
    if model.path == BUNDLED / "2d" and dark:
        return _bundled("2d-dark")
    is_thin = diameter is not None and (diameter < THIN_PLANES * max(voxel_size) or 1 in shape)
    return _bundled("3d-thin") if model.path == BUNDLED / "3d" and is_thin else model
