"""Cartography: cells binned by their centres."""

from dataclasses import dataclass

import numpy as np

from jaxcell._core import Box, InputError, Lengths, ratio, times
from jaxcell.atlas.searched import Searched

MAX_BINS = 100_000_000


@dataclass(frozen=True, eq=False)
class Map:
    """`values` on bins of `bin_size` µm, from the outer corner of an image of `extent` µm."""

    values: np.ndarray
    bin_size: Lengths
    extent: Lengths
    name: str


def bin_cells(
    positions: np.ndarray,
    extent: Lengths,
    bin_size: Lengths,
    name: str,
    values: np.ndarray | None = None,
    period: float | None = None,
    searched: Searched | None = None,
) -> Map:
    """The "count", the "density" per mm² or mm³, or else the mean of `values`; all in µm.

    A mean leaves out NaN, and is NaN in an empty bin. Values with a `period` are angles. A bin
    that was not `searched` is NaN too.

    >>> bin_cells(np.ones((2, 2)), (4, 8), (4, 4), "hue", np.array([350, 30]), 360).values
    array([[10., nan]], dtype=float32)
    """
    counts = np.maximum(np.ceil(np.divide(extent, bin_size) - 1e-9), 1)
    if counts.prod() > MAX_BINS:
        raise InputError(
            f"Bins of {times(bin_size)} µm make a map of {times(counts)}, and the limit is "
            f"{MAX_BINS:.0e} bins. Give a larger `bin_size`."
        )
    shape = tuple(counts.astype(int).tolist())
    known = np.ones(len(positions), bool) if values is None else np.isfinite(values)
    places = np.floor(positions[known] / bin_size).astype(np.int64)
    flat = np.ravel_multi_index(tuple(places.T), shape, "clip")

    def total(weights: np.ndarray | None = None) -> np.ndarray:
        return np.bincount(flat, weights, int(counts.prod())).reshape(shape)

    result = total().astype(float)
    if values is not None and period:
        angles = values[known] * (2 * np.pi / period)
        mean = np.arctan2(total(np.sin(angles)), total(np.cos(angles))) * (period / 2 / np.pi)
        result = np.where(result > 0, mean % period if period == 360 else mean, np.nan)
    elif values is not None:
        result = total(values[known]) / np.where(result > 0, result, np.nan)
    elif searched:
        shares = searched.shares(Box.whole(shape), bin_size)
        room = shares * np.prod(np.divide(bin_size, 1000)) if name == "density" else np.sign(shares)
        result = ratio(result, room)
    elif name == "density":
        # The last bin along each axis may overhang the image.
        sides = zip(shape, bin_size, extent, strict=True)
        for side in np.ix_(*(np.minimum(b, e - b * np.arange(n)) for n, b, e in sides)):
            result /= side / 1000
    return Map(result.astype(np.float32), bin_size, extent, name)
