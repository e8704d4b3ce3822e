"""Competitive region growing: each centre's front moves a bin at a time until it meets another."""

import itertools
import math
from functools import partial, reduce

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxcell._core import Grid, Shape, round_up
from jaxcell.peaks import blur, window_maximum
from jaxcell.peaks.arrays import Extent, inside_of
from jaxcell.peaks.scale_space import each_gaussian, gaussian_reach

# In diameters: the farthest that an outline gets from its centre, by rank, and the least.
LONGEST_RADIUS, CORE_RADIUS = {2: 1.5, 3: 1.0}, 0.15
# In diameters: the blur of the image, and the windows of its local top and of a cell nearby.
SMOOTHING, TOP_WINDOW, CELL_WINDOW = 0.06, 0.3, 0.9
# In diameters: what is bright along a line this far to both sides is a stripe or a slope.
LINE_WINDOW = 1.5
# Beside a cell, the top is at least this share of the cell's, so that a ripple is no top.
LEAST_TOP = 0.3
# An outline lies this far from the floor to the top. Cells are dimmer at their rims.
EDGE = 0.44
# A bin through the dimmest place costs this many more than one through the brightest.
DIM_COST = 4.0
# A large cell's front starts ahead by this share of its radius.
HEAD_START = 1.0
SMOOTHING_ROUNDS, GAP_SHARE = 2, 0.6
# A front's cost and its cell share an integer, so that a minimum decides both, and exactly.
CELL_BITS, UNREACHED, UNIT_COST = 17, 1 << 30, 12
MAX_CELLS = (1 << CELL_BITS) - 1


def rounds_of(grid: Grid) -> int:
    return math.ceil(LONGEST_RADIUS[grid.ndim] * max(grid.cell))


def growth_reach(grid: Grid) -> Shape:
    """How far away a centre or the map can be, and still decide which cell a bin belongs to."""
    return round_up(rounds_of(grid) + SMOOTHING_ROUNDS + CORE_RADIUS * np.array(grid.cell), 1)


def contrast_reach(grid: Grid, dark: bool) -> Shape:
    lines = np.multiply(_window(LINE_WINDOW, grid), (0, 1, 1)[-grid.ndim :])
    floor = np.array(_window(CELL_WINDOW, grid)) if dark else lines
    return round_up(floor + gaussian_reach(_sigmas(grid)) + _window(CELL_WINDOW, grid), 1)


def _sigmas(grid: Grid) -> np.ndarray:
    return SMOOTHING * np.array([grid.cell])


def _window(diameters: float, grid: Grid) -> Shape:
    return round_up(diameters * np.array(grid.cell), 1)


@partial(jax.jit, static_argnames=("grid", "dark"))
def local_contrast(image: Array, extent: Extent, grid: Grid, dark: bool = False) -> Array:
    """Bright cells on a scale from the floor nearby to the top nearby, with 0.5 at the outline.

    Fluorescence is lit unevenly and in stripes, so its floor follows whatever runs on along a row
    or a column. A section whose cells were `dark` is lit evenly, and there that would be cells.
    """
    smooth = blur(image, each_gaussian(_sigmas(grid))[0], extent)
    inside = inside_of(image.shape, extent)

    def highest(values: Array, radii: Shape) -> Array:
        return window_maximum(jnp.where(inside, values, -jnp.inf), radii)

    near, far = _window(TOP_WINDOW, grid), _window(CELL_WINDOW, grid)
    if dark:
        flat = smooth + highest(-smooth, far)
    else:
        lines = np.diag(_window(LINE_WINDOW, grid))[-2:].tolist()
        flat = smooth + jnp.minimum(*(highest(-smooth, tuple(line)) for line in lines))
    top = jnp.maximum(highest(flat, near), LEAST_TOP * highest(flat, far))
    return jnp.where(inside, flat / jnp.maximum(top, 1e-30) + 0.5 - EDGE, 0)


def core_offsets(grid: Grid) -> np.ndarray:
    """The bins around a centre that count as inside a cell, whatever the map says."""
    half = np.floor(CORE_RADIUS * np.array(grid.cell)).astype(int)
    offsets = np.argwhere(np.ones(2 * half + 1)) - half
    return offsets[np.linalg.norm(offsets / np.array(grid.cell), axis=1) <= CORE_RADIUS]


def _shifted(padded: Array, offset: Shape) -> Array:
    """From an array padded by 1, each bin's neighbour."""
    return padded[tuple(slice(1 + o, n - 1 + o) for o, n in zip(offset, padded.shape, strict=True))]


