"""The networks: pure Flax modules from images (batch, *space) to logits of the same shape."""

from flax.linen import Module

from jaxcell.nets.catalogue import (
    Network,
    Variables,
    build_network,
    count_parameters,
    init_variables,
)
from jaxcell.nets.compact import CompactUNet
from jaxcell.nets.config import NetworkConfig
from jaxcell.nets.mixture import Mixture
from jaxcell.nets.unet import PublishedUNet, ResidualUNet
from jaxcell.nets.windows import Windowed
