"""From an architecture's name and the size of a cell to a network."""

import math
from dataclasses import replace
from typing import Any

import jax
import numpy as np
from flax import linen as nn

from jaxcell.config import OWN, NetworkConfig, TrainingConfig
from jaxcell.errors import InputError
from jaxcell.geometry import Grid, Lengths, Shape, round_up, times
from jaxcell.nets.compact import CompactUNet
from jaxcell.nets.mixture import Mixture
from jaxcell.nets.own import Own, check_module, describe
from jaxcell.nets.sections import SECTION_NETWORKS
from jaxcell.nets.unet import PublishedUNet, ResidualUNet
from jaxcell.nets.windows import Windowed

Network = CompactUNet | PublishedUNet | Windowed

# After the stride, a cell is at most this many steps wide.
STRIDES_PER_CELL = 4.6
COMPACT_WIDTH = {2: 32, 3: 24}
ATTENTION = {"se-unet": "se", "eca-unet": "eca", "attention-unet": "skip"}
# By rank. Windows are larger than plain patches, because their margins are computed twice.
PATCH_IN_CELLS, WINDOW_IN_CELLS = {2: 8, 3: 2.7}, {2: 8, 3: 4.2}
MARGIN_IN_CELLS = 1 / 3


def design_network(
    recipe: TrainingConfig, voxel_size: Lengths, diameter: float, own: Any = None, inputs: int = 1
) -> tuple[Grid, NetworkConfig]:
    """The grid that the recipe's architecture, or else `own` module, works on, and its sizes.

    >>> grid, network = design_network(TrainingConfig(), (1.75, 0.8, 0.8), diameter=14)
    >>> grid.binning, network.stride
    ((1, 3, 3), (2, 2, 2))
    """
    grid, arch = Grid.for_cells(voxel_size, diameter, recipe.binned), recipe.arch
    width = recipe.width_of(arch) or COMPACT_WIDTH[grid.ndim]
    if arch == "compact":
        stride = tuple(math.ceil(cell / STRIDES_PER_CELL) for cell in grid.cell)
        return grid, NetworkConfig(arch, (width, 2 * width), stride, (1, 2, 1), inputs=inputs)
    config = NetworkConfig(arch, (width,), kernel=recipe.kernel[-grid.ndim :], inputs=inputs)
    if len(config.kernel) < grid.ndim:
        raise InputError("The images are 3D, and kernel has two sizes. Give it as z, y, x.")
    if arch == "unet":
        return grid, config
    multiple = 2 ** (SECTION_NETWORKS[arch].levels - 1) if arch in SECTION_NETWORKS else 4
    window = patch_shape(recipe, grid, (8 if own else multiple,) * grid.ndim, WINDOW_IN_CELLS)
    margin = np.minimum(np.ceil(MARGIN_IN_CELLS * np.array(grid.cell)), np.array(window) // 4)
    config = replace(config, window=window, margin=round_up(margin, 1))
    if arch == OWN:
        check_module(own, window, inputs)
        name, fields = describe(own)
        config = replace(config, widths=(), kernel=(), module=name, fields=fields)
    if arch == "mixture":
        config = replace(config, experts=recipe.experts, top_experts=recipe.top_experts)
    return grid, config


def patch_shape(
    recipe: TrainingConfig, grid: Grid, multiple: Shape, cells: dict[int, float] = PATCH_IN_CELLS
) -> Shape:
    """The recipe's, or else a cube or square of some cells."""
    if recipe.patch and len(recipe.patch) != grid.ndim:
        raise InputError(f"The images are {grid.ndim}D, and patch is {times(recipe.patch)}.")
    return round_up(recipe.patch or np.maximum(grid.cell, 3.6) * cells[grid.ndim], multiple)


def build_network(config: NetworkConfig, ndim: int, own: Any = None) -> Network:
    if config.arch == "compact":
        return CompactUNet(config.stride, config.widths, config.blocks)
    if config.arch == OWN:
        return Windowed(Own(own), config.window, config.margin)
    if kind := SECTION_NETWORKS.get(config.arch):
        return Windowed(kind(ndim, config.widths[0]), config.window, config.margin)
    sizes = ndim, config.widths[0], config.kernel
    unet = PublishedUNet(*sizes, ATTENTION.get(config.arch, ""))
    if config.arch == "unet":
        return unet
    others = {
        "resunet": ResidualUNet(*sizes),
        "mixture": Mixture(unet, config.experts, config.top_experts),
    }
    return Windowed(others.get(config.arch, unet), config.window, config.margin)


def module_of(network: Network) -> nn.Module:
    """What training calls on a patch. It takes the network's variables."""
    return network.module if isinstance(network, Windowed) else network


def init_variables(network: Network, seed: Any, inputs: int = 1) -> Any:
    shape = (1, *(network.window if isinstance(network, Windowed) else network.multiple))
    images, inside = np.zeros((*shape, inputs), "f4"), np.ones(shape, bool)
    return module_of(network).init(jax.random.key(seed, impl="rbg"), images, inside)


def with_inputs(variables: Any, inputs: int) -> Any:
    """A compact network of one input, which now takes more and gives them no weight yet."""
    stem = np.asarray(variables["params"]["stem_kernel"])[..., None, :]
    wider = np.pad(stem, [(0, 0)] * 4 + [(0, inputs - 1), (0, 0)])
    kernel = wider.reshape(*stem.shape[:3], -1, stem.shape[-1])
    return variables | {"params": variables["params"] | {"stem_kernel": kernel}}


def count_parameters(variables: Any) -> int:
    return sum(leaf.size for leaf in jax.tree.leaves(variables["params"]))
