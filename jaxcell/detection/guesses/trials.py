"""A general model, tried on the busiest places of an image."""

import math
import os
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from jaxcell._core import Box, Grid
from jaxcell.detection.search import search_volume
from jaxcell.io import Volume
from jaxcell.io.views import cropped, read_mirrored, resampled
from jaxcell.models import CellSettings, Frame, Model
from jaxcell.models.sample import Sample

# A volume, and the voxel around which to look.
Place = tuple[Volume, np.ndarray]

# Every trial is resampled to this shape, so that all share one compilation.
WINDOW = {2: (320, 320), 3: (32, 80, 80)}
MAX_IMAGES = 4


def a_few[Item](images: Sequence[Item]) -> Sequence[Item]:
    """The few that a guess for all of them is made from."""
    return images[:: math.ceil(len(images) / MAX_IMAGES)]


class Found(NamedTuple):
    """For each cell, its score above the threshold, its radius in µm and its contrast."""

    margin: np.ndarray
    radius: np.ndarray
    contrast: np.ndarray

    @property
    def sureness(self) -> float:
        """The mean margin. Two imagined failures keep a single lucky cell from winning."""
        return float(self.margin.sum() / (len(self.margin) + 2))


def found_at(places: Sequence[Place], model: Model, diameter: float, dark: bool) -> Found:
    grid, window = model.card.grid.for_diameter(diameter), WINDOW[model.card.grid.ndim]
    parts, size = [], model.card.grid.spacing
    for volume, centre in places:
        part = cropped(volume, cube_around(volume, centre, max(window) * grid.spacing[-1]))
        view = resampled(Frame.of(part, grid).turned, grid.spacing)
        start = np.maximum(np.subtract(view.shape, window) // 2, 0)
        there = cropped(view, Box.of(start, start + window).clipped(view.shape))
        trial = Volume.of(read_mirrored(there, Box.whole(window)), size, channels=view.channels)
        cells = search_volume(trial, model, CellSettings(dark=dark))
        margin = cells.score - cells.record["detector"]["threshold"]
        columns = margin, cells.radius_um * diameter / model.card.diameter, cells.contrast
        parts.append(np.array(columns)[:, Box.whole(there.shape).contains(cells.positions)])
    return Found(*np.concatenate(parts, axis=1))


def cube_around(volume: Volume, centre: np.ndarray, side: float) -> Box:
    """What there is of a cube of this side in µm, moved inward at the faces."""
    reach = np.minimum(side / np.array(volume.known_voxel_size), volume.shape)
    start = np.clip(centre - reach / 2, 0, volume.shape - reach)
    return Box.of(start, np.ceil(start + reach)).clipped(volume.shape)


class Roundness(NamedTuple):
    """Within planes, the lesser curvature where both bend down, and where both bend up."""

    bumps: np.ndarray
    pits: np.ndarray


def roundness(sample: Sample) -> list[Roundness]:
    """Of each tile. One core takes as long over them as an accelerator over a gigavoxel."""
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        return list(pool.map(partial(_roundness, grid=sample.grid), sample.tiles))


def _roundness(tile: np.ndarray, grid: Grid) -> Roundness:
    smooth = ndimage.gaussian_filter(tile, 0.2 * np.array(grid.cell), truncate=2.5)
    smooth = np.pad(smooth, [(0, 0)] * (tile.ndim - 2) + [(1, 1)] * 2, "edge")
    dy, dx = grid.spacing[-2:]
    yy = np.diff(smooth[..., 1:-1], 2, axis=-2) * (dx / dy)
    xx = np.diff(smooth[..., 1:-1, :], 2, axis=-1) * (dy / dx)
    across = smooth[..., 2:, :] - smooth[..., :-2, :]
    mean, spread = (yy + xx) / 2, np.hypot((yy - xx) / 2, (across[..., 2:] - across[..., :-2]) / 4)
    return Roundness(*(np.maximum(bend - spread, 0).astype(float) for bend in (-mean, mean)))


def busiest_voxel(sample: Sample, roundness: Iterable[np.ndarray]) -> np.ndarray:
    """Where the sample has the most blobs, and so is unlikely to be empty."""
    best, grid = (-1.0, np.zeros(sample.grid.ndim)), sample.grid
    for box, blobs in zip(sample.boxes, roundness, strict=True):
        activity = ndimage.uniform_filter(blobs, np.ceil(5 * np.array(grid.cell)).astype(int))
        step = np.add(np.unravel_index(activity.argmax(), activity.shape), box.start)
        best = max(best, (activity.max(), grid.to_voxels(step)), key=lambda item: item[0])
    return best[1]
