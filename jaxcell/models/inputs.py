"""What a network, or the blob detector alone, is shown of a block."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxcell._core import Box, Channels, Grid, Shape
from jaxcell._core.compiling import Numeric, computed_once
from jaxcell._core.geometry import bin_voxels
from jaxcell.io import Volume
from jaxcell.models.blobs import noise_bar, without_hot_voxels
from jaxcell.models.contrast import (
    Pooling,
    floor_of,
    level_under,
    log_contrast,
    measure_tissue,
    network_inputs,
    spread,
)
from jaxcell.models.sample import read_bins
from jaxcell.models.screen import deviations
from jaxcell.nets import Network


class MapConfig(NamedTuple):
    """All that is fixed when the map of a block of `shape` bins is compiled."""

    shape: Shape
    grid: Grid
    channels: Channels
    network: Network | None = None
    inputs: int = 1
    normalisation: str = "local"
    is_screened: bool = False


class Scaling(NamedTuple):
    """`sign` is -1 for dark cells. `background` and `unit` serve the global normalisation."""

    sign: Numeric
    black: Numeric
    least: Numeric
    background: Numeric
    unit: Numeric


def read_around(volume: Volume, grid: Grid, bins: Box) -> np.ndarray:
    """The voxels that `draw_maps` takes for a box of the grid."""
    return read_bins(volume, grid, Pooling.of(grid).around(bins))


def plane_inputs(voxels: Numeric, phase: Numeric, scaling: Scaling, config: MapConfig) -> tuple:
    """The image, the network's inputs, the tissue, the scale and the `deviations` of a plane."""
    channels, pooling = config.channels, Pooling.of(config.grid)
    each = voxels[None] if channels.count == 1 else jnp.moveaxis(voxels, -1, 0)
    wide = bin_voxels(each, (1, *config.grid.binning)) - scaling.black
    wide = computed_once(wide.reshape(channels.count, *wide.shape[-2:]))
    tissue = measure_tissue(wide, pooling)
    floor = computed_once(floor_of(tissue, scaling.least, scaling.sign, channels))

    def own(inner: Numeric) -> Numeric:
        return lax.dynamic_slice(inner, (np.int32(0), *phase), (len(inner), *config.shape[-2:]))

    def at_bins(pools: Numeric, choose: Callable | None = None) -> Numeric:
        return own(spread(pools, pooling, choose))

    def light(shift: int = 0) -> Numeric:
        return own(pooling.inner(wide, shift))

    image, scale = scaling.sign * channels.grey(light()), None
    bar: Numeric = jnp.zeros_like(floor[0])
    inputs: Numeric
    if config.normalisation == "global":
        inputs = _asinh((image + scaling.sign * scaling.black - scaling.background) / scaling.unit)
    elif config.network:
        floors = at_bins(floor)
        levels = level_under(light(), floors, partial(at_bins, tissue.level))
        contrast = log_contrast(light(), levels, floors, scaling.sign)
        contrast = computed_once(contrast) if config.inputs > 1 else contrast
        inputs = network_inputs(contrast, channels, scaling.sign, config.inputs)
    else:
        left, right = (scaling.sign * channels.grey(light(shift)) for shift in (-1, 1))
        unit = jnp.hypot(tissue.level, floor)
        share = channels.grey(unit)[None] / unit
        level = scaling.sign * at_bins(channels.grey(tissue.level)[None])[0]
        inputs = without_hot_voxels(image, left, right, level)
        if channels.background is not None:
            above = scaling.sign * (light()[-1:] - at_bins(tissue.level[-1:]))
            inputs -= (jnp.maximum(above, 0) * at_bins(share[-1:]))[0]
        scale = at_bins(1 / channels.grey(unit)[None], jnp.minimum)[0]
        bar = noise_bar(tissue, unit, scaling.sign, config.grid, channels)
    noise = jnp.maximum(channels.grey(tissue.noise), scaling.least / 2 + 1e-30)
    pools = jnp.stack([scaling.sign * channels.grey(tissue.level), noise, bar], -1)
    squares = deviations(tissue, pooling) if config.is_screened else None
    return image, computed_once(inputs), pools[1:-1, 1:-1], scale, squares


def _asinh(x: Numeric) -> Array:
    """Several times faster on a CPU than `jnp.arcsinh`."""
    size = jnp.minimum(jnp.abs(x), 1e18)
    return jnp.sign(x) * jnp.log(size + jnp.sqrt(size * size + 1))
