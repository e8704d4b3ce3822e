"""From an architecture's name and the size of a cell to a network."""

import math
from typing import Any

import jax
import numpy as np

from jaxcell.config import NetworkConfig
from jaxcell.geometry import Grid, Lengths
from jaxcell.nets.compact import CompactUNet
from jaxcell.nets.unet import PublishedUNet

Network = CompactUNet | PublishedUNet

# After the stride, a cell is at most this many steps wide.
STRIDES_PER_CELL = 4.6
WIDTHS = {2: (32, 64), 3: (24, 48)}


def design_network(arch: str, voxel_size: Lengths, diameter: float) -> tuple[Grid, NetworkConfig]:
    """The grid that an architecture works on, and its sizes there.

    >>> grid, network = design_network("compact", (1.75, 0.8, 0.8), diameter=14)
    >>> grid.binning, network.stride
    ((1, 3, 3), (2, 2, 2))
    """
    grid = Grid.for_cells(voxel_size, diameter, binned=arch != "unet")
    if arch == "unet":
        return grid, NetworkConfig(arch, widths=(16,))
    stride = tuple(math.ceil(width / STRIDES_PER_CELL) for width in grid.cell)
    return grid, NetworkConfig(arch, WIDTHS[grid.ndim], stride, (1, 2, 1))


def build_network(config: NetworkConfig, ndim: int) -> Network:
    if config.arch == "unet":
        return PublishedUNet(ndim, config.widths[0])
    return CompactUNet(config.stride, config.widths, config.blocks)


def init_variables(network: Network, seed: Any) -> Any:
    return network.init(jax.random.key(seed, impl="rbg"), np.zeros((1, *network.multiple), "f4"))
