"""From a volume and a model to cells."""

from jaxcell.detection.model import Card, Model, bundled_model, load_model
from jaxcell.detection.search import find_cells

__all__ = ["Card", "Model", "bundled_model", "find_cells", "load_model"]
