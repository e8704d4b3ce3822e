"""Write an image and its points as `train` reads them."""

from pathlib import Path

import numpy as np
import tifffile

from jaxcell.geometry import Lengths
from jaxcell.io.outputs import atomic


def write_labelled(path: Path, image: np.ndarray, voxel_size: Lengths, points: np.ndarray) -> None:
    """An OME-TIFF that records the voxel size, and a CSV file of the same stem."""
    axes = "ZYX"[-image.ndim :]
    sizes = {f"PhysicalSize{axis}": size for axis, size in zip(axes, voxel_size, strict=True)}
    with atomic(path) as stack, atomic(path.with_suffix(".csv")) as table:
        tifffile.imwrite(stack, image, ome=True, metadata={"axes": axes, **sizes})
        np.savetxt(table, points, "%.2f", ",", header=",".join(axes.lower()), comments="")
