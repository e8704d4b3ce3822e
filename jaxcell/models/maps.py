"""The two pure functions that a block goes through: its maps are drawn, and their peaks listed."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxcell._core import Grid, Shape
from jaxcell._core.compiling import Numeric, computed_once, on_cpu
from jaxcell.models.blobs import blob_scales
from jaxcell.models.contrast import Pooling
from jaxcell.models.inputs import MapConfig, Scaling, plane_inputs
from jaxcell.models.screen import busy_pools
from jaxcell.nets import Variables
from jaxcell.peaks import Maxima, difference_of_gaussians, local_maxima, measure_profiles
from jaxcell.peaks.arrays import in_box, inside_of
from jaxcell.peaks.min_max import min_max_response
from jaxcell.peaks.scale_space import Taps

MEASURED_AT_ONCE = 1024
# An accelerator stops for the host before each group.
ACCELERATOR_GROUPS = 4


class Maps(NamedTuple):
    """The grey image, with bright cells and counted from black, and the map to look for peaks in.

    `tissue` has each pool's level, noise and `noise_bar`. The block starts `phase` bins into
    its first. `mask` is the mask network's map, where the centres need it. With no network,
    `scale` turns a response in grey levels into a score. `markers` has their logits along a last
    axis, on a coarser grid. `is_busy` says whether the screen, if any, let the network look.
    """

    image: Numeric
    centres: Numeric
    tissue: Numeric
    phase: Numeric
    mask: Numeric | None = None
    scale: Numeric | None = None
    markers: Numeric | None = None
    is_busy: Numeric | None = None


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
    see = partial(plane_inputs, phase=phase, scaling=scaling, config=config)
    if config.grid.ndim == 2:
        seen = see(voxels)
    else:
        # On a CPU, all that is computed on the way to a plane stays in the cache.
        planes = voxels.reshape(config.shape[0], -1, *voxels.shape[1:])
        seen = lax.map(see, planes) if on_cpu() else jax.vmap(see)(planes)
    image, inputs, tissue, scale, squares = seen
    if config.network is None:
        return Maps(image, inputs, tissue, phase, scale=scale)

    def predict(inputs: Array, busy: Array | None) -> tuple[Array, Array | None]:
        centres, markers = _predicted(config.network, variables, inputs, image.shape, extent)
        if busy is not None:
            centres = jnp.where(_at_bins(busy, phase, image.shape, config.grid), centres, 0)
        return centres, markers

    if not config.is_screened:
        centres, markers = predict(inputs, None)
        return Maps(image, centres, tissue, phase, markers=markers)
    busy = busy_pools(squares, phase, extent, config.grid)
    predict = jax.jit(predict, inline=True)  # traced once for both uses
    shapes, is_busy = jax.eval_shape(predict, inputs, busy), busy.any()
    centres, markers = lax.cond(
        is_busy, predict, lambda *_: jax.tree.map(jnp.zeros_like, shapes), inputs, busy
    )
    return Maps(image, centres, tissue, phase, markers=markers, is_busy=is_busy)


def _predicted(
    network: Any, variables: Variables | None, inputs: Array, shape: Shape, extent: Numeric
) -> tuple[Array, Array | None]:
    """The chance of a centre at each bin, and the logits of the markers."""
    variables, inputs = jax.tree.map(
        lambda x: x.astype(network.prediction_type), (variables, inputs)
    )
    apply = partial(network.apply, variables, inputs[None], inside_of(shape, extent)[None])
    outputs = apply(method="with_markers") if getattr(network, "markers", 0) else (apply(), None)
    logits, markers = jax.tree.map(lambda x: x[0].astype(jnp.float32), outputs)
    return jax.nn.sigmoid(logits), markers


def _at_bins(pools: Numeric, phase: Numeric, shape: Shape, grid: Grid) -> Numeric:
    """Each pool's value at the bins of a block of this shape."""
    for axis, size in zip((-1, -2), Pooling.of(grid).size[::-1], strict=True):
        spread = computed_once(jnp.repeat(pools, size, axis))
        pools = lax.dynamic_slice_in_dim(spread, phase[axis], shape[axis], axis)
    return pools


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
    is_high = score > threshold
    if maps.scale is not None:  # in dim medium most peaks are noise, and not worth measuring
        reach = np.array([weights.shape[1] // 2 for weights in taps])
        is_near_a_face = ~in_box(score.shape, reach, extent - reach)  # where the bar is another
        bar = _at_bins(maps.tissue[..., 2], maps.phase, score.shape, grid)
        is_high &= is_near_a_face | (score > 0.99 * blob_scales(1).gain(grid.ndim) * bar)
    maxima = local_maxima(response, -jnp.inf, capacity, extent, wanted & is_high)
    maxima = maxima._replace(values=score[tuple(maxima.voxels.T)])
    measures = _measures_of(maxima, partial(measures_at, maps, extent=extent, grid=grid))
    return maxima, measures, jnp.where(wanted, score, -jnp.inf).max()


def _measures_of(maxima: Maxima, measure: Callable[[Numeric], Measures]) -> Measures:
    """Group by group, because most of the list is usually empty, and rays are slow to gather."""
    capacity, ndim = maxima.voxels.shape
    size = MEASURED_AT_ONCE if on_cpu() else max(MEASURED_AT_ONCE, capacity // ACCELERATOR_GROUPS)
    if capacity <= size:
        return measure(maxima.voxels)
    groups = jnp.pad(maxima.voxels, [(0, -capacity % size), (0, 0)]).reshape(-1, size, ndim)
    nothing = jax.tree.map(jnp.zeros_like, jax.eval_shape(measure, groups[0]))
    is_used = size * jnp.arange(len(groups)) < maxima.found
    each = lax.map(lambda x: lax.cond(x[0], measure, lambda _: nothing, x[1]), (is_used, groups))
    return Measures(*(lax.collapse(column, 0, 2)[:capacity] for column in each))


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
