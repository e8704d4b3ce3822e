"""What a general model needs to know, read from the image: the cells' polarity and size."""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple, TypeVar

import numpy as np
from scipy import ndimage

from jaxcell.detection.frame import Frame, place
from jaxcell.detection.model import Model
from jaxcell.detection.sample import Sample
from jaxcell.detection.search import find_cells
from jaxcell.errors import InputError
from jaxcell.geometry import Box, Grid
from jaxcell.io import Volume, open_image
from jaxcell.io.cache import cached
from jaxcell.io.views import cropped, resampled

Item = TypeVar("Item")

# Noise favours neither side, so dark cells have to win clearly.
DARK_MARGIN = 1.15
# Diameters to try, in the finest voxels.
WIDTHS = {2: np.geomspace(5, 160, 11), 3: np.geomspace(3.5, 80, 10)}
# Every trial is resampled to this shape, so that all share one compilation.
WINDOW = {2: (320, 320), 3: (32, 80, 80)}
MAX_TRIAL_VOXELS = 1 << 25
MAX_IMAGES = 4
# Neighbours and soft rims make a cell measure this share of the diameter that people give.
MEASURED_SHARE = 0.86


def looks_dark(samples: Iterable[Sample]) -> bool:
    """Whether round pits outweigh round bumps. The gaps between cells are not round."""
    bright, dark = 0.0, 0.0
    for grid, _, tiles in samples:
        for tile in tiles:
            bumps, pits = _roundness(tile, grid)
            bright, dark = bright + np.square(bumps).sum(), dark + np.square(pits).sum()
    return bool(dark > DARK_MARGIN * bright)


def _roundness(tile: np.ndarray, grid: Grid) -> tuple[np.ndarray, np.ndarray]:
    """Within planes, the lesser curvature where both bend down, and where both bend up."""
    smooth = ndimage.gaussian_filter(tile, 0.2 * np.array(grid.cell), truncate=2.5)
    smooth = np.pad(smooth, [(0, 0)] * (tile.ndim - 2) + [(1, 1)] * 2, "edge")
    dy, dx = grid.spacing[-2:]
    yy = np.diff(smooth[..., 1:-1], 2, axis=-2) * (dx / dy)
    xx = np.diff(smooth[..., 1:-1, :], 2, axis=-1) * (dy / dx)
    across = smooth[..., 2:, :] - smooth[..., :-2, :]
    mean, spread = (yy + xx) / 2, np.hypot((yy - xx) / 2, (across[..., 2:] - across[..., :-2]) / 4)
    return np.maximum(-mean - spread, 0).astype(float), np.maximum(mean - spread, 0).astype(float)


class _Trial(NamedTuple):
    """How far its cells score above the threshold, and the diameter that they suggest."""

    sureness: float
    diameter: float


def estimate_diameter(volumes: Sequence[Volume], model: Model, dark: bool | None) -> float:
    """Try the model at many sizes, and measure the cells that it finds at the best."""
    places = [_busiest_part(volume, len(some(volumes))) for volume in some(volumes)]
    finest = min(volumes[0].known_voxel_size)
    widest = min(np.sort(np.multiply(v.shape, v.known_voxel_size))[-2] for v, _ in places) / 2
    sizes = [size for size in finest * WIDTHS[volumes[0].ndim] if size <= widest]
    trials = {
        (size, side): _try(places, model, size, side)
        for size in sizes
        for side in ([False, True] if dark is None else [dark])
    }
    (size, side), best = max(
        trials.items(), key=lambda item: item[1].sureness, default=((0, False), _Trial(0, 0))
    )
    # Enlarged noise can pass for small cells, but has no contrast in the image itself.
    if not best.sureness or not any(
        place(v, model.card, size).levels(side).contrast for v, _ in places
    ):
        raise InputError(
            f"A sample of {volumes[0].name} shows no cells to take a size from. "
            "Give --diameter in µm."
        )
    diameter = _try(places, model, max(best.diameter, sizes[0]), side).diameter or best.diameter
    diameter = max(diameter, sizes[0])
    return float(f"{diameter:.3g}")


def _try(
    places: Sequence[tuple[Volume, np.ndarray]], model: Model, diameter: float, dark: bool
) -> _Trial:
    grid, window = model.card.grid.for_diameter(diameter), WINDOW[model.card.grid.ndim]
    margins, radii = [], []
    for volume, centre in places:
        part = cropped(volume, _around(volume, centre, max(window) * grid.spacing[-1]))
        view = resampled(Frame.of(part, grid).turned, grid.spacing)
        start = np.maximum(np.subtract(view.shape, window) // 2, 0)
        voxels = view.read(Box.of(start, start + window).clipped(view.shape))
        filling = [(0, n) for n in np.subtract(window, voxels.shape)]
        trial = open_image(np.pad(voxels, filling, "symmetric"), model.card.grid.spacing)
        cells = find_cells(trial, model, dark=dark)
        real = Box.whole(voxels.shape).contains(cells.positions)
        margins.append(cells.score[real] - model.card.detector.threshold)
        radii.append(cells.radius_um[real] * diameter / model.card.diameter)
    margin, radius = np.concatenate(margins), np.concatenate(radii)
    if not margin.sum() > 0:
        return _Trial(0, 0)
    typical = math.exp(np.average(np.log(radius), weights=margin))
    # Two imagined failures keep a single lucky cell from winning.
    return _Trial(float(margin.sum() / (len(margin) + 2)), 2 * typical / MEASURED_SHARE)


def _around(volume: Volume, centre: np.ndarray, side: float) -> Box:
    """What there is of a cube of this side in µm, moved inward at the faces."""
    reach = np.minimum(side / np.array(volume.known_voxel_size), volume.shape)
    start = np.clip(centre - reach / 2, 0, volume.shape - reach)
    return Box.of(start, np.ceil(start + reach)).clipped(volume.shape)


def _busiest_part(volume: Volume, parts: int) -> tuple[Volume, np.ndarray]:
    """A part that is read once for all trials, and its busiest voxel."""
    centre = _busiest_voxel(cached(volume))
    side = np.multiply(volume.shape, volume.known_voxel_size).max()
    while (box := _around(volume, centre, side)).size > MAX_TRIAL_VOXELS / parts:
        side *= 0.9
    return open_image(volume.read(box), volume.voxel_size), centre - box.start


def _busiest_voxel(volume: Volume) -> np.ndarray:
    """Where the sample has the most small blobs, and so is unlikely to be empty."""
    grid = Grid.for_cells(volume.known_voxel_size, 12 * min(volume.known_voxel_size))
    best, sample = (-1.0, np.zeros(volume.ndim)), Sample.of(volume, grid)
    for box, tile in zip(sample.boxes, sample.tiles, strict=True):
        activity = ndimage.uniform_filter(
            sum(_roundness(tile, grid)), np.ceil(5 * np.array(grid.cell)).astype(int)
        )
        step = np.add(np.unravel_index(activity.argmax(), activity.shape), box.start)
        best = max(best, (activity.max(), grid.to_voxels(step)), key=lambda item: item[0])
    return best[1]


def some(images: Sequence[Item]) -> Sequence[Item]:
    """The few that a guess for all of them is made from."""
    return images[:: math.ceil(len(images) / MAX_IMAGES)]
