"""What a general model needs to know, read from the image: the cells' polarity and size."""

import math
from collections.abc import Iterable, Sequence
from functools import cache
from typing import NamedTuple, TypeVar

import numpy as np
from scipy import ndimage

from jaxcell._core import Box, Grid, InputError, log
from jaxcell.detection.search import search_volume
from jaxcell.io import Volume
from jaxcell.io.cache import cached
from jaxcell.io.views import cropped, resampled
from jaxcell.models import CellSettings, Frame, Model
from jaxcell.models.sample import Sample, read_mirrored

Item = TypeVar("Item")
# A volume, and the voxel around which to look.
Place = tuple[Volume, np.ndarray]

# The model is asked where pits weigh between these shares of the bumps. Grey images can mislead
# further, because most of them are fluorescence.
PLAINLY_BRIGHT, PLAINLY_STAINED, PLAINLY_DARK = 0.55, 3.0, 30.0
TRANSMITTED_IN_NOISE = 20.0
# Of stained tissue's weakest colour: its share of the brightest pixels, and of the strongest one.
LEAST_TRANSMITTED, TINTS = 0.12, (0.35, 0.95)
# Bright cells settle it if they have this contrast, and this share of the dark ones' sureness.
GLOWING, FEW_BRIGHT = 0.6, 0.04
# Diameters to try, in the finest voxels.
WIDTHS = {2: np.geomspace(5, 160, 11), 3: np.geomspace(3.5, 80, 10)}
# Every trial is resampled to this shape, so that all share one compilation.
WINDOW = {2: (320, 320), 3: (32, 80, 80)}
MAX_TRIAL_VOXELS = 1 << 25
MAX_IMAGES = 4
NEARLY_AS_SURE, MEASURINGS = 0.85, 3
# Things this many times as wide as the guess are not the same cells.
OTHER_SIZE = 2.0
# Neighbours and soft rims make a cell measure this share of the diameter that people give.
MEASURED_SHARE = 0.86


def choose_diameter(
    volumes: Sequence[Volume], model: Model | None, cells: CellSettings
) -> float | None:
    """One for all the volumes. None leaves it to a trained model."""
    if cells.diameter is None and model and model.card.is_general:
        return guess_diameter(volumes, model, cells.dark)
    return cells.diameter


def choose_polarity(frames: Iterable[Frame], model: Model | None, dark: bool | None) -> bool:
    """Whether cells are dark. The frames are read only for a guess."""
    if dark is not None or model is None:
        return bool(dark)
    if not model.card.is_general:
        return model.card.dark
    dark = looks_dark(frames, model)
    guess = "dark on light" if dark else "bright on dark"
    log.warning("The cells look %s; `dark=%s` overrides this.", guess, not dark)
    return dark


def looks_dark(frames: Iterable[Frame], model: Model) -> bool:
    """Whether the cells are dark, as in a stained section.

    Pits prove nothing, because fluorescent tissue is full of unstained cells and vessels. But in
    transmitted light nothing is much brighter than the tissue, so where there are many pits, the
    model is asked whether it believes in any bright cells.
    """
    bumps, pits, places = 0.0, 0.0, []
    for frame in frames:
        sample, own = frame.sample, frame.turned
        shapes = [_roundness(tile, sample.grid) for tile in sample.tiles]
        bumps += sum(np.square(each).sum() for each, _ in shapes)
        if _may_be_transmitted(frame):
            pits += sum(np.square(each).sum() for _, each in shapes)
        places.append((own, sample, [each for each, _ in shapes]))
        diameter = frame.grid.diameter
    plainly = PLAINLY_STAINED if own.channels.colour else PLAINLY_DARK
    busiest = cache(lambda: [(v, _busiest_voxel(sample, blobs)) for v, sample, blobs in places])
    is_tinted = own.channels.colour and all(_is_tinted(*place, diameter) for place in busiest())
    if pits >= plainly * bumps or (pits <= PLAINLY_BRIGHT * bumps and not is_tinted):
        return bool(pits > bumps)
    bright, dark = (_found(busiest(), model, diameter, side) for side in (False, True))
    glowing = bright.margin[bright.contrast > GLOWING].sum()
    if not dark.margin.sum():
        return bool(pits > bumps and not glowing)
    if is_tinted:
        return bool(glowing < dark.margin.sum())
    return bool(glowing < FEW_BRIGHT * dark.margin.sum() and (pits > bumps or not glowing))


def _is_tinted(volume: Volume, centre: np.ndarray, diameter: float) -> bool:
    """A stain tints white light, and leaves some of every colour. Fluorescence lacks some."""
    pixels = volume.read(_around(volume, centre, 20 * diameter)).reshape(-1, 3)
    weakest, _, strongest = np.sort(np.median(pixels, axis=0))
    is_lit = weakest > LEAST_TRANSMITTED * np.percentile(pixels, 99.9)
    return bool(is_lit and TINTS[0] * strongest < weakest < TINTS[1] * strongest)


def _may_be_transmitted(frame: Frame) -> bool:
    """Transmitted light is never short of photons. Eight bits hide how many there were."""
    if frame.turned.dtype.base.itemsize == 1:
        return True
    tile = frame.sample.tiles[0].ravel()[: 1 << 18]
    noise = np.median(np.abs(np.diff(tile))) * math.sqrt(math.prod(frame.sample.grid.binning))
    return bool(np.median(np.abs(tile)) > TRANSMITTED_IN_NOISE * noise)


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


