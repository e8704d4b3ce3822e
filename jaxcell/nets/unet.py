"""The U-Nets of BCFind-v2: plain, with attention, and residual."""

from typing import Any

import jax.numpy as jnp
from flax import linen as nn
from jax import Array

from jaxcell._core import Shape
from jaxcell.nets.attention import EfficientChannelAttention, SkipAttention, SqueezeExcite
from jaxcell.nets.convolution import (
    START_LOGIT,
    Images,
    Inside,
    Logits,
    every,
    in_3d,
    map_shape,
    masked_planes,
)
from jaxcell.nets.layers import SAME, convolve_padded, convolve_transposed, max_pool, repeated

ATTENTION_IN_BLOCKS = {"se": SqueezeExcite, "eca": EfficientChannelAttention}


class Blocks(nn.Module):
    """What the published networks are made of. Features are zero where `mask` is."""

    def kernel_for(self, name: str, size: Shape, x: Array, width: int) -> Array:
        # Not truncated: that takes longer to compile than a short run can spare.
        he = nn.initializers.variance_scaling(2.0, "fan_in", "normal")
        return self.param(name, he, (*in_3d(size), x.shape[-1], width))

    def activate(self, x: Array, mask: Array, train: bool) -> Array:
        return nn.relu(nn.BatchNorm(use_running_average=not train, momentum=0.9)(x)) * mask

    def logits(self, x: Array, size: Shape, shape: Shape, name: str = "head") -> Array:
        bias = self.param(f"{name}_bias", nn.initializers.constant(START_LOGIT), ())
        return (convolve_padded(x, self.kernel_for(name, size, x, 1)) + bias).reshape(shape)


def _strides(ndim: int) -> list[Shape]:
    """Of the four steps down."""
    return [in_3d((2,) * ndim)] * 2 + [SAME] * 2


class PublishedUNet(Blocks):
    """Blocks of convolution, batch norm and ReLU; called like `CompactUNet`.

    Args:
        ndim: 2 or 3.
        filters: Of the first layer.
        kernel: Its size along each axis; by default 3.
        attention: "se" or "eca" in every block, or "skip" on every skip. Those pool over the
            whole input, and so need `Windowed` around them.

    >>> PublishedUNet(ndim=3).reach
    (27, 27, 27)
    """

    ndim: int
    filters: int = 16
    kernel: Shape = ()
    attention: str = ""

    @property
    def size(self) -> Shape:
        return self.kernel or (3,) * self.ndim

    @property
    def multiple(self) -> Shape:
        return (4,) * self.ndim

    @property
    def reach(self) -> Shape:
        # 1 + 1 + 2 on the way down, 4 blocks of 4 at the bottom, then 4 + 2 + 1 on the way up.
        return tuple(27 * (n // 2) if n > 1 else 3 for n in self.size)

    @property
    def working_bytes(self) -> float:
        """Roughly the memory that a prediction takes for each input voxel."""
        return 6 * 4 * self.filters

    @property
    def prediction_type(self) -> Any:
        """Batch norm's variances do not fit in halves."""
        return jnp.float32

    @nn.compact
    def __call__(self, images: Images, inside: Inside | None = None, train: bool = False) -> Logits:
        def finish(x: Array, mask: Array) -> Array:
            x = self.activate(x, mask, train)
            attend = ATTENTION_IN_BLOCKS.get(self.attention)
            return attend()(x, mask) if attend else x

        (x, mask), skips = masked_planes(images, inside), []
        for level, stride in enumerate([SAME, *_strides(self.ndim)]):
            skips.append((x, mask, stride))
            mask = every(mask, stride)
            kernel = self.kernel_for(f"encode{level}", self.size, x, self.filters * 2**level)
            x = finish(convolve_padded(x, kernel, stride), mask)
        for level, (skip, mask, stride) in enumerate(skips[:0:-1]):
            kernel = self.kernel_for(f"decode{level}", self.size, x, skip.shape[-1])
            x = finish(convolve_transposed(x, kernel, stride), mask)
            if self.attention == "skip":
                skip = SkipAttention()(skip, x, mask)
            x = jnp.concatenate([x, skip], axis=-1)
        return self.logits(x, self.size, map_shape(images, inside))


class Residual(Blocks):
    """Full pre-activation (He et al. 2016). With a `stride`, it doubles the resolution."""

    size: Shape
    width: int
    stride: Shape = SAME

    @nn.compact
    def __call__(self, x: Array, mask: Array, train: bool) -> Array:
        hidden = self.activate(x, every(mask, self.stride), train)
        first = self.kernel_for("first", self.size, hidden, self.width)
        hidden = self.activate(convolve_transposed(hidden, first, self.stride), mask, train)
        # A block starts close to the identity, so that 52 layers learn as soon as 10.
        second = 0.2 * self.kernel_for("second", self.size, hidden, self.width)
        if x.shape[-1] != self.width:
            x = convolve_padded(x, 0.7 * self.kernel_for("shortcut", (1, 1), x, self.width))
        return (repeated(x, self.stride) + convolve_padded(hidden, second)) * mask


class ResidualUNet(Blocks):
    """The steps of `PublishedUNet`, each of three residual blocks: 52 layers."""

    ndim: int
    filters: int = 16
    kernel: Shape = ()

    @nn.compact
    def __call__(self, images: Images, inside: Inside | None = None, train: bool = False) -> Logits:
        size = self.kernel or (3,) * self.ndim
        (x, mask), skips = masked_planes(images, inside), []
        x = convolve_padded(x, self.kernel_for("stem", (7,) * self.ndim, x, self.filters)) * mask
        x = Residual(size, self.filters)(x, mask, train)
        for stride in _strides(self.ndim):
            skips.append((x, mask, stride))
            x, mask, width = max_pool(x, stride), every(mask, stride), 2 * x.shape[-1]
            for _ in range(3):
                x = Residual(size, width)(x, mask, train)
        for skip, mask, stride in reversed(skips):
            x = Residual(size, skip.shape[-1], stride)(x, mask, train)
            x = jnp.concatenate([x, skip], axis=-1)
            for _ in range(2):
                x = Residual(size, skip.shape[-1])(x, mask, train)
        return self.logits(self.activate(x, mask, train), (1, 1), map_shape(images, inside))
