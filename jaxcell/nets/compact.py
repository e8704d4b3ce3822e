"""The default network: a small residual U-Net that works at about four bins to a cell."""

import math
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any

import jax.numpy as jnp
import numpy as np
from flax import linen as nn
from jax import Array

from jaxcell._core import Shape
from jaxcell._core.compiling import Numeric, on_cpu
from jaxcell.nets.convolution import (
    START_LOGIT,
    Images,
    Inside,
    Logits,
    as_features,
    dense,
    depth_to_space,
    every,
    in_3d,
    map_shape,
    masked_planes,
    space_to_depth,
)
from jaxcell.nets.streaming import AllPlanes, LargePlanes, slab_by_slab

# By rank, the values in the first level's features.
LARGE_ABOVE = {2: 1 << 20, 3: 3 << 20}
# So few are not streamed, which spares the planes that the layers lag by.
MOST_PLANES_WHOLE = 8

Weights = Callable[..., tuple[Array, Array]]


class CompactUNet(nn.Module):
    """Images (batch, *space) to the logits of a map of cell centres, of the same shape.

    No layer takes statistics over its input, and features are zero wherever `inside` is false, so
    an image gives the same map however much padding follows it.

    Args:
        stride: The block of the input that is folded into channels.
        widths: The channels of each level.
        blocks: The residual blocks at each stop on the way down and up again.
        markers: How many it tells apart, in `with_markers`.
        kernel: That of the first layer, in strides. It is 3 or 1 along each axis, by default 3.

    >>> import jax
    >>> network, images = CompactUNet((2, 2), (8, 16), (1, 1, 1)), jnp.ones((1, 8, 12))
    >>> network.apply(network.init(jax.random.key(0), images), images).shape
    (1, 8, 12)
    """

    stride: Shape
    widths: Shape
    blocks: Shape
    markers: int = 0
    kernel: Shape = ()

    @property
    def multiple(self) -> Shape:
        """Input shapes and block origins are multiples of this."""
        return tuple(s * 2 ** (len(self.widths) - 1) for s in self.stride)

    @property
    def reach(self) -> Shape:
        """How far into an aligned block its map can differ from the whole image's."""
        deepest, strides = len(self.widths) - 1, np.array(self._first_kernel) // 2
        for stop, count in enumerate(self.blocks):
            size = 2 ** (deepest - abs(deepest - stop))
            strides += -strides % size + count * size
        return tuple((strides * self.stride).tolist())

    def _is_large(self, shape: Shape) -> bool:
        """Whether a CPU gains more on an image of this shape than it loses in compiling."""
        values = math.prod(shape) * self.widths[0] / math.prod(self.stride)
        return on_cpu() and values > LARGE_ABOVE[len(shape)] and self._first_kernel[-2:] == (3, 3)

    def streams_through(self, shape: Shape) -> bool:
        """Whether it goes slab by slab: in two levels, whose planes pair up as they lag."""
        is_usual = len(self.stride) == 3 and len(self.widths) == 2 and self.blocks[1] > 0
        pairs_up = (self._first_kernel[0] // 2 + self.blocks[0]) % 2 == 0
        is_deep = shape[0] > MOST_PLANES_WHOLE * self.stride[0]
        return is_usual and pairs_up and is_deep and self._is_large(shape)

    @property
    def _first_kernel(self) -> Shape:
        return self.kernel or (3,) * len(self.stride)

    @property
    def working_bytes(self) -> float:
        """Roughly the memory that a prediction of all planes at once takes for each input voxel."""
        return {2: 6, 3: 10}[len(self.stride)] * 4 * self.widths[0] / math.prod(self.stride)

    @property
    def plane_bytes(self) -> float:
        """And that of going slab by slab, for each voxel of one plane."""
        return 32 * 4 * self.widths[0] / math.prod(self.stride[1:])

    @property
    def prediction_type(self) -> Any:
        """An accelerator's matrix units keep 10 bits either way, and halves are twice as fast."""
        return jnp.float32 if on_cpu() else jnp.float16

    def __call__(self, images: Images, inside: Inside | None = None, train: bool = False) -> Logits:
        return self.with_markers(images, inside, train)[0]

    @nn.compact
    def with_markers(
        self,
        images: Images,
        inside: Inside | None = None,
        train: bool = False,
        wanted: Sequence[Numeric] | None = None,
    ) -> tuple[Logits, Array]:
        """And at each `stride`, along a last axis, the logits that a cell there has each marker.

        With a first `wanted` plane and one to stop at, the others' values may be anything.
        """
        stride, shape = in_3d(self.stride), map_shape(images, inside)
        network = partial(self._unfolded_layers, cache(self._weights))
        is_alone = shape[0] == 1 and not train
        if is_alone and self.streams_through(shape[1:]):
            start, stop = (0, shape[1]) if wanted is None else wanted
            inside = jnp.ones(shape, bool) if inside is None else jnp.asarray(inside, bool)
            planes = jnp.maximum(start - self.reach[0], 0), stop
            centres, markers = slab_by_slab(
                network, as_features(images, shape), inside, stride, planes
            )
        else:
            way = LargePlanes if is_alone and self._is_large(shape[1:]) else AllPlanes
            x, mask = masked_planes(images, inside)
            centres, markers = network(x, way(every(mask, stride), in_3d((2,) * len(self.stride))))
        return centres.reshape(shape), markers if len(self.stride) == 3 else markers[:, 0]

    @nn.nowrap
    def _unfolded_layers(
        self, weights: Weights, x: Array, planes: AllPlanes
    ) -> tuple[Array, Array]:
        stride = in_3d(self.stride)
        x = self._layers(weights, space_to_depth(x, stride), planes)
        centres, markers = jnp.split(x, [math.prod(stride)], axis=-1)
        return depth_to_space(centres, stride), markers

    def _weights(self, name: str, shape: Shape, gain: float = 2.0) -> tuple[Array, Array]:
        spread = math.sqrt(gain / math.prod(shape[:-1]))
        kernel = self.param(f"{name}_kernel", nn.initializers.normal(spread), shape)
        return kernel, self.param(f"{name}_bias", nn.initializers.zeros, shape[-1:])

    @nn.nowrap
    def _layers(self, weights: Weights, x: Array, planes: AllPlanes) -> Array:
        size = in_3d(self._first_kernel)
        kernel, bias = weights("stem", (*size, x.shape[-1], self.widths[0]))
        x = planes.convolve(planes.around(x, size[0] // 2, 0), kernel, 0)
        x = self._level(weights, nn.relu(x + bias) * planes.mask(0), planes, 0)
        head, offset = weights("head", (x.shape[-1], math.prod(self.stride)), 0.01)
        centres = dense(x, head) + offset + START_LOGIT
        if not self.markers:
            return centres
        head, offset = weights("marker_head", (x.shape[-1], self.markers), 0.01)
        return jnp.concatenate([centres, dense(x, head) + offset], axis=-1)

    @nn.nowrap
    def _level(self, weights: Weights, x: Array, planes: AllPlanes, level: int) -> Array:
        for i in range(self.blocks[level]):
            x = self._residual(weights, f"encode{level}_{i}", x, planes, level)
        if level == len(self.widths) - 1:
            return x
        folded, wider = x.shape[-1] * math.prod(planes.halving), self.widths[level + 1]
        down, down_bias = weights(f"down{level}", (folded, wider))
        up, up_bias = weights(f"up{level}", (wider, folded), 0.5)
        x, skip = planes.forked(x, 2 * self.blocks[level + 1])
        low = nn.relu(dense(space_to_depth(x, planes.halving), down) + down_bias)
        low = self._level(weights, low * planes.mask(level + 1), planes, level + 1)
        x = nn.relu(depth_to_space(dense(low, up) + up_bias, planes.halving, onto=skip))
        x *= planes.mask(level)
        for i in range(self.blocks[-1 - level]):
            x = self._residual(weights, f"decode{level}_{i}", x, planes, level)
        return x

    @nn.nowrap
    def _residual(
        self, weights: Weights, name: str, x: Array, planes: AllPlanes, level: int
    ) -> Array:
        """A convolution across planes, then one within them: under half the work of a 3³ one."""
        depth, width = in_3d((3,) * len(self.stride))[0], x.shape[-1]
        across, across_bias = weights(f"{name}_across", (depth, 1, 1, width, width))
        within, within_bias = weights(f"{name}_within", (1, 3, 3, width, width), 0.25)
        reach = depth // 2
        x = planes.around(x, reach, level)
        hidden = nn.relu(planes.convolve(x, across, level) + across_bias)
        change = planes.convolve(hidden * planes.mask(level, margins=True), within, level)
        return nn.relu(planes.middle(x, reach, level) + change + within_bias) * planes.mask(level)
