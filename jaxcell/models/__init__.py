"""The model, its card, and the pure functions that take an image to its cells."""

from jaxcell.models.card import Card, DetectorConfig, Normalisation
from jaxcell.models.choice import ModelLike, bundled_model, named_model, open_model, suited
from jaxcell.models.detector import CellSettings, Detector
from jaxcell.models.find import Peaks, find_cells
from jaxcell.models.frame import Frame
from jaxcell.models.levels import Levels
from jaxcell.models.model import Model
from jaxcell.models.storage import load_model, model_output, save_model
