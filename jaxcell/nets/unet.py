"""The `unet` of BCFind-v2, the baseline."""

from typing import Any

import jax.numpy as jnp
from flax import linen as nn
from jax import Array

from jaxcell.geometry import Shape
from jaxcell.nets.convolution import as_planes, convolve, depth_to_space, every, in_3d, pad_planes


def convolve_padded(x: Array, kernel: Array, stride: Shape = (1, 1, 1)) -> Array:
    return convolve(pad_planes(x, len(kernel) // 2), kernel, stride)


def convolve_transposed(x: Array, kernel: Array, stride: Shape) -> Array:
    """Insert zeros after each voxel and convolve, computed at the coarse resolution.

    Along an axis of stride 2, even outputs see the middle tap alone and odd ones the outer two.
    """
    for axis in reversed(range(3)):
        if stride[axis] == 2:
            first, middle, last = jnp.split(kernel, 3, axis)
            zero = jnp.zeros_like(middle)
            phases = [[zero, middle, zero], [zero, first, last]]
            kernel = jnp.concatenate([jnp.concatenate(taps, axis) for taps in phases], axis=-1)
    return depth_to_space(convolve_padded(x, kernel), stride)


class PublishedUNet(nn.Module):
    """Blocks of convolution, batch norm and ReLU; called like `CompactUNet`."""

    ndim: int
    filters: int = 16

    @property
    def multiple(self) -> Shape:
        return (4,) * self.ndim

    @property
    def reach(self) -> Shape:
        # 1 + 1 + 2 on the way down, 4 blocks of 4 at the bottom, then 4 + 2 + 1 on the way up.
        return (27,) * self.ndim

    @property
    def working_bytes(self) -> float:
        """Roughly the memory that a prediction takes for each input voxel."""
        return 12 * 4 * self.filters

    @property
    def prediction_type(self) -> Any:
        """Batch norm's variances do not fit in halves."""
        return jnp.float32

    @nn.compact
    def __call__(self, images: Array, inside: Array | None = None, train: bool = False) -> Array:
        same, halve = (1, 1, 1), in_3d((2,) * self.ndim)
        mask = as_planes(jnp.ones_like(images) if inside is None else inside.astype(images.dtype))
        x, skips = as_planes(images) * mask, []

        def kernel(name: str, x: Array, width: int) -> Array:
            shape = (*in_3d((3,) * self.ndim), x.shape[-1], width)
            return self.param(name, nn.initializers.he_normal(), shape)

        def activate(x: Array, mask: Array) -> Array:
            return nn.relu(nn.BatchNorm(use_running_average=not train, momentum=0.9)(x)) * mask

        for level, stride in enumerate([same, halve, halve, same, same]):
            skips.append((x, mask, stride))
            mask = every(mask, stride)
            weights = kernel(f"encode{level}", x, self.filters * 2**level)
            x = activate(convolve_padded(x, weights, stride), mask)
        for level, (skip, mask, stride) in enumerate(skips[:0:-1]):
            x = convolve_transposed(x, kernel(f"decode{level}", x, skip.shape[-1]), stride)
            x = jnp.concatenate([activate(x, mask), skip], axis=-1)
        bias = self.param("head_bias", nn.initializers.constant(-3.0), ())
        return (convolve_padded(x, kernel("head", x, 1)) + bias).reshape(images.shape)
