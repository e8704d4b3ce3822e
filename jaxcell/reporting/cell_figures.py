"""Detections over their image, and their maps."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import EllipseCollection
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from mpl_toolkits.axes_grid1.anchored_artists import AnchoredSizeBar

from jaxcell._core import Box, Cells, ImageLike, InputError, require
from jaxcell._core.classes import CLASS, Classes, markers_of
from jaxcell._core.geometry import reach_of
from jaxcell.atlas.density import Map
from jaxcell.io.located import open_recorded
from jaxcell.metrics import Curve
from jaxcell.reporting.fields import Palette, class_colours

MAX_PLOTTED_PIXELS = 100_000_000
ANGLES = {180.0: ("twilight", (-90, 90)), 360.0: ("hsv", (0, 360))}


def plot_cells(
    cells: Cells,
    image: ImageLike | None,
    z: int | None,
    axes: Axes | None,
    truth: np.ndarray | None = None,
) -> Axes:
    """Circles on the cells, and crosses on true points, over a plane of their image."""
    if axes is None:
        from matplotlib import pyplot

        axes = pyplot.subplots(figsize=(7, 7), layout="constrained")[1]
    size, source = cells.voxel_size, cells.record.get("input") if image is None else image
    near = Box.whole(cells.record.get("shape") or reach_of(cells.positions))
    if source is not None:
        volume = open_recorded(source, cells)
        plane = near = Box.whole(volume.shape)
        if volume.ndim == 3:
            z = volume.shape[0] // 2 if z is None else z
            require(0 <= z < volume.shape[0], "`z`", f"from 0 to {volume.shape[0] - 1}")
            plane = Box((z, 0, 0), (z + 1, *volume.shape[1:]))
            length = cells.record.get("diameter", 0) * cells.record.get("stretch", 1)
            near = plane.grown((round(length / 2 / size[0]), 0, 0))
        if plane.size > MAX_PLOTTED_PIXELS:
            raise InputError(f"{volume.name} is too large to plot whole. Use jaxcell.report.")
        voxels = volume.read(plane).reshape(volume.shape[-2:] + volume.dtype.shape)
        axes.imshow(Palette.of([voxels], volume.channels).shown(voxels), "gray", vmin=0, vmax=1)
    shown = near.contains(cells.positions)
    radii = np.nan_to_num(cells.radius_um[shown], nan=3 * size[-1])
    centres = cells.positions[shown][:, ::-1][:, :2]
    labels = cells.descriptors.get(CLASS, np.full(len(cells), ""))
    classes = Classes.of(labels, cells.record.get("classes") or markers_of([labels]))
    colours = class_colours(classes)
    edges = [colours.get(label, "orange") for label in classes.labels[shown].tolist()]
    if colours:
        keys = [Line2D([], [], color=c, marker="o", mfc="none", ls="") for c in colours.values()]
        axes.legend(keys, list(colours), facecolor="0.2", labelcolor="white")
    style = {"facecolors": "none", "edgecolors": edges, "offset_transform": axes.transData}
    width, height = 2 * radii / size[-1], 2 * radii / size[-2]
    axes.add_collection(EllipseCollection(width, height, 0, units="xy", offsets=centres, **style))
    if truth is not None:
        axes.plot(*truth[near.contains(truth)].T[:-3:-1], "+", color="deepskyblue")
    axes.set(xlim=(-0.5, near.stop[-1] - 0.5), ylim=(near.stop[-2] - 0.5, -0.5))
    axes.set(xlabel="x (voxels)", ylabel="y (voxels)", aspect=size[-2] / size[-1])
    return axes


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


def precision_recall_picture(curve: Curve) -> Figure:
    figure = Figure(figsize=(4.5, 4.5), dpi=200, layout="constrained")
    axes = figure.subplots()
    axes.plot(curve.recall, curve.precision)
    title = f"Average precision {curve.average_precision:.3f}"
    axes.set(xlabel="Recall", ylabel="Precision", xlim=(0, 1), ylim=(0, 1.01), title=title)
    return figure
