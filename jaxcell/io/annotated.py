"""Write an image and its points as `train` reads them."""

from pathlib import Path

import numpy as np
import tifffile

from jaxcell._core import Findings, Lengths, PathLike, PointsLike
from jaxcell._core.classes import CLASS, markers_of
from jaxcell.io.drawings import ome_metadata
from jaxcell.io.located import marks_of
from jaxcell.io.outputs import Output
from jaxcell.io.points import as_rank
from jaxcell.io.points.marks import Context
from jaxcell.io.results import table_bytes


def write_labelled(
    path: PathLike,
    image: np.ndarray,
    voxel_size: Lengths,
    points: PointsLike,
    *,
    colour: bool = False,
) -> None:
    """Save an image and its points as `train` reads them.

    Args:
        path: An OME-TIFF, which records the voxel size. The points go to a CSV file beside it.
        image: A last axis beyond those of the voxel size holds channels.
        voxel_size: In µm, one length for each axis.
        points: In voxels. A table may have their `class`.
        colour: Whether that last axis holds red, green and blue.
    """
    path, metadata, ndim = Path(path), ome_metadata(voxel_size), len(voxel_size)
    if colour:
        metadata["axes"] += "S"
    elif image.ndim > ndim:
        image, metadata["axes"] = np.moveaxis(image, -1, 0), "C" + metadata["axes"]
    outputs = Output(path, "labelled image"), Output(path.with_suffix(".csv"), "table of labels")
    with outputs[0].writing() as stack, outputs[1].writing() as table:
        kind = "rgb" if colour else "minisblack"
        tifffile.imwrite(stack, np.asarray(image), photometric=kind, ome=True, metadata=metadata)
        marks = marks_of(points, Context())
        positions = as_rank(marks.positions, ndim, "The points given").round(2)
        columns = dict(zip("zyx"[-ndim:], positions.T, strict=True))
        if markers_of([marks.classes]):
            columns[CLASS] = marks.classes
        table.write_bytes(table_bytes(Findings(columns)))
