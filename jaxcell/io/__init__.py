"""Reading images and points, and writing results."""

from jaxcell.io.images import Volume, open_image
from jaxcell.io.points import read_points

__all__ = ["Volume", "open_image", "read_points"]
