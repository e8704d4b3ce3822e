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
from jaxcell.peaks.maxima import Maxima, listed_maxima, maxima_of_plane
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
    """The blob detector's response, a mask of its peaks, and each plane's highest score."""

    response: Numeric
    is_peak: Numeric
    tops: Numeric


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
    is_3d = config.grid.ndim == 3
    stack = voxels.reshape(*config.shape[:-2], -1, *voxels.shape[1:]) if is_3d else voxels
    image, inputs, tissue, scale, squares = _each_plane(see, is_3d, stack)
    if config.network is None:
        return Maps(image, inputs, tissue, phase, scale=scale)

    network, grid = config.network, config.grid
    busy = busy_pools(squares, phase, extent, grid) if config.is_screened else None

    def chance(logits: Array, busy: Array | None) -> Array:
        centres = jax.nn.sigmoid(logits)
        return centres if busy is None else centres * _at_bins(busy, phase, logits.shape, grid)

    def predict(inputs: Array, planes: tuple | None = None) -> tuple[Array, Array | None]:
        inside = inside_of(image.shape, extent)
        logits, markers = _predicted(network, variables, inputs, inside, planes)
        return _in_place(chance, is_3d, logits, busy), markers

    if busy is None or wanted is None:
        centres, markers = predict(inputs)
        return Maps(image, centres, tissue, phase, markers=markers)
    planes = busy_planes(busy, phase, wanted, grid)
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
    """The logits of a centre at each bin, and of the markers."""
    variables, inputs = jax.tree.map(
        lambda x: x.astype(network.prediction_type), (variables, inputs)
    )
    apply, markers = partial(network.apply, variables, inputs[None], inside[None]), None
    if isinstance(network, CompactUNet):
        logits, markers = apply(wanted=planes, method="with_markers")
        markers = markers[0].astype(jnp.float32) if network.markers else None
    else:
        logits = apply()
    return logits[0].astype(jnp.float32), markers


def _each_plane(function: Callable, is_3d: bool, *stacks: Any) -> Any:
    """On a CPU one after the other, so that all that is computed on the way stays in the cache."""
    if not is_3d:
        return function(*stacks)
    return lax.map(lambda own: function(*own), stacks) if on_cpu() else jax.vmap(function)(*stacks)


def _in_place(function: Callable, is_3d: bool, stack: Array, other: Array | None) -> Array:
    """`_each_plane`, where the result can take the memory of the first stack."""
    if not (is_3d and on_cpu()):
        return _each_plane(function, is_3d, stack, other)

    def replaced(z: Array, stack: Array) -> Array:
        plane = function(*jax.tree.map(lambda each: each[z], (stack, other)))
        return lax.dynamic_update_index_in_dim(stack, plane, z, 0)

    return lax.fori_loop(0, len(stack), replaced, stack)


def _at_bins(pools: Numeric, phase: Numeric, shape: Shape, grid: Grid) -> Numeric:
    """Each pool's value at the bins of a plane of this shape."""
    pools = pools.astype(jnp.float32)  # XLA is slow to repeat truth values
    for axis, size in zip((1, 0), Pooling.of(grid).size[::-1], strict=True):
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
    reach = np.array([len(weights) // 2 for weights in gaussians[-1]])

    def mark(z: Array | None, scale: Array | None, tissue: Array | None) -> tuple[Array, Array]:
        own, is_peak = maxima_of_plane(response, z, extent)

        def within(start: Numeric, stop: Numeric) -> Array:
            inside = in_box(own.shape, start[-2:], stop[-2:])
            return inside if z is None else inside & (start[0] <= z) & (z < stop[0])

        score = own if scale is None else own * scale
        score = computed_once(jnp.where(within(box[0], box[1]), score, -jnp.inf))
        is_peak &= score > threshold
        if tissue is not None:  # in dim medium most peaks are noise, and not worth measuring
            bar = _at_bins(tissue[..., 2], maps.phase, own.shape, grid)
            is_near_a_face = ~within(reach, extent - reach)  # where the bar is another
            is_peak &= is_near_a_face | (score > 0.99 * blob_scales(1).gain(grid.ndim) * bar)
        return is_peak, score.max()

    planes = jnp.arange(len(response)) if grid.ndim == 3 else None
    tissue = None if maps.scale is None else maps.tissue
    is_peak, tops = _each_plane(mark, grid.ndim == 3, planes, maps.scale, tissue)
    return Marks(response, is_peak, tops)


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
