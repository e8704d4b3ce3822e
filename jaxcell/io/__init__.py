"""Reading images and points, and writing results."""

from jaxcell.io.images import Volume, open_image

__all__ = ["Volume", "open_image"]
