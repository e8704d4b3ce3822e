"""The default network: a small residual U-Net that works at about four steps to a cell."""

import math
from typing import Any

import jax.numpy as jnp
from flax import linen as nn
from jax import Array

from jaxcell.geometry import Shape
from jaxcell.nets.convolution import (
    START_LOGIT,
    convolve,
    dense,
    depth_to_space,
    every,
    in_3d,
    masked_planes,
    on_cpu,
    plane_by_plane,
    space_to_depth,
)


class CompactUNet(nn.Module):
    """Images (batch, *space) to the logits of a map of cell centres, of the same shape.

    Each `stride` block of the input is folded into channels. `widths` are the channels of each
    level, and `blocks` the residual blocks at each stop on the way down and up again. No layer
    takes statistics over its input, and features are zero wherever `inside` is false, so an
    image gives the same map however much padding follows it.
    """

    stride: Shape
    widths: Shape
    blocks: Shape

    @property
    def multiple(self) -> Shape:
        """Input shapes and block origins are multiples of this."""
        return tuple(s * 2 ** (len(self.widths) - 1) for s in self.stride)

    @property
    def reach(self) -> Shape:
        """How far into an aligned block its map can differ from the whole image's."""
        deepest, steps = len(self.widths) - 1, 1
        for stop, count in enumerate(self.blocks):
            size = 2 ** (deepest - abs(deepest - stop))
            steps += -steps % size + count * size
        return tuple(steps * s for s in self.stride)

    @property
    def working_bytes(self) -> float:
        """Roughly the memory that a prediction takes for each input voxel."""
        return 5 * 4 * self.widths[0] / math.prod(self.stride)

    @property
    def prediction_type(self) -> Any:
        """An accelerator's matrix units keep 10 bits either way, and halves are twice as fast."""
        return jnp.float32 if on_cpu() else jnp.float16

    @nn.compact
    def __call__(self, images: Array, inside: Array | None = None, train: bool = False) -> Array:
        stride = in_3d(self.stride)
        x, mask = masked_planes(images, inside)
        x, mask = space_to_depth(x, stride), every(mask, stride)
        size = in_3d((3,) * len(self.stride))
        kernel, bias = self._weights("stem", (*size, x.shape[-1], self.widths[0]))
        x = plane_by_plane(
            lambda x, mask: nn.relu(convolve(x, kernel) + bias) * mask, x, mask, reach=size[0] // 2
        )
        x = self._level(x, mask, 0)
        head, offset = self._weights("head", (x.shape[-1], math.prod(stride)), gain=0.01)
        return depth_to_space(dense(x, head) + offset + START_LOGIT, stride).reshape(images.shape)

    def _weights(self, name: str, shape: Shape, gain: float = 2.0) -> tuple[Array, Array]:
        spread = math.sqrt(gain / math.prod(shape[:-1]))
        kernel = self.param(f"{name}_kernel", nn.initializers.normal(spread), shape)
        return kernel, self.param(f"{name}_bias", nn.initializers.zeros, shape[-1:])

    def _level(self, x: Array, mask: Array, level: int) -> Array:
        for i in range(self.blocks[level]):
            x = self._residual(x, mask, f"encode{level}_{i}")
        if level == len(self.widths) - 1:
            return x
        halve = in_3d((2,) * len(self.stride))
        folded, wider = x.shape[-1] * math.prod(halve), self.widths[level + 1]
        down, down_bias = self._weights(f"down{level}", (folded, wider))
        up, up_bias = self._weights(f"up{level}", (wider, folded), gain=0.5)

        def descend(x: Array, mask: Array) -> Array:
            return nn.relu(dense(space_to_depth(x, halve), down) + down_bias) * mask

        def ascend(low: Array, skip: Array, mask: Array) -> Array:
            return nn.relu(skip + depth_to_space(dense(low, up) + up_bias, halve)) * mask

        low_mask = every(mask, halve)
        low = self._level(plane_by_plane(descend, x, low_mask), low_mask, level + 1)
        x = plane_by_plane(ascend, low, x, mask)
        for i in range(self.blocks[-1 - level]):
            x = self._residual(x, mask, f"decode{level}_{i}")
        return x

    def _residual(self, x: Array, mask: Array, name: str) -> Array:
        """A convolution across planes, then one within them: under half the work of a 3³ one."""
        depth, width = in_3d((3,) * len(self.stride))[0], x.shape[-1]
        across, across_bias = self._weights(f"{name}_across", (depth, 1, 1, width, width))
        within, within_bias = self._weights(f"{name}_within", (1, 3, 3, width, width), gain=0.25)
        reach = depth // 2

        def block(x: Array, mask: Array) -> Array:
            hidden = nn.relu(convolve(x, across) + across_bias) * mask
            centre = x[:, reach : x.shape[1] - reach]
            return nn.relu(centre + convolve(hidden, within) + within_bias) * mask

        return plane_by_plane(block, x, mask, reach=reach)
