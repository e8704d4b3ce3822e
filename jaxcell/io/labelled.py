"""Write an image and its points as `train` reads them."""

from pathlib import Path

import numpy as np
import tifffile

from jaxcell.geometry import Lengths
from jaxcell.io.drawings import ome_metadata
from jaxcell.io.outputs import atomic


def write_labelled(
    path: str | Path,
    image: np.ndarray,
    voxel_size: Lengths,
    points: np.ndarray,
    *,
    colour: bool = False,
) -> None:
    """An OME-TIFF that records the voxel size, and a CSV file of the same stem.

    A last axis beyond those of the voxel size holds channels, or with `colour` red, green and blue.
    """
    path, metadata, ndim = Path(path), ome_metadata(voxel_size), len(voxel_size)
    if colour:
        metadata["axes"] += "S"
    elif image.ndim > ndim:
        image, metadata["axes"] = np.moveaxis(image, -1, 0), "C" + metadata["axes"]
    with atomic(path) as stack, atomic(path.with_suffix(".csv")) as table:
        kind = "rgb" if colour else "minisblack"
        tifffile.imwrite(stack, image, photometric=kind, ome=True, metadata=metadata)
        np.savetxt(table, points, "%.2f", ",", header=",".join("zyx"[-ndim:]), comments="")
