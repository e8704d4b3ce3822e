"""What a ratio needs to know of the camera: the value of no light, and the least that is light."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jaxcell.contrast import REACH, Pooling, Tissue, measure_tissue
from jaxcell.geometry import Box, Grid

# What nearly every sCMOS camera adds to each pixel, in grey levels.
USUAL_OFFSET = 100
# No real light is this many times its noise, or its texture; a photon gives at least 1/4 level.
MOST_IN_NOISE, MOST_IN_TEXTURE, PHOTONS_IN_A_LEVEL, MOST_IN_SHOT_NOISE = 30, 60, 4, 300
PLAINLY_ADDED, LIKELY_IN_NOISE = 4, 8
MAX_STEPS = 1 << 19


class Camera(NamedTuple):
    """`offset` is the usual one or 0, in grey levels. `black` may lie above it, or below 0."""

    offset: int
    black: float
    least: float


def grey_step(values: np.ndarray) -> float:
    """The distance between grey levels: next to 0 unless the values are scaled integers."""
    gaps = np.diff(np.unique(values.astype(float)))
    return float(gaps.min()) if len(gaps) else 0.0


def estimate_camera(
    tiles: Sequence[np.ndarray],
    grid: Grid,
    step: float,
    offset: int | None = None,
    dark: bool = False,
) -> Camera:
    """From binned tiles of one channel. An `offset` that is known holds unless they are darker.

    The offset is taken to be the usual one or none, and not fitted, because a fit would differ
    from animal to animal. It is the usual one if the darkest tissue is too quiet to be all light.
    """
    tiles = [_part(tile, MAX_STEPS // len(tiles)) for tile in tiles]
    changes = np.concatenate([np.abs(np.diff(tile)).ravel()[::7] for tile in tiles])
    changes = changes[changes > 0]
    least = max(2 * step, 0.1 * float(np.quantile(changes, 0.9)) if len(changes) else 0)
    level, noise, texture = np.concatenate([_tissue(tile, grid) for tile in tiles], axis=1)
    if not len(level):
        return Camera(offset or 0, 0.0, least)
    darkest, dim = np.quantile(level, [0.01, 0.25]).tolist()
    # The quietest, because the edges of cells pass for noise.
    noise, texture = np.quantile(noise[level <= dim], 0.1), np.median(texture[level <= dim])
    noise *= math.sqrt(math.prod(grid.binning))
    step = max(step, 1e-9 * noise)
    if offset is None:
        offset = USUAL_OFFSET * ((dim - noise**2 / step) / step > USUAL_OFFSET / 2)
    offset *= darkest > 0.95 * offset * step
    black = min(offset * step, darkest)
    if darkest > 256 * step:  # something larger was added, as to signed or inverted values
        shot = min(PHOTONS_IN_A_LEVEL * noise**2 / step, MOST_IN_SHOT_NOISE * noise)
        light = max(shot, MOST_IN_NOISE * noise, 0 if dark else MOST_IN_TEXTURE * texture)
        if darkest > PLAINLY_ADDED * light:  # then the likely light, and not the most
            light = min(max(shot / PHOTONS_IN_A_LEVEL, LIKELY_IN_NOISE * noise), light)
        lowest = min(float(tile.min(initial=np.inf, where=tile != 0)) for tile in tiles)
        black = max(black, min(darkest - light, lowest))
    return Camera(int(offset), float(black), least)


def _part(tile: np.ndarray, steps: int) -> np.ndarray:
    """Some whole planes of a stack."""
    return tile[:: -(-tile.size // steps)] if tile.ndim == 3 else tile


def _tissue(tile: np.ndarray, grid: Grid) -> np.ndarray:
    """The rows of `Tissue`, wherever it is clear of padding."""
    pooling, whole = Pooling.of(grid)._replace(lag=(1, 1)), Box.whole(tile.shape)
    if min(np.floor_divide(tile.shape[-2:], pooling.size)) > 4 * REACH:
        height, width = np.subtract(tile.shape[-2:], pooling.lag) // pooling.size * pooling.size
        wide = tile[..., : height + pooling.lag[0], : width + pooling.lag[1]]
    else:
        around = pooling.around(whole)
        more = zip(np.negative(around.start), np.subtract(around.stop, whole.stop), strict=True)
        wide = np.pad(tile, list(more), "symmetric")
    tissue: Tissue = measure_tissue(np.where(wide == 0, np.float32("nan"), wide), pooling)
    return np.array(tissue)[:, tissue.noise > 0]
