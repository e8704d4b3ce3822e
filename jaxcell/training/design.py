"""From an architecture's name and the size of a cell to a network's sizes."""

import math
from dataclasses import replace

import numpy as np

from jaxcell._core import Grid, InputError, Lengths, Shape, round_up, times
from jaxcell.nets import Module, NetworkConfig
from jaxcell.nets.custom import check_module, describe_module
from jaxcell.nets.sections import SECTION_NETWORKS
from jaxcell.training.config import TrainingConfig

# After the stride, a cell is at most this many bins wide.
STRIDES_PER_CELL = 4.6
COMPACT_WIDTH = {2: 32, 3: 24}
# By rank. Windows are larger than plain patches, because their margins are computed twice.
PATCH_IN_CELLS, WINDOW_IN_CELLS = {2: 8, 3: 2.7}, {2: 8, 3: 4.2}
MARGIN_IN_CELLS = 1 / 3


def design_network(
    recipe: TrainingConfig,
    voxel_size: Lengths,
    diameter: float,
    own: Module | None = None,
    inputs: int = 1,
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
    if own is not None:
        check_module(own, window, inputs)
        name, fields = describe_module(own)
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
