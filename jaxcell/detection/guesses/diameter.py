"""How wide the cells are."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jaxcell._core import Grid, InputError, log
from jaxcell.detection.guesses.polarity import looks_dark
from jaxcell.detection.guesses.trials import (
    Place,
    a_few,
    busiest_voxel,
    cube_around,
    found_at,
    roundness,
)
from jaxcell.io import Volume
from jaxcell.io.cache import cached
from jaxcell.models import CellSettings, Frame, Model
from jaxcell.models.sample import Sample

# Diameters to try, in the finest voxels.
WIDTHS = {2: np.geomspace(5, 160, 11), 3: np.geomspace(3.5, 80, 10)}
MAX_TRIAL_VOXELS = 1 << 25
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


class _Trial(NamedTuple):
    """How far its cells score above the threshold, and the diameter that they suggest."""

    sureness: float
    diameter: float


def guess_diameter(volumes: Sequence[Volume], model: Model, dark: bool | None) -> float:
    """Try the model at many sizes, and measure the cells that it finds at the best."""
    places = [_busiest_part(volume, len(a_few(volumes))) for volume in a_few(volumes)]
    finest = min(volumes[0].known_voxel_size)
    widest = min(np.sort(np.multiply(v.shape, v.known_voxel_size))[-2] for v, _ in places) / 2
    sizes = [size for size in (finest * WIDTHS[volumes[0].ndim]).tolist() if size <= widest]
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


def _try(places: Sequence[Place], model: Model, diameter: float, dark: bool) -> _Trial:
    found = found_at(places, model, diameter, dark)
    if not found.sureness > 0:
        return _Trial(0, 0)
    typical = math.exp(np.average(np.log(found.radius), weights=found.margin))
    return _Trial(found.sureness, 2 * typical / MEASURED_SHARE)


def _busiest_part(volume: Volume, parts: int) -> Place:
    """A part that is read once for all trials, and its busiest voxel."""
    grid = Grid.for_cells(volume.known_voxel_size, 12 * min(volume.known_voxel_size))
    sample = Sample.of(cached(volume), grid)
    centre = busiest_voxel(sample, (tile.bumps + tile.pits for tile in roundness(sample)))
    side = np.multiply(volume.shape, volume.known_voxel_size).max()
    while (box := cube_around(volume, centre, side)).size > MAX_TRIAL_VOXELS / parts:
        side *= 0.9
    return Volume.of(
        volume.read(box), volume.known_voxel_size, channels=volume.channels
    ), centre - box.start
