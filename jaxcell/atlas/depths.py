"""Depth in a cortex, and the borders between layers that the density over it suggests."""

import numpy as np
from scipy import ndimage, special

from jaxcell._core import Lengths

# An edge of the mask is a surface, and no cut side, if it faces within 45° of straight out.
FACING = 0.7
MAX_LAYERS_PROPOSED = 10


def depth_along(tissue: np.ndarray, step: Lengths, axis: int, backwards: bool) -> np.ndarray:
    """In µm from where the tissue starts."""
    flips = (axis,) if backwards else ()
    return np.flip(np.flip(tissue, flips).cumsum(axis) - 0.5, flips) * step[axis]


def depth_between_surfaces(layers: np.ndarray, step: Lengths) -> np.ndarray:
    """For a mask of two layers or more, numbered from the surface.

    It is the relative depth times the median thickness, so that a border has one depth where the
    cortex thickens and thins.
    """
    padded = np.pad(layers, 1)
    tissue = padded > 0
    above, below = (
        _distance_from_surface(padded == end, tissue, step)
        for end in (padded[tissue].min(), padded.max())
    )
    thickness = np.maximum(above + below, min(step))
    return (above / thickness * np.median(thickness[tissue]))[1:-1, 1:-1]


def _distance_from_surface(layer: np.ndarray, tissue: np.ndarray, step: Lengths) -> np.ndarray:
    """The surface is the part of an outer layer's edge that faces away from the other layers."""

    def direction(values: np.ndarray, mode: str) -> np.ndarray:
        slopes = np.array(np.gradient(ndimage.gaussian_filter(values, 2, mode=mode), *step))
        return slopes / np.maximum(np.linalg.norm(slopes, axis=0), 1e-12)

    away = direction(ndimage.distance_transform_edt(layer | ~tissue, step), "nearest")
    outward = direction(-tissue.astype(float), "constant")
    edge, facing = ndimage.binary_dilation(layer) & ~tissue, (away * outward).sum(axis=0)
    if not edge.any():  # the other layers enclose this one
        inside = ndimage.distance_transform_edt(layer, step)
        edge, facing = inside >= 0.9 * inside.max(), np.ones(layer.shape)
    surface = edge & (facing >= min(FACING, facing[edge].max()))
    return np.maximum(ndimage.distance_transform_edt(~surface, step) - np.mean(step) / 2, 0)


def propose_borders(cells: np.ndarray, room: np.ndarray, layers: int | None = None) -> list[int]:
    """The first bin of each layer but the top one: the likeliest steps in a Poisson density.

    Without a number of `layers`, Schwarz's criterion chooses it.

    >>> propose_borders(np.array([10, 12, 9, 52, 48, 50, 21, 19]), np.ones(8))
    [3, 6]
    """
    if not cells.any():
        return []
    sums = [np.r_[0, np.cumsum(values)] for values in (cells, room)]
    found, size = (total - total[:, None] for total in sums)
    is_span = size > 0
    gain = np.full(size.shape, -np.inf)
    gain[is_span] = special.xlogy(found[is_span], found[is_span] / size[is_span])
    # For each number of layers and each end, the best likelihood and where the last layer starts.
    best, starts = [gain[0]], []
    for _ in range(min(layers or MAX_LAYERS_PROPOSED, len(cells)) - 1):
        options = best[-1][:, None] + gain
        starts.append(options.argmax(axis=0))
        best.append(options.max(axis=0))
    if layers is None:
        price = 1.5 * np.log(len(cells)) * _dispersion(cells, room)
        starts = starts[: np.argmax([ends[-1] - k * price for k, ends in enumerate(best)])]
    borders = [len(cells)]
    for start in reversed(starts):
        borders.append(int(start[borders[-1]]))
    return borders[:0:-1]


def _dispersion(cells: np.ndarray, room: np.ndarray) -> float:
    """How much more than Poisson's the variance is, from the steps between neighbouring bins."""
    if len(cells) < 2:
        return 1.0
    pair, share = cells[1:] + cells[:-1], room[1:] / (room[1:] + room[:-1])
    squares = (cells[1:] - pair * share) ** 2 / np.maximum(pair * share * (1 - share), 1e-9)
    return max(1.0, float(np.median(squares) / special.chdtri(1, 0.5)))
