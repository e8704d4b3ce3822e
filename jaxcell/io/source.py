"""An image as its file stores it, before axes and channels are sorted out."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from jaxcell.geometry import Box, Lengths, Shape

MICROMETRES = {
    **dict.fromkeys(["µm", "μm", "um", "\\u00b5m", "micron", "microns", "micrometer"], 1.0),
    **dict.fromkeys(["nm", "nanometer"], 1e-3),
    **dict.fromkeys(["mm", "millimeter"], 1e3),
    **dict.fromkeys(["cm", "centimeter"], 1e4),
    **dict.fromkeys(["m", "meter"], 1e6),
}


@dataclass(frozen=True)
class Source:
    """`axes` has a letter for each dimension, or is None if the file does not say.

    The letters are z, y, x, c (channels), s (red, green and blue) and t. `spacing` holds µm for
    the axes that are calibrated. `read` takes a box of all dimensions, and is thread-safe.
    `squeezed` says that the format leaves out axes of length 1.
    """

    shape: Shape
    dtype: np.dtype
    read: Callable[[Box], np.ndarray]
    axes: str | None = None
    spacing: dict[str, float] = field(default_factory=dict)
    squeezed: bool = False

    @property
    def space_shape(self) -> Shape:
        """Along z, y and x, without a z of one plane."""
        sizes = dict(zip(self.axes or "zyx"[-len(self.shape) :], self.shape, strict=False))
        return tuple(sizes[axis] for axis in ("zyx" if sizes.get("z", 1) > 1 else "yx"))

    @property
    def voxel_size(self) -> Lengths | None:
        return self.voxel_size_along("zyx"[-len(self.space_shape) :])

    def voxel_size_along(self, axes: str) -> Lengths | None:
        return tuple(self.spacing[a] for a in axes) if self.spacing.keys() >= set(axes) else None


def calibrated(lengths: dict[str, tuple[object, object]]) -> dict[str, float]:
    """µm for each axis whose (length, unit) is a real length."""
    spacing = {}
    for axis, (length, unit) in lengths.items():
        factor = MICROMETRES.get(str(unit).lower().replace("metre", "meter"))
        if factor and length and 0 < float(str(length)) < np.inf:
            spacing[axis] = float(str(length)) * factor
    return spacing
