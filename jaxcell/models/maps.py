"""The pure functions that a block goes through: maps are drawn, and peaks marked and listed."""

from collections.abc import Callable, Sequence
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
from jaxcell.models.screen import busy_planes, busy_pools
from jaxcell.nets import CompactUNet, Variables
from jaxcell.peaks.arrays import in_box, inside_of
from jaxcell.peaks.maxima import Maxima, are_maxima, listed_maxima
from jaxcell.peaks.min_max import min_max_response
from jaxcell.peaks.profiles import profiles_at
from jaxcell.peaks.scale_space import Taps, strongest_difference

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


class Marks(NamedTuple):
    """The blob detector's response, a mask of its peaks, and the highest score."""

    response: Numeric
    is_peak: Numeric
    top: Numeric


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
    wanted: Numeric | None = None,
    *,
    config: MapConfig,
) -> Maps:
    """With no network, the map is the image itself, less hot voxels and autofluorescence.

    Given the start and stop of a `wanted` box, the screen spares the network what work it can.
    The map is then right only within that box, and has no reverse gradient.
    """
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

    network, busy = config.network, None
    if config.is_screened:
        busy = busy_pools(squares, phase, extent, config.grid)

    def predict(inputs: Array, planes: tuple | None = None) -> tuple[Array, Array | None]:
        inside = inside_of(image.shape, extent)
        centres, markers = _predicted(network, variables, inputs, inside, planes)
        if busy is not None:
            centres *= _at_bins(busy.astype(centres.dtype), phase, image.shape, config.grid)
        return centres, markers

    if busy is None or wanted is None:
        centres, markers = predict(inputs)
        return Maps(image, centres, tissue, phase, markers=markers)
    planes = busy_planes(busy, phase, wanted, config.grid)
    is_busy = planes[0] < planes[1]
    if isinstance(network, CompactUNet) and network.streams_through(image.shape):
        centres, markers = predict(inputs, planes)
    else:
        whole = jax.jit(predict, inline=True)  # traced once for both uses
        nothing = partial(jax.tree.map, jnp.zeros_like, jax.eval_shape(whole, inputs))
        centres, markers = lax.cond(is_busy, whole, lambda _: nothing(), inputs)
    return Maps(image, centres, tissue, phase, markers=markers, is_busy=is_busy)


def _predicted(
    network: Any, variables: Variables | None, inputs: Array, inside: Array, planes: tuple | None
) -> tuple[Array, Array | None]:
    """The chance of a centre at each bin, and the logits of the markers."""
    variables, inputs = jax.tree.map(
        lambda x: x.astype(network.prediction_type), (variables, inputs)
    )
    apply, markers = partial(network.apply, variables, inputs[None], inside[None]), None
    if isinstance(network, CompactUNet):
        logits, markers = apply(wanted=planes, method="with_markers")
        markers = markers[0].astype(jnp.float32) if network.markers else None
    else:
        logits = apply()
    return jax.nn.sigmoid(logits[0].astype(jnp.float32)), markers


def _at_bins(pools: Numeric, phase: Numeric, shape: Shape, grid: Grid) -> Numeric:
    """Each pool's value at the bins of a block of this shape."""
    for axis, size in zip((-1, -2), Pooling.of(grid).size[::-1], strict=True):
        spread = computed_once(jnp.repeat(pools, size, axis))
        pools = lax.dynamic_slice_in_dim(spread, phase[axis], shape[axis], axis)
    return pools


def mark_peaks(
    maps: Maps,
    extent: Numeric,
    box: Numeric,
    gaussians: Sequence[Taps],
    scales: int | None,
    threshold: float,
    *,
    grid: Grid,
    centres: str,
) -> Marks:
    """Where the blob detector has its peaks in `box`."""
    if centres == "min-max":
        response = min_max_response(maps.centres, gaussians, extent, grid)
    else:
        response = strongest_difference(maps.centres, gaussians, extent, scales)
    wanted = in_box(response.shape, box[0], box[1])
    score = response if maps.scale is None else response * maps.scale
    is_high = score > threshold
    if maps.scale is not None:  # in dim medium most peaks are noise, and not worth measuring
        reach = np.array([len(weights) // 2 for weights in gaussians[-1]])
        is_near_a_face = ~in_box(score.shape, reach, extent - reach)  # where the bar is another
        bar = _at_bins(maps.tissue[..., 2], maps.phase, score.shape, grid)
        is_high &= is_near_a_face | (score > 0.99 * blob_scales(1).gain(grid.ndim) * bar)
    is_peak = are_maxima(response, extent) & wanted & is_high
    return Marks(response, is_peak, jnp.where(wanted, score, -jnp.inf).max())


def list_peaks(
    maps: Maps, marks: Marks, extent: Numeric, grid: Grid, capacity: int
) -> tuple[Maxima, Measures]:
    """The marked peaks, and what the image looks like there. It takes NumPy's arrays or JAX's."""
    maxima = listed_maxima(marks.response, marks.is_peak, extent, capacity)
    if maps.scale is not None:
        maxima = maxima._replace(values=maxima.values * maps.scale[tuple(maxima.voxels.T)])
    return maxima, _measures_of(maxima, partial(measures_at, maps, extent=extent, grid=grid))


def _measures_of(maxima: Maxima, measure: Callable[[Numeric], Measures]) -> Measures:
    """Group by group, because rays take room, and most of a list of fixed length is empty."""
    capacity, ndim = maxima.voxels.shape
    size = MEASURED_AT_ONCE if on_cpu() else max(MEASURED_AT_ONCE, capacity // ACCELERATOR_GROUPS)
    if capacity <= size:
        return measure(maxima.voxels)
    if isinstance(maxima.voxels, np.ndarray):
        parts = map(measure, np.array_split(maxima.voxels, -(-capacity // size)))
        return Measures(*map(np.concatenate, zip(*parts, strict=True)))
    groups = jnp.pad(maxima.voxels, [(0, -capacity % size), (0, 0)]).reshape(-1, size, ndim)
    nothing = jax.tree.map(jnp.zeros_like, jax.eval_shape(measure, groups[0]))
    is_used = size * jnp.arange(len(groups)) < maxima.found
    each = lax.map(lambda x: lax.cond(x[0], measure, lambda _: nothing, x[1]), (is_used, groups))
    return Measures(*(lax.collapse(column, 0, 2)[:capacity] for column in each))


def measures_at(maps: Maps, bins: Numeric, extent: Numeric, grid: Grid) -> Measures:
    xp = maps.image.__array_namespace__()
    radius, intensity, enclosed = profiles_at(
        maps.image, bins, grid.diameter / 2, grid.spacing, extent
    )
    pools = (bins[:, -2:] + maps.phase) // np.array(Pooling.of(grid).size)
    level, noise, bar = maps.tissue[(*bins.T[:-2], *pools.T)].T
    contrast = (intensity - level) / xp.maximum(xp.abs(level), noise)
    markers = xp.zeros((len(bins), 0))
    if maps.markers is not None:
        stride = np.floor_divide(maps.image.shape, maps.markers.shape[:-1])
        markers = (1 + xp.tanh(maps.markers[tuple((bins // stride).T)] / 2)) / 2
    return Measures(radius, intensity, contrast, enclosed, bar, markers)
