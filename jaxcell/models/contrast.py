"""Brightness over the tissue nearby, which no gain and no distant cell can change.

All of it works within planes, along the last two axes of a NumPy or JAX array.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from jaxcell._core import Box, Channels, Grid, Shape
from jaxcell._core.compiling import Numeric, computed_once
from jaxcell._core.geometry import bin_voxels
from jaxcell.peaks.arrays import Scalar

# In diameters: the side of a pool, and the distance over which noise is measured.
POOL, LAG = 0.6, 1 / 6
# The tissue's level is the median of the pools this far to each side.
REACH = 4
# Exchanges that leave the median of nine in the middle.
EXCHANGES = (
    *((1, 2), (4, 5), (7, 8), (0, 1), (3, 4), (6, 7), (1, 2), (4, 5), (7, 8), (0, 3)),
    *((5, 8), (4, 7), (3, 6), (1, 4), (2, 5), (4, 7), (4, 2), (6, 4), (4, 2)),
)
# Light below this many deviations of the noise counts linearly, and not as a ratio. In a
# stained section only the cells come near it, and their darkness is what tells them.
NOISE_FLOOR, DARK_FLOOR = 4.0, 1.0
# A colour that is all but absent holds the others' compression artefacts.
COLOUR_FLOOR = 0.3
# The depth of a hole says nothing about cells.
DEEPEST = -1.5
# Pools whose levels differ by this share begin to count as an edge, and at twice that they are one.
EDGE = 0.15
# Brings a faint cell to about 1.
INPUT_GAIN = 2.0


class Pooling(NamedTuple):
    """Pools of `size` bins along y and x, on a grid from the volume's first bin."""

    size: Shape
    lag: Shape

    @classmethod
    def of(cls, grid: Grid, voxels: bool = False) -> "Pooling":
        """In bins of the grid, or else in its `voxels`."""
        cell, each = np.array(grid.cell[-2:]), grid.binning[-2:] if voxels else 1
        size, lag = (
            np.maximum(np.rint(share * cell), 1).astype(int) * each for share in (POOL, LAG)
        )
        return cls(tuple(size.tolist()), tuple(lag.tolist()))

    def pools(self, shape: Shape) -> Shape:
        """So many cover a box of this shape, wherever it starts."""
        return tuple((n - 2) // p + 2 for n, p in zip(shape[-2:], self.size, strict=True))

    def phase(self, box: Box) -> np.ndarray:
        """How far into its first pool a box starts."""
        return np.mod(box.start[-2:], self.size).astype(np.int32)

    def around(self, box: Box) -> Box:
        """All that the contrast in a box depends on. Its shape follows from the box's."""
        start = box.start[-2:] - self.phase(box) - np.multiply(self.size, REACH + 1)
        stop = start + np.add(self.pools(box.shape), 2 * REACH + 2) * self.size + self.lag
        return Box.of((*box.start[:-2], *start), (*box.stop[:-2], *stop))

    def inner(self, wide: Numeric, shift: int = 0) -> Numeric:
        """Of the bins `around` a box, the whole pools that cover it; or those `shift` along x."""
        (top, left), (dy, dx) = np.multiply(self.size, REACH + 1), self.lag
        return wide[..., top : -top - dy, left + shift : shift - left - dx]


class Tissue(NamedTuple):
    """For each pool: the light, the deviation of one bin and of the pools' means, and its mean."""

    level: Numeric
    noise: Numeric
    texture: Numeric
    mean: Numeric


def measure_tissue(wide: Numeric, pooling: Pooling) -> Tissue:
    """From the bins `around` a box, for its pools and one more on each side.

    Medians pass over cells, holes and specks, and follow the edge of a tile or of the tissue.
    """
    xp, (dy, dx) = wide.__array_namespace__(), pooling.lag

    def pooled(values: Numeric) -> Numeric:
        return computed_once(bin_voxels(values, (1,) * (values.ndim - 2) + pooling.size))

    def median(values: Numeric) -> Numeric:
        return computed_once(_running_median(computed_once(_running_median(values, -2)), -1))

    # Differences along both axes are blind to stripes and slopes.
    down = wide[..., dy:, :] - wide[..., :-dy, :]
    noise = pooled(xp.abs(down[..., dx:] - down[..., :-dx])) * math.sqrt(math.pi / 8)
    means = pooled(wide[..., :-dy, :-dx])
    down = means[..., 1:, :] - means[..., :-1, :]
    texture = xp.abs(down[..., 1:] - down[..., :-1]) / (2 * 0.6745)
    texture = xp.pad(texture, [(0, 0)] * (wide.ndim - 2) + [(0, 1)] * 2)
    own = means[..., REACH:-REACH, REACH:-REACH]
    return Tissue(median(means), median(noise), median(computed_once(texture)), own)


def _running_median(values: Any, axis: int) -> Numeric:
    xp, count = values.__array_namespace__(), values.shape[axis] - 2 * REACH
    behind = (slice(None),) * (-1 - axis)
    near = [values[(..., slice(i, i + count), *behind)] for i in range(2 * REACH + 1)]
    for i, j in EXCHANGES:
        near[i], near[j] = xp.minimum(near[i], near[j]), xp.maximum(near[i], near[j])
    return near[REACH]


def spread(
    pools: Numeric,
    pooling: Pooling,
    choose: Callable[[Numeric, Numeric], Numeric] | None = None,
) -> Numeric:
    """A value of `Tissue` at each of the `inner` bins, from the four pools around it.

    It is interpolated between them, or else is the one that `choose` takes of each pair.
    """
    xp = pools.__array_namespace__()

    def along(values: Numeric, axis: int) -> Numeric:
        size, behind = pooling.size[axis], (slice(None),) * (-1 - axis)
        share = ((np.arange(size) + size // 2 - (size - 1) / 2) / size).astype(np.float32)
        share = share.reshape(-1, *(1,) * len(behind))
        first, second = (values[(..., s, None, *behind)] for s in (slice(-1), slice(1, None)))
        if choose:
            mixed = xp.broadcast_to(
                choose(first, second), np.broadcast_shapes(first.shape, share.shape)
            )
        else:
            mixed = first + (second - first) * share
        mixed = computed_once(mixed).reshape(*values.shape[:axis], -1, *values.shape[axis:][1:])
        return mixed[(..., slice(size - size // 2, -(size // 2) or None), *behind)]

    return along(along(pools, -1), -2)


def level_under(light: Numeric, floor: Numeric, level_at: Callable[..., Numeric]) -> Numeric:
    """The tissue's level at each bin. `level_at` spreads it, and takes a `choose`.

    Across the edge of a tile or of the tissue, an interpolated level would leave a bright rim.
    There each bin takes the level nearest to its own light.
    """
    xp = light.__array_namespace__()
    smooth, low, high = (level_at(choose=choose) for choose in (None, xp.minimum, xp.maximum))
    is_edge = xp.clip((high - low) / (xp.abs(high) + floor) / EDGE - 1, 0, 1)
    return smooth + is_edge * (xp.clip(light, low, high) - smooth)


def floor_of(tissue: Tissue, least: Scalar, sign: Scalar, channels: Channels) -> Numeric:
    """The light below which a ratio means nothing. The channels lie along the first axis."""
    xp = tissue.level.__array_namespace__()
    floor = xp.maximum(
        xp.where(sign < 0, DARK_FLOOR * tissue.noise, NOISE_FLOOR * tissue.noise), least
    )
    if channels.colour:
        floor = xp.maximum(floor, COLOUR_FLOOR * (tissue.level.max(axis=0) - tissue.level))
    return xp.maximum(floor, 1e-5 * xp.abs(tissue.level) + 1e-15)


def log_contrast(light: Numeric, level: Numeric, floor: Numeric, sign: Scalar) -> Numeric:
    """asinh(light / floor) - asinh(level / floor): well above the floor, the log of their ratio.

    Both are counted from the camera's black. A `sign` of -1 makes it a stain's optical density.

    >>> round(float(log_contrast(np.array(300.0), np.array(100.0), 1.0, 1)), 2)
    1.1
    """
    xp = light.__array_namespace__()

    def exp_of_asinh(x: Numeric) -> Numeric:
        x = xp.clip(x / floor, -3, 1e9)
        return x + xp.sqrt(x * x + 1)

    return xp.maximum(sign * xp.log(exp_of_asinh(light) / exp_of_asinh(level)), DEEPEST)


def strongest(contrasts: Numeric, channels: Channels, sign: Scalar) -> Numeric:
    """The greatest contrast in a signal channel, less what the autofluorescence shows too.

    A stain's colours are averaged instead, because the one that it absorbs most saturates.
    """
    xp, best = contrasts.__array_namespace__(), contrasts[0]
    for i in range(1, len(channels.weights)):
        best = xp.maximum(best, contrasts[i])
    if channels.colour:
        return xp.where(sign < 0, channels.grey(contrasts), best)
    return best if channels.background is None else best - xp.maximum(contrasts[-1], 0)


def network_inputs(contrasts: Numeric, channels: Channels, sign: Scalar, count: int) -> Numeric:
    """From the channels along the first axis, `count` inputs along the last; one needs no axis.

    The first is all that a network of one input sees, so training can start from such a one. The
    others are how each further signal differs from the first, and the autofluorescence.
    """
    xp, first = contrasts.__array_namespace__(), strongest(contrasts, channels, sign)
    if count == 1:
        return INPUT_GAIN * first
    signals = len(channels.weights)
    others = (contrasts[i] - contrasts[0] if i < signals else contrasts[i] for i in range(1, count))
    return INPUT_GAIN * xp.stack([first, *others], axis=-1)
