"""Find every cell in a microscope image of any size."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from jaxcell.config import TrainingConfig as TrainingConfig
    from jaxcell.detection import Model as Model
    from jaxcell.detection import load_model as load_model
    from jaxcell.errors import InputError as InputError
    from jaxcell.io import open_image as open_image
    from jaxcell.io.labelled import write_labelled as write_labelled
    from jaxcell.io.points import is_points as is_points
    from jaxcell.metrics import Scores as Scores
    from jaxcell.points import Cells as Cells
    from jaxcell.results import Findings as Findings
    from jaxcell.workflows.cohort import cohort as cohort
    from jaxcell.workflows.conversion import convert as convert
    from jaxcell.workflows.counting import count as count
    from jaxcell.workflows.crossvalidation import crossval as crossval
    from jaxcell.workflows.demonstration import demo as demo
    from jaxcell.workflows.demonstration import demo_brains as demo_brains
    from jaxcell.workflows.detection import detect as detect
    from jaxcell.workflows.estimation import dry_run as dry_run
    from jaxcell.workflows.evaluation import evaluate as evaluate
    from jaxcell.workflows.evaluation import precision_recall as precision_recall
    from jaxcell.workflows.filtering import filter as filter
    from jaxcell.workflows.information import info as info
    from jaxcell.workflows.layering import layers as layers
    from jaxcell.workflows.mapping import map as map
    from jaxcell.workflows.pretraining import pretrain as pretrain
    from jaxcell.workflows.registration import Registration as Registration
    from jaxcell.workflows.registration import load_registration as load_registration
    from jaxcell.workflows.registration import register as register
    from jaxcell.workflows.reporting import report as report
    from jaxcell.workflows.segmentation import segment as segment
    from jaxcell.workflows.stereology import stereology as stereology
    from jaxcell.workflows.suggestion import suggest as suggest
    from jaxcell.workflows.tables import read_cells as read_cells
    from jaxcell.workflows.tables import read_points as read_points
    from jaxcell.workflows.training import train as train
    from jaxcell.workflows.tuning import tune as tune

# Imported on first use, so that `jaxcell --help` and `evaluate` do not wait for JAX.
_HOMES = {
    "Cells": "points",
    "Findings": "results",
    "InputError": "errors",
    "Model": "detection",
    "Registration": "workflows.registration",
    "Scores": "metrics",
    "TrainingConfig": "config",
    "cohort": "workflows.cohort",
    "convert": "workflows.conversion",
    "count": "workflows.counting",
    "crossval": "workflows.crossvalidation",
    "demo": "workflows.demonstration",
    "demo_brains": "workflows.demonstration",
    "detect": "workflows.detection",
    "dry_run": "workflows.estimation",
    "evaluate": "workflows.evaluation",
    "filter": "workflows.filtering",
    "info": "workflows.information",
    "is_points": "io.points",
    "layers": "workflows.layering",
    "load_model": "detection",
    "load_registration": "workflows.registration",
    "map": "workflows.mapping",
    "open_image": "io",
    "precision_recall": "workflows.evaluation",
    "pretrain": "workflows.pretraining",
    "read_cells": "workflows.tables",
    "read_points": "workflows.tables",
    "register": "workflows.registration",
    "report": "workflows.reporting",
    "segment": "workflows.segmentation",
    "stereology": "workflows.stereology",
    "suggest": "workflows.suggestion",
    "train": "workflows.training",
    "tune": "workflows.tuning",
    "write_labelled": "io.labelled",
}
# A star import leaves the built-in filter and map alone.
__all__ = [name for name in _HOMES if name not in ("filter", "map")]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'jaxcell' has no attribute {name!r}")
    return getattr(import_module(f"jaxcell.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return list(_HOMES)
