"""Detections over their image, and their maps."""

import numpy as np
from matplotlib.collections import EllipseCollection
from matplotlib.figure import Figure
from mpl_toolkits.axes_grid1.anchored_artists import AnchoredSizeBar

from jaxcell.geometry import Box
from jaxcell.io import Volume
from jaxcell.morphology.maps import Map
from jaxcell.points import Cells

ANGLES = {180.0: ("twilight", (-90, 90)), 360.0: ("hsv", (0, 360))}


def overlay_picture(
    volume: Volume, cells: Cells, truth: np.ndarray | None = None, title: str = ""
) -> Figure:
    """Circles on the cells, and crosses on true points, over the image or its middle plane."""
    box, size = Box.whole(volume.shape), cells.voxel_size
    near = box
    if volume.ndim == 3:
        middle = volume.shape[0] // 2
        box = Box((middle, 0, 0), (middle + 1, *volume.shape[1:]))
        near = box.grown((round(cells.record["diameter"] / 2 / size[0]), 0, 0))
    picture = volume.read(box).reshape(volume.shape[-2:])

    figure = Figure((10, 10), dpi=110, layout="constrained")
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
    return figure


def map_picture(cells: Map, period: float | None) -> Figure:
    """A map of one plane, with its scale bar. Angles with a `period` get colours that repeat."""
    values, (height, width) = cells.values.reshape(cells.values.shape[-2:]), cells.extent[-2:]
    figure = Figure(
        (7.2, 0.6 + 6 * np.clip(height / width, 0.3, 1.5)), dpi=200, layout="compressed"
    )
    axes, (bottom, right) = figure.subplots(), np.multiply(values.shape, cells.bin_size[-2:])
    colours, limits = ANGLES[period] if period else ("viridis", (None, None))
    image = axes.imshow(values, colours, extent=(0, right, bottom, 0), interpolation="nearest")
    image.set_clim(*limits)
    axes.set(xlim=(0, width), ylim=(height, 0), xticks=[], yticks=[], facecolor="0.85")
    per = "mm²" if len(cells.extent) == 2 else "mm³"
    names = {"count": "Cells in each bin", "density": f"Cells per {per}"}
    figure.colorbar(image).set_label(names.get(cells.name, cells.name), parse_math=False)
    power = 10 ** np.floor(np.log10(width / 4))
    length = max(n * power for n in (1, 2, 5) if n * power <= width / 4)
    label = f"{length / 1000:g} mm" if length >= 1000 else f"{length:g} µm"
    bar = AnchoredSizeBar(axes.transData, length, label, "lower right", 0.4, 0.6, 3)
    axes.add_artist(bar)
    return figure
