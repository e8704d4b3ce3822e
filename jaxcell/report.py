"""Pictures: detections over their image, maps, and the curves of training and scoring."""

import io
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib.collections import EllipseCollection
from matplotlib.figure import Figure
from mpl_toolkits.axes_grid1.anchored_artists import AnchoredSizeBar

from jaxcell.geometry import Box
from jaxcell.io import Volume
from jaxcell.io.outputs import atomic
from jaxcell.metrics import Curve
from jaxcell.morphology.maps import Map
from jaxcell.points import Cells

PATCHES_SHOWN = 8
ANGLES = {180.0: ("twilight", (-90, 90)), 360.0: ("hsv", (0, 360))}
FIGURE_SUFFIXES = (".png", ".pdf", ".svg")
# In each figure's metadata, so that no other picture is ever written over.
SIGNATURE = "jaxcell figure"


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


def loss_picture(curve: np.ndarray) -> bytes:
    """From rows of step, loss and validation loss, which is NaN where it was not measured."""
    figure = Figure(figsize=(6, 4), layout="constrained")
    axes = figure.subplots()
    axes.plot(curve[:, 0], curve[:, 1], linewidth=1, label="Training")
    axes.plot(*curve[np.isfinite(curve[:, 2])][:, [0, 2]].T, ".-", label="Validation")
    axes.set(xlabel="Step", ylabel="Cross-entropy", ylim=(0, None))
    axes.legend()
    return _encoded(figure)


def experts_picture(patches: Sequence[np.ndarray]) -> bytes:
    """A row for each expert with some of its patches, projected along z and on one grey scale."""
    flat = [taken.max(axis=1, initial=-np.inf) if taken.ndim == 4 else taken for taken in patches]
    low, high = np.percentile(np.concatenate(flat), [0.5, 99.5])
    figure = Figure(figsize=(PATCHES_SHOWN + 1.5, len(flat) + 0.4))
    figure.suptitle("Patches of the labelled images by their top expert, the surest first")
    height, width = flat[0].shape[1:]
    rows = np.full((len(flat), height + 2, PATCHES_SHOWN, width + 2), np.nan)
    for row, taken in zip(rows, flat, strict=True):
        row[1:-1, : len(taken), 1:-1] = taken[:PATCHES_SHOWN].swapaxes(0, 1)
    axes = figure.add_axes((0.15, 0.01, 0.84, 0.9), frameon=False, xticks=[])
    extent = 0, PATCHES_SHOWN, len(flat) - 0.5, -0.5
    axes.imshow(rows.reshape(-1, rows[0, 0].size), "gray", vmin=low, vmax=high, extent=extent)
    shares = (len(taken) / sum(map(len, flat)) for taken in flat)
    axes.set_yticks(range(len(flat)), [f"Expert {k}: {s:.0%}" for k, s in enumerate(shares, 1)])
    return _encoded(figure)


def precision_recall_picture(curve: Curve, suffix: str) -> bytes:
    figure = Figure(figsize=(4.5, 4.5), dpi=200, layout="constrained")
    axes = figure.subplots()
    axes.plot(curve.recall, curve.precision)
    title = f"Average precision {curve.average_precision:.3f}"
    axes.set(xlabel="Recall", ylabel="Precision", xlim=(0, 1), ylim=(0, 1.01), title=title)
    return _encoded(figure, suffix)


def map_picture(cells: Map, period: float | None, suffix: str) -> bytes:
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
    return _encoded(figure, suffix)


def _encoded(figure: Figure, suffix: str = ".png") -> bytes:
    kind = suffix[1:].lower()
    metadata = {"Software" if kind == "png" else "Creator": SIGNATURE}
    figure.savefig(buffer := io.BytesIO(), format=kind, metadata=metadata)
    return buffer.getvalue()
