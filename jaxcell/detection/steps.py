"""The two compiled steps of a block. What passes between them stays on the device."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxcell.compiling import quick_jit
from jaxcell.contrast import (
    Pooling,
)
from jaxcell.detection.sight import Scaling, Sight, see_plane
from jaxcell.geometry import Grid
from jaxcell.morphology.centres import min_max_response
from jaxcell.nets.convolution import on_cpu
from jaxcell.peaks import (
    Maxima,
    difference_of_gaussians,
    local_maxima,
    measure_profiles,
)
from jaxcell.peaks.maxima import in_box


class Maps(NamedTuple):
    """The grey image, with bright cells and counted from black, and the map to look for peaks in.

    `tissue` has each pool's level, noise and `noise_bar`. The block starts `phase` steps into
    its first. `mask` is the mask network's map, where the centres need it. With no network,
    `scale` turns a response in grey levels into a score.
    """

    image: Array
    centres: Array
    tissue: Array
    phase: Array
    mask: Array | None = None
    scale: Array | None = None


class Measures(NamedTuple):
    """Of each peak. `contrast` is its height over the tissue, as a share of the tissue's light."""

    radius: Array
    intensity: Array
    contrast: Array
    enclosed: Array
    bar: Array


@partial(quick_jit, static_argnames="sight")
def draw_maps(
    voxels: Array, phase: Array, extent: Array, scaling: Scaling, variables: Any, *, sight: Sight
) -> Maps:
    """With no network, the map is the image itself, less hot voxels and autofluorescence."""
    if sight.grid.ndim == 2:
        image, inputs, tissue, scale = see_plane(voxels, phase, scaling, sight)
    else:
        # On a CPU, all that is computed on the way to a plane stays in the cache.
        planes = voxels.reshape(sight.shape[0], -1, *voxels.shape[1:])
        see = partial(see_plane, phase=phase, scaling=scaling, sight=sight)
        image, inputs, tissue, scale = lax.map(see, planes) if on_cpu() else jax.vmap(see)(planes)
    if sight.network is None:
        return Maps(image, inputs, tissue, phase, scale=scale)
    inside = in_box(image.shape, [0] * image.ndim, extent)
    dtype = sight.network.prediction_type
    variables, inputs = jax.tree.map(lambda x: x.astype(dtype), (variables, inputs))
    logits: Any = sight.network.apply(variables, inputs[None], inside[None])
    return Maps(image, jax.nn.sigmoid(logits[0].astype(jnp.float32)), tissue, phase)


@jax.jit
def as_bytes(probability: Array) -> Array:
    return jnp.rint(255 * probability).astype(jnp.uint8)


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
) -> tuple[Maxima, Measures, Array]:
    """The peaks in `box`, what the image looks like there, and the strongest response."""
    if min_max:
        response = min_max_response(maps.centres, taps, extent, grid)
    else:
        response = difference_of_gaussians(maps.centres, taps, extent, scales)
    wanted = in_box(response.shape, box[0], box[1])
    score = response if maps.scale is None else response * maps.scale
    maxima = local_maxima(response, -jnp.inf, capacity, extent, wanted & (score > threshold))
    maxima = maxima._replace(values=score[tuple(maxima.voxels.T)])
    measures = measures_at(maps, maxima.voxels, extent, grid)
    return maxima, measures, jnp.where(wanted, score, -jnp.inf).max()


@partial(jax.jit, static_argnames="grid")
def measures_at(maps: Maps, steps: Array, extent: Array, grid: Grid) -> Measures:
    radius, intensity, enclosed = measure_profiles(
        maps.image, steps, grid.diameter / 2, grid.spacing, extent
    )
    pools = (steps[:, -2:] + maps.phase) // np.array(Pooling.of(grid).size)
    level, noise, bar = maps.tissue[(*steps.T[:-2], *pools.T)].T
    contrast = (intensity - level) / jnp.maximum(jnp.abs(level), noise)
    return Measures(radius, intensity, contrast, enclosed, bar)
