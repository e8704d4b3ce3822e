"""What the image looks like around a peak, from rays cast in every direction."""

import itertools
from functools import lru_cache
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxcell._core import Lengths, Shape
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
    image, voxels = as_float(image), jnp.asarray(voxels)
    extent = image.shape if extent is None else extent
    offsets = ray_offsets(radius, tuple(spacing))
    index = jnp.zeros((), jnp.int32)
    for axis, length in enumerate(image.shape):
        along = voxels[:, axis, None] + offsets[..., axis].ravel()
        along = jnp.maximum(along, -1 - along)
        along = jnp.maximum(jnp.minimum(along, 2 * extent[axis] - 1 - along), 0)
        index = index * length + along
    rays = image.ravel().at[index].get(mode="promise_in_bounds").reshape(-1, *offsets.shape[:2])

    shells = rays.mean(axis=2)
    core = shells[:, :1]
    # Inside a ring-shaped cell the profile first rises: count that part as the cell's.
    summit = jnp.argmax(shells[:, :3], axis=1, keepdims=True)
    top = shells[:, :3].max(axis=1, keepdims=True)
    falling = lax.cummin(jnp.where(jnp.arange(len(STOPS)) < summit, top, shells), axis=1)
    share = (falling - falling[:, -1:]) / jnp.maximum(top - falling[:, -1:], 1e-30)
    distances = np.linalg.norm(offsets * spacing, axis=2).mean(axis=1).astype(np.float32)
    measured = distances[0] + jnp.trapezoid(share, distances, axis=1)
    measured = jnp.where((rays != rays[:, :1, :1]).any(axis=(1, 2)), measured, 0)

    drops = core - ((rays[:, 2:-1] + rays[:, 3:]) / 2).min(axis=1)
    enclosed = (drops > 0.25 * drops.max(axis=1, keepdims=True)).mean(axis=1)
    return Profiles(measured, core[:, 0], enclosed)
