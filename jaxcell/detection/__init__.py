"""From a volume and a model to cells."""

from jaxcell.detection.finder import find_cells
from jaxcell.detection.model import Card, Model, load_model

__all__ = ["Card", "Model", "find_cells", "load_model"]
