"""The two pure functions that a block goes through: its maps are drawn, and their peaks listed."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxcell._core import Grid
from jaxcell._core.compiling import Numeric, on_cpu
from jaxcell.models.contrast import Pooling
from jaxcell.models.inputs import MapConfig, Scaling, plane_inputs
from jaxcell.nets import Variables
from jaxcell.peaks import Maxima, difference_of_gaussians, local_maxima, measure_profiles
from jaxcell.peaks.arrays import in_box, inside_of
from jaxcell.peaks.min_max import min_max_response
from jaxcell.peaks.scale_space import Taps


class Maps(NamedTuple):
    """The grey image, with bright cells and counted from black, and the map to look for peaks in.

    `tissue` has each pool's level, noise and `noise_bar`. The block starts `phase` bins into
    its first. `mask` is the mask network's map, where the centres need it. With no network,
    `scale` turns a response in grey levels into a score. `markers` has their logits along a last
    axis, on a coarser grid.
    """

    image: Numeric
    centres: Numeric
    tissue: Numeric
    phase: Numeric
    mask: Numeric | None = None
    scale: Numeric | None = None
    markers: Numeric | None = None


class Measures(NamedTuple):
    """Of each peak. `contrast` is its height over the tissue, as a share of the tissue's light.

    `markers` has a column with the chance of each.
    """

    radius: Numeric
    intensity: Numeric
    contrast: Numeric
    enclosed: Numeric
    bar: Numeric
    markers: Numeric


def draw_maps(
    voxels: Numeric,
    phase: Numeric,
    extent: Numeric,
    scaling: Scaling,
    variables: Variables | None,
    *,
    config: MapConfig,
) -> Maps:
    """With no network, the map is the image itself, less hot voxels and autofluorescence."""
    if config.grid.ndim == 2:
        image, inputs, tissue, scale = plane_inputs(voxels, phase, scaling, config)
    else:
        # On a CPU, all that is computed on the way to a plane stays in the cache.
        planes = voxels.reshape(config.shape[0], -1, *voxels.shape[1:])
        see = partial(plane_inputs, phase=phase, scaling=scaling, config=config)
        image, inputs, tissue, scale = lax.map(see, planes) if on_cpu() else jax.vmap(see)(planes)
    if config.network is None:
        return Maps(image, inputs, tissue, phase, scale=scale)
    inside = inside_of(image.shape, extent)
    dtype = config.network.prediction_type
    variables, inputs = jax.tree.map(lambda x: x.astype(dtype), (variables, inputs))
    apply: Any = partial(config.network.apply, variables, inputs[None], inside[None])
    outputs = (
        apply(method="with_markers") if getattr(config.network, "markers", 0) else (apply(), None)
    )
    logits, markers = jax.tree.map(lambda x: x[0].astype(jnp.float32), outputs)
    return Maps(image, jax.nn.sigmoid(logits), tissue, phase, markers=markers)


def list_peaks(
    maps: Maps,
    extent: Numeric,
    box: Numeric,
    taps: Taps,
    scales: int | None,
    threshold: float,
    *,
    grid: Grid,
    capacity: int,
    centres: str,
) -> tuple[Maxima, Measures, Array]:
    """The peaks in `box`, what the image looks like there, and the strongest response."""
    if centres == "min-max":
        response = min_max_response(maps.centres, taps, extent, grid)
    else:
        response = difference_of_gaussians(maps.centres, taps, extent, scales)
    wanted = in_box(response.shape, box[0], box[1])
    score = response if maps.scale is None else response * maps.scale
    maxima = local_maxima(response, -jnp.inf, capacity, extent, wanted & (score > threshold))
    maxima = maxima._replace(values=score[tuple(maxima.voxels.T)])
    measures = measures_at(maps, maxima.voxels, extent, grid)
    return maxima, measures, jnp.where(wanted, score, -jnp.inf).max()


def measures_at(maps: Maps, bins: Numeric, extent: Numeric, grid: Grid) -> Measures:
    radius, intensity, enclosed = measure_profiles(
        maps.image, bins, grid.diameter / 2, grid.spacing, extent
    )
    pools = (bins[:, -2:] + maps.phase) // np.array(Pooling.of(grid).size)
    level, noise, bar = maps.tissue[(*bins.T[:-2], *pools.T)].T
    contrast = (intensity - level) / jnp.maximum(jnp.abs(level), noise)
    markers = jnp.zeros((len(bins), 0))
    if maps.markers is not None:
        stride = np.floor_divide(maps.image.shape, maps.markers.shape[:-1])
        markers = jax.nn.sigmoid(maps.markers[tuple((bins // stride).T)])
    return Measures(radius, intensity, contrast, enclosed, bar, markers)
