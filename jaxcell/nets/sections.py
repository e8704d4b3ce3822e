"""You et al.'s multi-scale regression network for sections, and those that it was compared with."""

import jax.numpy as jnp
from flax import linen as nn
from jax import Array

from jaxcell._core import Shape
from jaxcell.nets.convolution import (
    Images,
    Inside,
    Logits,
    dense,
    every,
    in_3d,
    map_shape,
    masked_planes,
)
from jaxcell.nets.layers import convolve_padded, max_pool, mean_of_maps, repeated
from jaxcell.nets.unet import Blocks

# The kernels of each parallel branch. They see 1, 2, 3, 4 and 5 pixels.
BRANCHES = ((1,), (2,), (3,), (2, 3), (3, 3))
# Each level's filters, as a multiple of the first's.
GROWTH = (1, 2, 4, 6, 8, 8)

# Features, and the mask outside which they are zero.
Level = tuple[Array, Array]


class SectionNetwork(Blocks):
    """Convolutions with ReLU, and max-pooling between `levels`.

    A subclass decodes one map or several. All are trained, and their mean is the prediction.
    """

    ndim: int
    filters: int = 8

    levels = 4
    parallel_levels = 0

    @property
    def halve(self) -> Shape:
        return in_3d((2,) * self.ndim)

    def layer(self, name: str, x: Array, mask: Array, width: int, size: int = 3) -> Array:
        kernel = self.kernel_for(name, (size,) * self.ndim, x, width)
        # A zero row and column make a kernel of 2 odd.
        kernel = jnp.pad(kernel, [(0, 1 - n % 2) for n in kernel.shape[:3]] + [(0, 0)] * 2)
        bias = self.param(f"{name}_bias", nn.initializers.zeros, (width,))
        return nn.relu(convolve_padded(x, kernel) + bias) * mask

    def encode(self, images: Images, inside: Inside | None) -> list[Level]:
        (x, mask), levels = masked_planes(images, inside), []
        for level in range(self.levels):
            if level:
                x, mask = max_pool(x, self.halve), every(mask, self.halve)
            x = self.stage(f"encode{level}", x, mask, level)
            levels.append((x, mask))
        return levels

    def stage(self, name: str, x: Array, mask: Array, level: int) -> Array:
        width = self.filters * GROWTH[level]
        if level >= self.parallel_levels:
            return self.layer(f"{name}_1", self.layer(f"{name}_0", x, mask, width), mask, width)
        branches = []
        for i, sizes in enumerate(BRANCHES):
            branches.append(x)
            for j, size in enumerate(sizes):
                branches[i] = self.layer(f"{name}_{i}{j}", branches[i], mask, -(-width // 2), size)
        return self.layer(f"{name}_join", jnp.concatenate(branches, -1), mask, width, 1)

    def ascend(self, name: str, low: Array, skips: list[Array], mask: Array, level: int) -> Array:
        width = self.filters * GROWTH[level]
        up = dense(low, self.kernel_for(f"{name}_up", (1, 1), low, width)[0, 0, 0] * 0.7)
        joined = jnp.concatenate([repeated(up, self.halve) * mask, *skips], -1)
        return self.layer(name, joined, mask, width)

    def decoder(self, name: str, levels: list[Level], skips: bool = True) -> Array:
        x = levels[-1][0]
        for level, (skip, mask) in reversed(list(enumerate(levels[:-1]))):
            x = self.ascend(f"{name}_{level}", x, ([skip] if skips else []), mask, level)
        return x

    def decode(self, levels: list[Level]) -> list[Array]:
        return [self.decoder("decode", levels)]

    @nn.compact
    def all_maps(self, images: Images, inside: Inside | None = None, train: bool = False) -> Array:
        """Logits (map, batch, *space)."""
        ends = enumerate(self.decode(self.encode(images, inside)))
        return jnp.stack(
            [self.logits(x, (1, 1), map_shape(images, inside), f"head{i}") for i, x in ends]
        )

    @nn.compact
    def features(self, images: Array) -> list[Array]:
        """The encoder's, at each level."""
        return [x for x, _ in self.encode(images, None)]

    def __call__(self, images: Images, inside: Inside | None = None, train: bool = False) -> Logits:
        return mean_of_maps(self.all_maps(images, inside, train))


class ClassicUNet(SectionNetwork):
    """After Ronneberger et al. 2015."""


class MultiscaleFCRN(SectionNetwork):
    """Four decoders, from the levels that see 32, 68, 140 and 284 pixels."""

    levels = 6
    parallel_levels = 2

    def decode(self, levels: list[Level]) -> list[Array]:
        return [self.decoder(f"decode{depth}", levels[:depth]) for depth in (3, 4, 5, 6)]


class MultiscaleCNN(SectionNetwork):
    """The parallel branches without the deep levels."""

    levels = parallel_levels = 2


class FCRN(SectionNetwork):
    """After Xie et al. 2016: one convolution at each level, and no skips."""

    def stage(self, name: str, x: Array, mask: Array, level: int) -> Array:
        return self.layer(name, x, mask, self.filters * GROWTH[level])

    def decode(self, levels: list[Level]) -> list[Array]:
        return [self.decoder("decode", levels, skips=False)]


class NestedUNet(SectionNetwork):
    """UNet++ (Zhou et al. 2018): a node sees all earlier ones of its level, and one below."""

    def decode(self, levels: list[Level]) -> list[Array]:
        nodes = [[x] for x, _ in levels]
        for column in range(1, len(levels)):
            for level, (_, mask) in enumerate(levels[:-column]):
                below, name = nodes[level + 1][column - 1], f"node{level}{column}"
                nodes[level].append(self.ascend(name, below, nodes[level], mask, level))
        return [nodes[0][-1]]


SECTION_NETWORKS: dict[str, type[SectionNetwork]] = {
    "multiscale-fcrn": MultiscaleFCRN,
    "multiscale-cnn": MultiscaleCNN,
    "fcrn": FCRN,
    "unet++": NestedUNet,
    "classic-unet": ClassicUNet,
}
