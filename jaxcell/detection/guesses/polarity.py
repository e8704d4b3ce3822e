"""Whether cells are brighter or darker than the tissue."""

import math
from collections.abc import Iterable
from functools import cache

import numpy as np

from jaxcell._core import log
from jaxcell.detection.guesses.trials import (
    busiest_voxel,
    cube_around,
    found_at,
    roundness,
)
from jaxcell.io import Volume
from jaxcell.models import Frame, Model

# The model is asked where pits weigh between these shares of the bumps. Grey images can mislead
# further, because most of them are fluorescence.
PLAINLY_BRIGHT, PLAINLY_STAINED, PLAINLY_DARK = 0.55, 3.0, 30.0
TRANSMITTED_IN_NOISE = 20.0
# Of stained tissue's weakest colour: its share of the brightest pixels, and of the strongest one.
LEAST_TRANSMITTED, TINTS = 0.12, (0.35, 0.95)
# Bright cells settle it if they have this contrast, and this share of the dark ones' sureness.
GLOWING, FEW_BRIGHT = 0.6, 0.04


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
        tiles = roundness(sample)
        bumps += sum(np.square(tile.bumps).sum() for tile in tiles)
        if _may_be_transmitted(frame):
            pits += sum(np.square(tile.pits).sum() for tile in tiles)
        places.append((own, sample, [tile.bumps for tile in tiles]))
        diameter = frame.grid.diameter
    plainly = PLAINLY_STAINED if own.channels.colour else PLAINLY_DARK
    busiest = cache(lambda: [(v, busiest_voxel(sample, blobs)) for v, sample, blobs in places])
    is_tinted = own.channels.colour and all(_is_tinted(*place, diameter) for place in busiest())
    if pits >= plainly * bumps or (pits <= PLAINLY_BRIGHT * bumps and not is_tinted):
        return bool(pits > bumps)
    bright, dark = (found_at(busiest(), model, diameter, side) for side in (False, True))
    glowing = bright.margin[bright.contrast > GLOWING].sum()
    if not dark.margin.sum():
        return bool(pits > bumps and not glowing)
    if is_tinted:
        return bool(glowing < dark.margin.sum())
    return bool(glowing < FEW_BRIGHT * dark.margin.sum() and (pits > bumps or not glowing))


def _is_tinted(volume: Volume, centre: np.ndarray, diameter: float) -> bool:
    """A stain tints white light, and leaves some of every colour. Fluorescence lacks some."""
    pixels = volume.read(cube_around(volume, centre, 20 * diameter)).reshape(-1, 3)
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