def guess_diameter(volumes: Sequence[Volume], model: Model, dark: bool | None) -> float:
    """Try the model at many sizes, and measure the cells that it finds at the best."""
    places = [_busiest_part(volume, len(a_few(volumes))) for volume in a_few(volumes)]
    finest = min(volumes[0].known_voxel_size)
    widest = min(np.sort(np.multiply(v.shape, v.known_voxel_size))[-2] for v, _ in places) / 2
    sizes = [size for size in finest * WIDTHS[volumes[0].ndim] if size <= widest]
    sides = [False, True] if dark is None else [dark]
    trials = {side: [_try(places, model, size, side) for size in sizes] for side in sides}
    side = max(sides, key=lambda side: max(trials[side], default=_Trial(0, 0)))
    size, best = _widest_of_the_best(sizes, trials[side])
    if dark is None and side and best.sureness:  # packed unstained cells pass for dark ones
        side = looks_dark((Frame.for_cells(v, model.card, size) for v, _ in places), model)
        size, best = _widest_of_the_best(sizes, trials[side])
    # Enlarged noise can pass for small cells, but has no contrast in the image itself.
    if not best.sureness or not any(
        Frame.for_cells(volume, model.card, each).levels(side).contrast
        for each in sizes[sizes.index(size) :: -1]
        for volume, _ in places
    ):
        raise InputError(
            f"A sample of {volumes[0].name} shows no cells to take a size from. "
            "Give `diameter` in µm."
        )
    diameter = best.diameter
    for _ in range(MEASURINGS):  # what is measured leans towards the size that was tried
        diameter = _try(places, model, max(diameter, sizes[0]), side).diameter or diameter
    diameter = float(f"{max(diameter, sizes[0]):.3g}")
    for trial in trials[side]:
        if (
            trial.diameter > OTHER_SIZE * diameter
            and trial.sureness > NEARLY_AS_SURE * best.sureness
        ):
            raise InputError(
                f"In {volumes[0].name}, things of {diameter:g} µm and of {trial.diameter:.3g} µm "
                "look as much like cells. Give `diameter` in µm."
            )
    log.warning("The cells' diameter looks like %g µm; `diameter` overrides this.", diameter)
    return diameter


def _widest_of_the_best(sizes: Sequence[float], trials: Sequence[_Trial]) -> tuple[float, _Trial]:
    """Parts of cells, such as nucleoli and knots of processes, pass for small cells."""
    if not trials:
        return 0, _Trial(0, 0)
    index = trials.index(best := max(trials))
    while index + 1 < len(trials) and trials[index + 1].sureness > NEARLY_AS_SURE * best.sureness:
        index += 1
    return sizes[index], trials[index]


class _Found(NamedTuple):
    """For each cell, its score above the threshold, its radius in µm and its contrast."""

    margin: np.ndarray
    radius: np.ndarray
    contrast: np.ndarray


def _found(places: Sequence[Place], model: Model, diameter: float, dark: bool) -> _Found:
    grid, window = model.card.grid.for_diameter(diameter), WINDOW[model.card.grid.ndim]
    parts, size = [], model.card.grid.spacing
    for volume, centre in places:
        part = cropped(volume, _around(volume, centre, max(window) * grid.spacing[-1]))
        view = resampled(Frame.of(part, grid).turned, grid.spacing)
        start = np.maximum(np.subtract(view.shape, window) // 2, 0)
        there = cropped(view, Box.of(start, start + window).clipped(view.shape))
        trial = Volume.of(read_mirrored(there, Box.whole(window)), size, channels=view.channels)
        cells = search_volume(trial, model, CellSettings(dark=dark))
        margin = cells.score - cells.record["detector"]["threshold"]
        columns = margin, cells.radius_um * diameter / model.card.diameter, cells.contrast
        parts.append(np.array(columns)[:, Box.whole(there.shape).contains(cells.positions)])
    return _Found(*np.concatenate(parts, axis=1))


def _try(places: Sequence[Place], model: Model, diameter: float, dark: bool) -> _Trial:
    margin, radius, _ = _found(places, model, diameter, dark)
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


def _busiest_part(volume: Volume, parts: int) -> Place:
    """A part that is read once for all trials, and its busiest voxel."""
    grid = Grid.for_cells(volume.known_voxel_size, 12 * min(volume.known_voxel_size))
    sample = Sample.of(cached(volume), grid)
    centre = _busiest_voxel(sample, (np.add(*_roundness(tile, grid)) for tile in sample.tiles))
    side = np.multiply(volume.shape, volume.known_voxel_size).max()
    while (box := _around(volume, centre, side)).size > MAX_TRIAL_VOXELS / parts:
        side *= 0.9
    return Volume.of(
        volume.read(box), volume.known_voxel_size, channels=volume.channels
    ), centre - box.start


def _busiest_voxel(sample: Sample, roundness: Iterable[np.ndarray]) -> np.ndarray:
    """Where the sample has the most blobs, and so is unlikely to be empty."""
    best, grid = (-1.0, np.zeros(sample.grid.ndim)), sample.grid
    for box, blobs in zip(sample.boxes, roundness, strict=True):
        activity = ndimage.uniform_filter(blobs, np.ceil(5 * np.array(grid.cell)).astype(int))
        step = np.add(np.unravel_index(activity.argmax(), activity.shape), box.start)
        best = max(best, (activity.max(), grid.to_voxels(step)), key=lambda item: item[0])
    return best[1]


def a_few(images: Sequence[Item]) -> Sequence[Item]:
    """The few that a guess for all of them is made from."""
    return images[:: math.ceil(len(images) / MAX_IMAGES)]
