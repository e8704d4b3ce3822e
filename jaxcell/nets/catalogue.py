"""From a `NetworkConfig` to its Flax module and its variables."""

from typing import Any

import jax
import numpy as np
from flax import linen as nn

from jaxcell._core.compiling import Numeric
from jaxcell.nets.compact import CompactUNet
from jaxcell.nets.config import CUSTOM, NetworkConfig
from jaxcell.nets.custom import CustomModule
from jaxcell.nets.mixture import Mixture
from jaxcell.nets.sections import SECTION_NETWORKS
from jaxcell.nets.unet import PublishedUNet, ResidualUNet
from jaxcell.nets.windows import Windowed

Network = CompactUNet | PublishedUNet | Windowed
# Flax's tree of parameters and batch statistics.
Variables = dict[str, Any]


ATTENTION = {"se-unet": "se", "eca-unet": "eca", "attention-unet": "skip"}


def build_network(config: NetworkConfig, ndim: int, own: nn.Module | None = None) -> Network:
    """The network that a config describes.

    Args:
        config: The architecture and its sizes, as on a model's card.
        ndim: 2 or 3.
        own: Your Flax module, where the architecture is "own".

    >>> network = build_network(NetworkConfig("compact", (8, 16), (2, 2), (1, 1, 1)), 2)
    >>> network.apply(init_variables(network, 0), np.zeros((1, 8, 12), "f4")).shape
    (1, 8, 12)
    """
    if config.arch == "compact":
        return CompactUNet(
            config.stride, config.widths, config.blocks, len(config.markers), config.kernel
        )
    if config.arch == CUSTOM and own:
        return Windowed(CustomModule(own), config.window, config.margin)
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


def init_variables(network: Network, seed: int | Numeric, inputs: int = 1) -> Variables:
    """Random variables to start a training from.

    Args:
        network: From `build_network`, or any of the modules here.
        seed: The same seed gives the same variables.
        inputs: The number of channels that it takes.

    >>> sorted(init_variables(PublishedUNet(ndim=2, filters=2), seed=0))
    ['batch_stats', 'params']
    """
    shape = (1, *(network.window if isinstance(network, Windowed) else network.multiple))
    images, inside = np.zeros((*shape, inputs), "f4"), np.ones(shape, bool)
    return dict(module_of(network).init(jax.random.key(seed, impl="rbg"), images, inside))


def with_inputs(variables: Variables, inputs: int) -> Variables:
    """A compact network of one input, which now takes more and gives them no weight yet."""
    stem = np.asarray(variables["params"]["stem_kernel"])[..., None, :]
    wider = np.pad(stem, [(0, 0)] * 4 + [(0, inputs - 1), (0, 0)])
    kernel = wider.reshape(*stem.shape[:3], -1, stem.shape[-1])
    return variables | {"params": variables["params"] | {"stem_kernel": kernel}}


def with_markers(variables: Variables, count: int) -> Variables:
    """A compact network with a head for so many markers, which knows nothing yet."""
    width = len(variables["params"]["head_kernel"])
    head = {
        "marker_head_kernel": np.zeros((width, count), "f4"),
        "marker_head_bias": np.zeros(count, "f4"),
    }
    return variables | {"params": variables["params"] | head}


def count_parameters(variables: Variables) -> int:
    """The number of weights that training changes.

    Args:
        variables: From `init_variables`, or a model's.

    >>> count_parameters({"params": {"kernel": np.ones((3, 3)), "bias": np.ones(3)}})
    12
    """
    return sum(leaf.size for leaf in jax.tree.leaves(variables["params"]))
