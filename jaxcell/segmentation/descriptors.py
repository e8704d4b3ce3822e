"""The neuron vector: size, shape and colour of each outline."""

import itertools
from collections.abc import Callable
from functools import cache

import numpy as np

from jaxcell._core import Lengths

# Columns that are angles, and the degrees after which they repeat.
PERIODS = {"orientation_deg": 180.0, "hue_mean_deg": 360.0}

Columns = dict[str, np.ndarray]
Mean = Callable[[np.ndarray], np.ndarray]


def describe(
    labels: np.ndarray,
    count: int,
    voxel_size: Lengths,
    grey: np.ndarray,
    colours: np.ndarray | None = None,
    corner: np.ndarray | int = 0,
) -> Columns:
    """A row for each label from 1 to `count`. `corner` is the position of the first voxel.

    `colours` has red, green and blue along a last axis.
    """
    ndim, size = labels.ndim, np.array(voxel_size)
    flat = np.flatnonzero(labels > 0)
    owner = labels.ravel()[flat].astype(np.intp) - 1
    voxels = np.bincount(owner, minlength=count)

    def mean(values: np.ndarray) -> np.ndarray:
        return np.bincount(owner, values, count) / voxels

    with np.errstate(invalid="ignore", divide="ignore"):
        indices = np.unravel_index(flat, labels.shape)
        centroid = np.array([mean(along) for along in indices])
        offsets = [(i - c[owner]) * s for i, c, s in zip(indices, centroid, size, strict=True)]
        surface, radius = _boundary(labels, indices, owner, offsets, count, voxel_size)
        positions = ((centroid.T + corner) * size).T
        names = ("area_um2", "perimeter_um") if ndim == 2 else ("volume_um3", "surface_um2")
        columns = {
            **{f"centroid_{a}_um": p for a, p in zip("zyx"[-ndim:], positions, strict=True)},
            **dict(zip(names, (voxels * size.prod(), surface), strict=True)),
            "mean_radius_um": radius,
            **_ellipse(offsets, mean),
            **_spread("intensity", grey.ravel()[flat], mean),
        }
        if colours is not None:
            columns |= _colour(colours.reshape(labels.size, -1).take(flat, axis=0), mean)
    return columns


def _spread(name: str, values: np.ndarray, mean: Mean) -> Columns:
    values = values.astype(float)
    middle = mean(values)
    return {f"{name}_mean": middle, f"{name}_sd": np.sqrt((mean(values**2) - middle**2).clip(0))}


def _ellipse(offsets: list[np.ndarray], mean: Mean) -> Columns:
    """The ellipse with the same second moments. Its angle is scikit-image's: from y towards x."""
    ndim = len(offsets)
    moments = {(i, j): mean(offsets[i] * offsets[j]) for j in range(ndim) for i in range(j + 1)}
    matrices = np.array([[moments[min(i, j), max(i, j)] for j in range(ndim)] for i in range(ndim)])
    variances, vectors = np.linalg.eigh(np.nan_to_num(matrices.T))
    lengths, major = 2 * np.sqrt((ndim + 2) * variances.clip(0)), vectors[:, :, -1].T
    columns = {
        "major_axis_um": lengths[:, -1],
        "minor_axis_um": lengths[:, 0],
        "orientation_deg": (np.degrees(np.arctan2(major[-1], major[-2])) + 90) % 180 - 90,
    }
    return columns | ({"tilt_deg": np.degrees(np.arcsin(np.abs(major[0])))} if ndim == 3 else {})


def _boundary(
    labels: np.ndarray,
    indices: tuple[np.ndarray, ...],
    owner: np.ndarray,
    offsets: list[np.ndarray],
    count: int,
    voxel_size: Lengths,
) -> tuple[np.ndarray, np.ndarray]:
    """Crofton's estimate of the boundary's size, and its mean distance from the centroid.

    Both come from where lines of each direction of the lattice cross the boundary.
    """
    padded = np.pad(labels, 1)
    flat = np.ravel_multi_index(tuple(along + 1 for along in indices), padded.shape)
    own, strides = padded.ravel()[flat], np.array(padded.strides) // padded.itemsize
    total, distance = np.zeros(count), np.zeros(count)
    for direction, weight in _directions(voxel_size):
        leaving = np.flatnonzero(padded.ravel()[flat + direction @ strides] != own)
        half = direction * voxel_size / 2
        away = np.sqrt(sum((o[leaving] + h) ** 2 for o, h in zip(offsets, half, strict=True)))
        total += weight * np.bincount(owner[leaving], minlength=count)
        distance += weight * np.bincount(owner[leaving], away, count)
    return total, distance / total


@cache
def _directions(voxel_size: Lengths) -> list[tuple[np.ndarray, float]]:
    """Each move to a neighbour, and the boundary that a crossing along it stands for."""
    ndim, turns = len(voxel_size), np.arange(40_000) + 0.5
    moves = np.array([d for d in itertools.product((-1, 0, 1), repeat=ndim) if any(d)])
    lengths = np.linalg.norm(moves * voxel_size, axis=1)
    # A direction weighs the share of the circle or sphere that is nearest to it.
    height = 2 * turns / len(turns) - 1 if ndim == 3 else np.zeros(len(turns))
    angle = 2 * np.pi * turns * ((1 + 5**0.5) / 2 if ndim == 3 else 1 / len(turns))
    even = np.array([height, *np.sqrt(1 - height**2) * [np.sin(angle), np.cos(angle)]])[-ndim:]
    nearest = ((moves * voxel_size / lengths[:, None]) @ even).argmax(axis=0)
    shares = np.bincount(nearest, minlength=len(moves)) / len(turns)
    weights = (np.pi if ndim == 2 else 4) * shares * np.prod(voxel_size) / lengths
    return list(zip(moves, weights.tolist(), strict=True))


def _colour(pixels: np.ndarray, mean: Mean) -> Columns:
    """Value is in the image's units. Grey pixels have no hue, and do not count towards it."""
    red, green, blue = (pixels[:, i].astype(np.float32) for i in range(3))
    value = np.maximum(np.maximum(red, green), blue)
    chroma = value - np.minimum(np.minimum(red, green), blue)
    has_hue = chroma > 0
    sixths = np.where(value == green, blue - red + 2 * chroma, red - green + 4 * chroma)
    sixths = np.where(value == red, green - blue, sixths) / np.where(has_hue, chroma, 1)
    angle = sixths * np.float32(np.pi / 3)
    resultant = (mean(has_hue * np.cos(angle)) + 1j * mean(has_hue * np.sin(angle))) / mean(has_hue)
    return {
        **_spread("red", red, mean),
        **_spread("green", green, mean),
        **_spread("blue", blue, mean),
        "hue_mean_deg": np.degrees(np.angle(resultant)) % 360,
        "hue_sd_deg": np.degrees(np.sqrt(-2 * np.log(np.abs(resultant).clip(1e-12, 1)))) + 0.0,
        **_spread("saturation", chroma / np.where(value > 0, value, 1), mean),
        **_spread("value", value, mean),
    }
