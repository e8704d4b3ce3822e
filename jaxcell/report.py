"""Pictures of detections over their image."""

from pathlib import Path

import numpy as np
from matplotlib.collections import EllipseCollection
from matplotlib.figure import Figure

from jaxcell.geometry import Box
from jaxcell.io import Volume
from jaxcell.io.outputs import atomic
from jaxcell.points import Cells


def save_overlay(
    path: Path, volume: Volume, cells: Cells, truth: np.ndarray | None = None, title: str = ""
) -> None:
    """Circles on the cells, and crosses on true points, over the image or its middle plane."""
    box, size = Box.whole(volume.shape), cells.voxel_size
    near = box
    if volume.ndim == 3:
        middle = volume.shape[0] // 2
        box = Box((middle, 0, 0), (middle + 1, *volume.shape[1:]))
        near = box.grown((round(cells.record["diameter"] / 2 / size[0]), 0, 0))
    picture = volume.read(box).reshape(volume.shape[-2:])

    figure = Figure(figsize=(10, 10), layout="constrained")
    axes = figure.subplots()
    low, high = np.percentile(picture, [0.5, 99.8])
    axes.imshow(picture, cmap="gray", vmin=low, vmax=high, aspect=size[-2] / size[-1])
    shown = near.contains(cells.positions)
    height, width = (2 * cells.radius_um[shown] / step for step in size[-2:])
    centres = cells.positions[shown][:, ::-1][:, :2]
    style = {"facecolors": "none", "edgecolors": "orange", "offset_transform": axes.transData}
    axes.add_collection(EllipseCollection(width, height, 0, units="xy", offsets=centres, **style))
    if truth is not None:
        marked = truth[near.contains(truth)]
        axes.plot(marked[:, -1], marked[:, -2], "+", color="deepskyblue")
    axes.set_title(title, parse_math=False)
    axes.set_axis_off()
    with atomic(path) as file:
        figure.savefig(file, dpi=110, bbox_inches="tight")
