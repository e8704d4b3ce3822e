"""Attention over channels. Each pools over the voxels of its input where `mask` is 1."""

import math

import jax.numpy as jnp
from flax import linen as nn
from jax import Array

SPACE = (1, 2, 3)


def pooled(x: Array, mask: Array) -> Array:
    """The mean of each channel, as (batch, channels)."""
    return ((x * mask).sum(SPACE, jnp.float32) / _voxels(mask)).astype(x.dtype)


def _voxels(mask: Array) -> Array:
    return jnp.maximum(mask.sum(SPACE, jnp.float32), 1)


class SqueezeExcite(nn.Module):
    """Scale each channel by what two dense layers make of all the means (Hu et al. 2018)."""

    reduction: int = 2

    @nn.compact
    def __call__(self, x: Array, mask: Array) -> Array:
        width = x.shape[-1]
        hidden = nn.Dense(max(1, width // self.reduction), name="squeeze")(pooled(x, mask))
        gains = nn.sigmoid(nn.Dense(width, name="excite")(nn.relu(hidden)))
        return x * jnp.expand_dims(gains, SPACE)


class EfficientChannelAttention(nn.Module):
    """Scale each channel by a 1D convolution over the means (Wang et al. 2020)."""

    @nn.compact
    def __call__(self, x: Array, mask: Array) -> Array:
        width = x.shape[-1]
        size = int((math.log2(width) + 1) / 2) | 1
        taps = self.param("taps", nn.initializers.normal(size**-0.5), (size,))
        means = jnp.pad(pooled(x, mask), [(0, 0), (size // 2, size // 2)])
        gains = nn.sigmoid(sum(taps[i] * means[:, i : i + width] for i in range(size)))
        return x * jnp.expand_dims(gains, SPACE)


class SkipAttention(nn.Module):
    """f + V softmax(QᵀK), with Q from the decoder's features g, and K and V from the encoder's f.

    QᵀK is a mean over the voxels: their sum would saturate the softmax.
    """

    @nn.compact
    def __call__(self, f: Array, g: Array, mask: Array) -> Array:
        def linear(x: Array, name: str) -> Array:
            flat = nn.Dense(f.shape[-1], name=name)(x.reshape(-1, x.shape[-1]))
            return (flat.reshape(f.shape) * mask).reshape(len(f), -1, f.shape[-1])

        query, key, value = linear(g, "query"), linear(f, "key"), linear(f, "value")
        affinity = jnp.einsum("bvi,bvj->bij", query, key) / _voxels(mask)[:, None]
        return f + (value @ nn.softmax(affinity).astype(f.dtype)).reshape(f.shape)
