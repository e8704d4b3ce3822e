"""What the image looks like around a peak, from rays cast in every direction."""

import itertools
import math
from functools import lru_cache, reduce
from operator import add
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np

from jaxcell._core import Lengths, Shape
from jaxcell._core.compiling import Numeric
from jaxcell.peaks.arrays import Extent, Image, PerPeak, Positions, as_float

# Where each ray is sampled, in units of the typical cell's radius.
STOPS = np.array([0.25, 0.55, 0.85, 1.15, 1.5, 1.9, 2.3])


class Profiles(NamedTuple):
    """`enclosed` is the share of directions in which the image falls away from the centre."""

    radius: PerPeak
    intensity: PerPeak
    enclosed: PerPeak


@lru_cache(maxsize=64)
def ray_offsets(radius: float, spacing: Lengths) -> np.ndarray:
    """(stop, direction, axis) offsets in voxels."""
    half = 2 if len(spacing) == 2 else 1
    lattice = np.array(list(itertools.product(range(-half, half + 1), repeat=len(spacing))))
    directions = lattice[np.abs(lattice).max(axis=1) == half]
    directions = directions / np.linalg.norm(directions, axis=1, keepdims=True)
    return np.rint(STOPS[:, None, None] * radius * directions / spacing).astype(np.int32)


def ray_reach(radius: float, spacing: Lengths) -> Shape:
    return tuple(ray_offsets(radius, spacing).max(axis=(0, 1)).tolist())


def measure_profiles(
    image: Image, voxels: Positions, radius: float, spacing: Lengths, extent: Extent | None = None
) -> Profiles:
    """Measure bright blobs of roughly `radius` at `voxels`.

    The radius is the area under the falling radial profile scaled to 0..1: exact for a flat ball,
    near the half-maximum for a soft one, and 0 where the image is constant.

    Args:
        image: 2D or 3D, of any real type.
        voxels: The blobs' centres, as whole numbers.
        radius: Of a typical blob, in µm.
        spacing: The voxel size in µm.
        extent: Where the image ends, if the array is padded.

    >>> disc = np.hypot(*np.indices((41, 41)) - 20) < 7
    >>> round(float(measure_profiles(9 * disc, np.array([[20, 20]]), 7, (1, 1)).radius[0]))
    7
    """
    extent = image.shape if extent is None else extent
    return profiles_at(as_float(image), jnp.asarray(voxels), radius, tuple(spacing), extent)


def profiles_at(
    image: Numeric, voxels: Numeric, radius: float, spacing: Lengths, extent: Extent
) -> Profiles:
    """In NumPy or JAX, as the image is. The peaks lie along the last axis, where both are quick."""
    xp, offsets = image.__array_namespace__(), ray_offsets(radius, spacing)
    places = []
    for axis in range(image.ndim):
        steps, which = np.unique(offsets[..., axis].ravel(), return_inverse=True)
        along = voxels[:, axis] + steps[:, None]
        along = xp.maximum(along, -1 - along)
        along = xp.maximum(xp.minimum(along, 2 * extent[axis] - 1 - along), 0)
        places.append((along * math.prod(image.shape[axis + 1 :]))[which])
    rays = xp.take(image.ravel(), reduce(add, places), mode="clip")
    rays = rays.reshape(*offsets.shape[:2], len(voxels))

    shells = rays.mean(axis=1)
    # Inside a ring-shaped cell the profile first rises: count that part as the cell's.
    summit, top = xp.argmax(shells[:3], axis=0), shells[:3].max(axis=0)
    capped = xp.where(np.arange(len(STOPS))[:, None] < summit, top, shells)
    falling = xp.stack(list(itertools.accumulate(capped, xp.minimum)))
    share = (falling - falling[-1]) / xp.maximum(top - falling[-1], 1e-30)
    distances = np.linalg.norm(offsets * spacing, axis=2).mean(axis=1).astype(np.float32)
    measured = distances[0] + xp.trapezoid(share, distances, axis=0)
    measured = xp.where((rays != rays[0, 0]).any(axis=(0, 1)), measured, 0)

    drops = shells[0] - (rays[2:-1] + rays[3:]).min(axis=0) / 2
    enclosed = (drops > 0.25 * drops.max(axis=0)).mean(axis=0)
    return Profiles(measured, shells[0], enclosed)
