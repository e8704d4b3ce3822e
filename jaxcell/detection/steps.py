"""The two compiled steps of a block. What passes between them stays on the device."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxcell.compiling import quick_jit
from jaxcell.geometry import Grid
from jaxcell.intensity import bin_voxels
from jaxcell.morphology.centres import min_max_response
from jaxcell.nets import Network
from jaxcell.peaks import (
    Maxima,
    Profiles,
    difference_of_gaussians,
    local_maxima,
    measure_profiles,
)
from jaxcell.peaks.maxima import in_box


class Maps(NamedTuple):
    """The binned image, bright cells above a background of 0, and the map to look for peaks in.

    `mask` is the mask network's map, where the centres need it.
    """

    image: Array
    centres: Array
    mask: Array | None = None


@partial(quick_jit, static_argnames=("grid", "network"))
def draw_maps(
    voxels: Array,
    extent: Array,
    sign: float,
    background: float,
    unit: float,
    variables: Any,
    *,
    grid: Grid,
    network: Network | None,
) -> tuple[Array, Array | None]:
    image = sign * bin_voxels(voxels, grid.binning) - background
    if network is None:
        return image, None
    inside = in_box(image.shape, [0] * image.ndim, extent)
    dtype = network.prediction_type
    variables, scaled = jax.tree.map(lambda x: x.astype(dtype), (variables, _asinh(image / unit)))
    logits: Any = network.apply(variables, scaled[None], inside[None])
    return image, jax.nn.sigmoid(logits[0].astype(jnp.float32))


@jax.jit
def as_bytes(probability: Array) -> Array:
    return jnp.rint(255 * probability).astype(jnp.uint8)


def _asinh(x: Array) -> Array:
    """Several times faster on a CPU than `jnp.arcsinh`."""
    size = jnp.minimum(jnp.abs(x), 1e18)
    return jnp.sign(x) * jnp.log(size + jnp.sqrt(size * size + 1))


@partial(quick_jit, static_argnames=("grid", "capacity", "min_max"))
def list_peaks(
    maps: Maps,
    extent: Array,
    box: Array,
    taps: tuple[Array, ...],
    scales: int,
    threshold: float,
    *,
    grid: Grid,
    capacity: int,
    min_max: bool,
) -> tuple[Maxima, Profiles, Array]:
    """The peaks in `box`, what the image looks like there, and the strongest response."""
    if min_max:
        response = min_max_response(maps.centres, taps, extent, grid)
    else:
        response = difference_of_gaussians(maps.centres, taps, extent, scales)
    wanted = in_box(response.shape, box[0], box[1])
    maxima = local_maxima(response, threshold, capacity, extent, wanted)
    profiles = profiles_at(maps.image, maxima.voxels, extent, grid)
    return maxima, profiles, jnp.where(wanted, response, -jnp.inf).max()


@partial(jax.jit, static_argnames="grid")
def profiles_at(image: Array, steps: Array, extent: Array, grid: Grid) -> Profiles:
    return measure_profiles(image, steps, grid.diameter / 2, grid.spacing, extent)
