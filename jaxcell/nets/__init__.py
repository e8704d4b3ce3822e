"""The networks: pure Flax modules from images (batch, *space) to logits of the same shape."""

from jaxcell.nets.catalogue import Network, build_network, design_network, init_variables
from jaxcell.nets.compact import CompactUNet
from jaxcell.nets.unet import PublishedUNet

__all__ = [
    "CompactUNet",
    "Network",
    "PublishedUNet",
    "build_network",
    "design_network",
    "init_variables",
]