@partial(jax.jit, static_argnames="grid")
def grow(cellness: Array, extent: Extent, seeds: Array, radii: Array, grid: Grid) -> Array:
    """Label each bin with the seed, from 1, whose front gets there at the least cost.

    Fronts stay where `cellness` is above a half, and move faster the nearer it is to 1. `seeds`
    are in bins, and `radii` in µm; rows past `extent` are ignored. Ties go to the earlier seed.
    """
    ndim, finest = grid.ndim, min(grid.spacing)
    cores = (seeds[:, None] + core_offsets(grid)).reshape(-1, ndim)
    allowed = (
        (cellness > 0.5).at[tuple(cores.T)].set(True, mode="drop", wrap_negative_indices=False)
    )
    allowed &= inside_of(cellness.shape, extent)
    slowness = UNIT_COST * (1 + DIM_COST * jnp.clip(2 * (1 - cellness), 0, 1))
    lag = HEAD_START * UNIT_COST * jnp.clip(grid.diameter - radii, 0, grid.diameter) / finest
    starts = (lag.astype(jnp.int32) << CELL_BITS) + jnp.arange(1, len(seeds) + 1)
    fronts = jnp.full(cellness.shape, UNREACHED).at[tuple(seeds.T)].min(starts, mode="drop")
    is_seed, numbers = fronts < UNREACHED, fronts & MAX_CELLS

    by_length: dict[float, list[Shape]] = {}
    for offset in itertools.product((-1, 0, 1), repeat=ndim):
        length = round(float(np.linalg.norm(np.multiply(offset, grid.spacing))) / finest, 2)
        by_length.setdefault(length, []).append(offset)
    del by_length[0]
    # No front enters a seed, or a cell could lose its own centre.
    open_bins = allowed & ~is_seed

    def advance(_: Array, fronts: Array) -> Array:
        padded, best = jnp.pad(fronts, 1, constant_values=UNREACHED), fronts
        for length, offsets in by_length.items():
            cost = jnp.minimum(length * slowness, 4000).astype(jnp.int32) << CELL_BITS
            best = jnp.minimum(
                best, reduce(jnp.minimum, map(partial(_shifted, padded), offsets)) + cost
            )
        return jnp.where(open_bins, best, fronts)

    fronts = lax.fori_loop(0, rounds_of(grid), advance, fronts)
    labels = jnp.where(fronts < UNREACHED, fronts & MAX_CELLS, 0)
    # Without this, the reach would be a square.
    axes = zip(jnp.indices(labels.shape, sparse=True), seeds.T, grid.cell, strict=True)
    far = sum(((along - centre[labels - 1]) / width) ** 2 for along, centre, width in axes)
    labels = jnp.where(far <= LONGEST_RADIUS[ndim] ** 2, labels, 0)

    def smooth(_: Array, labels: Array) -> Array:
        return jnp.where(is_seed, numbers, _majority(labels, extent, grid))

    return lax.fori_loop(0, SMOOTHING_ROUNDS, smooth, labels)


def _majority(labels: Array, extent: Extent, grid: Grid) -> Array:
    """The commonest cell around each bin, along the axes on which a cell is several wide.

    The background has no vote, or small cells would melt away. It yields where it is a thin gap.
    """
    spans = [(-1, 0, 1) if width >= 5 else (0,) for width in grid.cell]
    offsets = list(itertools.product(*spans))
    padded = jnp.pad(labels, 1)
    around = [_shifted(padded, offset) for offset in offsets]

    def votes_for(label: Array) -> Array:
        return jnp.where(label > 0, sum(other == label for other in around), 0)

    best, most = labels, votes_for(labels)
    for offset, rival in zip(offsets, around, strict=True):
        if np.abs(offset).sum() == 1:
            votes = votes_for(rival)
            best, most = jnp.where(votes > most, rival, best), jnp.maximum(votes, most)
    is_gap = sum(other > 0 for other in around) >= GAP_SHARE * len(around)
    return jnp.where((labels > 0) | (is_gap & inside_of(labels.shape, extent)), best, 0)


def flood(cellness: np.ndarray, seeds: np.ndarray, grid: Grid) -> np.ndarray:
    """scikit-image's seeded watershed, within the same mask and reach as `grow`."""
    from skimage.segmentation import watershed

    cores = (seeds[:, None] + core_offsets(grid)).reshape(-1, grid.ndim)
    allowed, markers = cellness > 0.5, np.zeros(cellness.shape, np.int32)
    allowed[tuple(cores[((cores >= 0) & (cores < cellness.shape)).all(axis=1)].T)] = True
    markers[tuple(seeds.T)] = np.arange(1, len(seeds) + 1)
    labels = watershed(-cellness, markers, mask=allowed)
    bins = np.argwhere(labels)
    away = np.linalg.norm((bins - seeds[labels[tuple(bins.T)] - 1]) / grid.cell, axis=1)
    labels[tuple(bins[away > LONGEST_RADIUS[grid.ndim]].T)] = 0
    return labels
