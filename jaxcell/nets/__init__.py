"""The networks: pure Flax modules from images (batch, *space) to logits of the same shape."""

from jaxcell.nets.catalogue import (
    Network,
    build_network,
    count_parameters,
    design_network,
    init_variables,
    module_of,
    patch_shape,
    with_inputs,
)
from jaxcell.nets.compact import CompactUNet
from jaxcell.nets.mixture import Mixture
from jaxcell.nets.unet import PublishedUNet, ResidualUNet
from jaxcell.nets.windows import Windowed

__all__ = [
    "CompactUNet",
    "Mixture",
    "Network",
    "PublishedUNet",
    "ResidualUNet",
    "Windowed",
    "build_network",
    "count_parameters",
    "design_network",
    "init_variables",
    "module_of",
    "patch_shape",
    "with_inputs",
]
