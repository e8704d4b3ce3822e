"""How far a long focus draws cells out along z. A model would count each streak several times."""

from collections.abc import Iterable, Iterator

import numpy as np

from jaxcell._core import log, tiles_of
from jaxcell.detection.guesses.trials import Place, busiest_voxel, found_at, roundness
from jaxcell.io.views import unstretched
from jaxcell.models import CellSettings, Frame, Model

# So many of the strongest blobs are followed, each from a column so many diameters wide.
FOLLOWED, COLUMN = 30, 4
# A model copes with cells that stay bright for less than this, in diameters and in planes.
LONG, FEW_PLANES = 1.75, 4
STRETCHES = (1.0, 2.0, 4.0)
# A longer stretch has to make the model this many times as sure. Guesses then rarely differ
# between animals, and vessels or dust in every plane change nothing.
PLAINLY_SURER = 1.2


def choose_stretch(
    frames: Iterable[Frame], model: Model | None, cells: CellSettings
) -> float | None:
    """One for all the frames. None leaves it to a trained model, and otherwise means 1."""
    is_asked = cells.stretch is None and model and model.card.is_general and not cells.dark
    if not (model and is_asked and model.card.grid.ndim == 3):
        return cells.stretch
    places = list[Place]()
    for frame in frames:
        sample, diameter = frame.sample, frame.grid.diameter
        blobs = [tile.bumps for tile in roundness(sample)]
        own = list(_lengths(blobs, round(COLUMN * sample.grid.cell[-1])))
        if frame.order[0] == 0 and np.median(own) >= max(LONG * sample.grid.cell[0], FEW_PLANES):
            places.append((frame.turned, busiest_voxel(sample, blobs)))
    if not places:
        return None

    def sureness(stretch: float) -> float:
        seen = [(unstretched(volume, stretch), centre) for volume, centre in places]
        return found_at(seen, model, diameter, False).sureness

    stretch = max(STRETCHES, key=lambda s: sureness(s) / PLAINLY_SURER ** STRETCHES.index(s))
    if stretch == 1:
        return None
    log.warning(
        "The cells look %g times as long along z as across; `stretch` overrides this.", stretch
    )
    return stretch


def _lengths(blobs: list[np.ndarray], side: int) -> Iterator[int]:
    """For the strongest blobs of some tiles, the planes beside their own in which they go on."""
    tops = []
    for number, tile in enumerate(blobs):
        for box in tiles_of(tile.shape, (len(tile), side, side)):
            top = np.add(np.unravel_index(tile[box.slices].argmax(), box.shape), box.start)
            tops.append((tile[tuple(top)], number, *top))
    for height, number, z, y, x in sorted(tops)[-FOLLOWED:]:
        ways = blobs[number][z + 1 :], blobs[number][:z][::-1]
        yield sum(_followed(planes, y, x, height / 2) for planes in ways)


def _followed(planes: np.ndarray, y: int, x: int, least: float) -> int:
    """How many planes a blob lasts for. It may drift, as under a tilted sheet."""
    for count, plane in enumerate(planes):
        top, left = max(y - 1, 0), max(x - 1, 0)
        near = plane[top : y + 2, left : x + 2]
        if near.max() <= least:
            return count
        y, x = np.add(np.unravel_index(near.argmax(), near.shape), (top, left))
    return len(planes)
