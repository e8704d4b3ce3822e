"""Plates of coronal sections through a map in the atlas."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from matplotlib.figure import Figure
from scipy import ndimage

from jaxcell.reporting.fields import borders_of
from jaxcell.reporting.style import for_paper
from jaxcell.statistics.heatmaps import effects_by_region

ROWS, COLUMNS = 3, 4
# Borders are drawn on a finer grid than the map's, so that they are thin.
FINER, MOST_DOUBLINGS = 4, 3


class Backdrop(NamedTuple):
    """The template and the regions on the maps' grid, whose `step` is in µm."""

    template: np.ndarray
    regions: np.ndarray
    step: float


def _planes(regions: np.ndarray, wanted: list[int]) -> list[int]:
    """Evenly through the brain, with the nearest ones moved to those that are `wanted`."""
    first, *_, last = np.repeat(np.flatnonzero(regions.any(axis=(1, 2))), 2)
    planes, free = np.linspace(first, last, ROWS * COLUMNS + 2)[1:-1], np.ones(ROWS * COLUMNS, bool)
    for plane in list(dict.fromkeys(wanted))[: ROWS * COLUMNS // 2]:
        nearest = np.where(free, np.abs(planes - plane), np.inf).argmin()
        planes[nearest], free[nearest] = plane, False
    return sorted(planes.round().astype(int).tolist())


@for_paper
def plate_picture(
    values: np.ndarray,
    backdrop: Backdrop,
    title: str,
    label: str,
    limits: tuple[float, float],
    clusters: np.ndarray | None = None,
) -> Figure:
    """Limits around 0 give two colours. `clusters` are numbered from 1, and outlined."""
    height, width = values.shape[1:]
    figure = Figure((7.2, 0.5 + 1.6 * ROWS * height / width))
    panels = figure.subplots(ROWS, COLUMNS).ravel()
    found = range(1, 1 if clusters is None else clusters.max() + 1)
    middles = [round(ndimage.center_of_mass(clusters == n)[0]) for n in found[: ROWS * COLUMNS]]
    colours, frame = "RdBu_r" if limits[0] < 0 else "magma", (0, width, height, 0)
    for axes, z in zip(panels, _planes(backdrop.regions, middles), strict=True):
        grey = np.where(backdrop.regions[z] > 0, backdrop.template[z], np.nan)
        axes.imshow(grey, "gray", extent=frame, vmin=0, vmax=backdrop.template.max())
        image = axes.imshow(
            values[z], colours, extent=frame, vmin=limits[0], vmax=limits[1], alpha=0.85
        )
        fine = backdrop.regions[z].repeat(FINER, 0).repeat(FINER, 1)
        borders = np.where(borders_of(fine), 0.0, np.nan)
        axes.imshow(
            borders, "gray" if limits[0] < 0 else "gray_r", extent=frame, vmin=0, vmax=1, alpha=0.35
        )
        if clusters is not None and clusters[z].any():
            axes.contour(
                clusters[z] > 0,
                [0.5],
                colors="black",
                linewidths=0.9,
                extent=(0, width, 0, height),
                origin="lower",
            )
        axes.set_title(f"{(z + 0.5) * backdrop.step / 1000:.2f} mm", size=7, pad=1)
        axes.set_axis_off()
    figure.suptitle(
        f"{title}\nSections by their distance from the front, with the brain's right on the left",
        size=8,
    )
    figure.colorbar(image, ax=panels, label=label, shrink=0.7)
    return figure


def _top(*maps: np.ndarray) -> float:
    known = np.abs(np.concatenate([each[np.isfinite(each)] for each in maps]))
    return float(np.percentile(known, 99.9) or 1) if known.size else 1.0


def density_plates(
    means: dict[str, np.ndarray], backdrop: Backdrop
) -> Iterator[tuple[str, Figure]]:
    """On one scale."""
    limits = 0, _top(*means.values())
    for name, mean in means.items():
        yield name, plate_picture(mean, backdrop, f"The mean of {name}", "Cells per mm³", limits)


def comparison_plates(
    means: dict[str, np.ndarray], clusters: np.ndarray, backdrop: Backdrop
) -> Iterator[tuple[str, Figure]]:
    (a, first), (b, second) = means.items()
    top, title = _top(second - first), f"{b} − {a}. Significant clusters are outlined"
    yield (
        "difference",
        plate_picture(second - first, backdrop, title, "Cells per mm³", (-top, top), clusters),
    )
    effects = effects_by_region(first, second, backdrop.regions).clip(
        -MOST_DOUBLINGS, MOST_DOUBLINGS
    )
    top, label = max(_top(effects), 1), f"Density, log₂({b} / {a})"
    yield "regions", plate_picture(effects, backdrop, "Each region's effect", label, (-top, top))
