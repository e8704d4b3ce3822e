"""What a network, or the blob detector alone, is shown of a block."""

from functools import partial
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxcell.channels import Channels
from jaxcell.compiling import computed_once
from jaxcell.contrast import (
    Pooling,
    floor_of,
    level_under,
    log_contrast,
    measure_tissue,
    network_inputs,
    spread,
)
from jaxcell.detection.blobs import noise_bar, without_hot_voxels
from jaxcell.detection.model import Card
from jaxcell.detection.sample import read_bins
from jaxcell.geometry import Box, Grid, Shape
from jaxcell.intensity import Levels, bin_voxels
from jaxcell.io import Volume
from jaxcell.nets import Network


class Sight(NamedTuple):
    """How a block of `shape` steps is looked at. All of it is fixed when a step is compiled."""

    shape: Shape
    grid: Grid
    channels: Channels
    network: Network | None = None
    inputs: int = 1
    is_global: bool = False

    @classmethod
    def of(
        cls, shape: Shape, grid: Grid, volume: Volume, card: Card | None, mask: bool = False
    ) -> "Sight":
        """For the card's network, or for its `mask` network."""
        config = card and (card.mask if mask else card.architecture)
        if not (card and config):
            return cls(shape, grid, volume.channels)
        network, method = card.mask_network if mask else card.network, card.normalisation.method
        return cls(shape, grid, volume.channels, network, config.inputs, method == "global")


class Scaling(NamedTuple):
    """`sign` is -1 for dark cells. `background` and `unit` serve the global normalisation."""

    sign: float
    black: float
    least: float
    background: float
    unit: float

    @classmethod
    def of(cls, levels: Levels, dark: bool, card: Card | None) -> "Scaling":
        unit = levels.unit(card.normalisation) if card else 0.0
        return cls(-1.0 if dark else 1.0, levels.black, levels.least, levels.background, unit)


def read_around(volume: Volume, grid: Grid, steps: Box) -> np.ndarray:
    """The voxels that `draw_maps` takes for a box of the grid."""
    return read_bins(volume, grid, Pooling.of(grid).around(steps))


def see_plane(voxels: Array, phase: Array, scaling: Scaling, sight: Sight) -> tuple[Any, ...]:
    """The image, the network's inputs, the tissue and the scale, for one plane of steps."""
    channels, pooling = sight.channels, Pooling.of(sight.grid)
    keep = partial(computed_once, always=scaling.sign != 0)
    each = voxels[None] if channels.count == 1 else jnp.moveaxis(voxels, -1, 0)
    wide = bin_voxels(each, (1, *sight.grid.binning)) - scaling.black
    wide = keep(wide.reshape(channels.count, *wide.shape[-2:]))
    tissue = measure_tissue(wide, pooling, keep)
    floor = keep(floor_of(tissue, scaling.least, scaling.sign, channels))

    def own(inner: Array) -> Array:
        return lax.dynamic_slice(inner, (0, *phase), (len(inner), *sight.shape[-2:]))

    def at_steps(pools: Array, choose: Any = None) -> Array:
        return own(spread(pools, pooling, keep, choose))

    def light(shift: int = 0) -> Array:
        return own(pooling.inner(wide, shift))

    image, scale = scaling.sign * channels.grey(light()), None
    bar = jnp.zeros_like(floor[0])
    if sight.is_global:
        inputs = _asinh((image + scaling.sign * scaling.black - scaling.background) / scaling.unit)
    elif sight.network:
        floors = at_steps(floor)
        levels = level_under(light(), floors, partial(at_steps, tissue.level))
        contrast = log_contrast(light(), levels, floors, scaling.sign)
        contrast = keep(contrast) if sight.inputs > 1 else contrast
        inputs = network_inputs(contrast, channels, scaling.sign, sight.inputs)
    else:
        left, right = (scaling.sign * channels.grey(light(shift)) for shift in (-1, 1))
        unit = jnp.hypot(tissue.level, floor)
        share = channels.grey(unit)[None] / unit
        level = scaling.sign * at_steps(channels.grey(tissue.level)[None])[0]
        inputs = without_hot_voxels(image, left, right, level)
        if channels.background is not None:
            above = scaling.sign * (light()[-1:] - at_steps(tissue.level[-1:]))
            inputs -= (jnp.maximum(above, 0) * at_steps(share[-1:]))[0]
        scale = at_steps(1 / channels.grey(unit)[None], jnp.minimum)[0]
        bar = noise_bar(tissue, unit, scaling.sign, sight.grid, channels)
    noise = jnp.maximum(channels.grey(tissue.noise), scaling.least / 2 + 1e-30)
    pools = jnp.stack([scaling.sign * channels.grey(tissue.level), noise, bar], -1)
    return image, inputs, pools[1:-1, 1:-1], scale


def _asinh(x: Array) -> Array:
    """Several times faster on a CPU than `jnp.arcsinh`."""
    size = jnp.minimum(jnp.abs(x), 1e18)
    return jnp.sign(x) * jnp.log(size + jnp.sqrt(size * size + 1))
