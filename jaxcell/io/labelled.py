"""Write an image and its points as `train` reads them."""

from pathlib import Path

import numpy as np
import tifffile

from jaxcell.geometry import Lengths
from jaxcell.io.drawings import ome_metadata
from jaxcell.io.outputs import atomic


def write_labelled(
    path: str | Path, image: np.ndarray, voxel_size: Lengths, points: np.ndarray
) -> None:
    """An OME-TIFF that records the voxel size, and a CSV file of the same stem."""
    path, metadata = Path(path), ome_metadata(voxel_size)
    with atomic(path) as stack, atomic(path.with_suffix(".csv")) as table:
        tifffile.imwrite(stack, image, ome=True, metadata=metadata)
        np.savetxt(table, points, "%.2f", ",", header=",".join("zyx"[-image.ndim :]), comments="")
