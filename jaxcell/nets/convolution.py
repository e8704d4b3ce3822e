"""The convolution that every network is built from, in the form that suits the device.

Features are (batch, z, y, x, channels); a 2D image is a single plane.
"""

from collections.abc import Callable

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Float, Real, Shaped

from jaxcell._core import Shape
from jaxcell._core.compiling import on_cpu

# Features with more values than this are streamed plane by plane on a CPU.
STREAMED_ABOVE = 1 << 20
# Centres are rare, so a map starts near zero.
START_LOGIT = -3.0

# (batch, *space), with a further last axis where there are several channels.
Images = Real[Array | np.ndarray, "batch *shape"]
# False in the padding after an image.
Inside = Shaped[Array | np.ndarray, "batch *space"]
Logits = Float[Array, "batch *space"]


def convolve(x: Array, kernel: Array, stride: Shape = (1, 1, 1)) -> Array:
    """Correlate with a (z, y, x, in, out) kernel: padded in y and x, not in z.

    Neighbouring planes become channels: 2D convolutions are faster than 3D ones on both devices.
    """
    x, kernel = planes_as_channels(x, kernel, stride[0])
    if kernel.shape[:2] == (1, 1):
        return dense(x[:, :, :: stride[1], :: stride[2]], kernel[0, 0])
    y = _conv2d(x.reshape(-1, *x.shape[2:]), kernel, stride[1:])
    return y.reshape(*x.shape[:2], *y.shape[1:])


def planes_as_channels(x: Array, kernel: Array, stride: int = 1) -> tuple[Array, Array]:
    """The planes that a kernel sees together, side by side, and the 2D kernel for those."""
    depth, height, width, _, filters = kernel.shape
    planes = x.shape[1] - depth + 1
    x = jnp.concatenate([x[:, z : z + planes : stride] for z in range(depth)], axis=-1)
    return x, jnp.moveaxis(kernel, 0, 2).reshape(height, width, -1, filters)


def across_planes(x: Array, kernel: Array) -> Array:
    """`convolve` with a (z, 1, 1) kernel, with no copies of the planes, but a slow gradient."""
    rows, names = x.reshape(*x.shape[:2], -1, x.shape[-1]), ("NHWC", "HWIO", "NHWC")
    y = lax.conv_general_dilated(rows, kernel[:, 0], (1, 1), "VALID", dimension_numbers=names)
    return y.reshape(*y.shape[:2], *x.shape[2:4], -1)


def dense(x: Array, weights: Array) -> Array:
    """Mix channels. As one flat matrix product, its gradient needs no transposed copies."""
    return (x.reshape(-1, x.shape[-1]) @ weights).reshape(*x.shape[:-1], -1)


def _conv2d(x: Array, kernel: Array, stride: Shape) -> Array:
    padding = [((k - 1) // 2, (k - 1) // 2) for k in kernel.shape[:2]]
    x = x.astype(kernel.dtype)
    return lax.conv_general_dilated(
        x, kernel, stride, padding, dimension_numbers=("NHWC", "HWIO", "NHWC")
    )


def pad_planes(x: Array, reach: int) -> Array:
    return jnp.pad(x, [(0, 0), (reach, reach), (0, 0), (0, 0), (0, 0)])


def plane_by_plane(stage: Callable[..., Array], x: Array, *others: Array, reach: int = 0) -> Array:
    """`stage(pad_planes(x, reach), *others)`, for a stage that looks `reach` planes along z.

    On a CPU a large input goes through one plane at a time. All that the stage computes on the
    way then stays in the cache, which doubles its speed.
    """
    arrays = (x, *others)
    if not on_cpu() or len(x) > 1 or max(a.size for a in arrays) <= STREAMED_ABOVE:
        return stage(pad_planes(x, reach), *others)
    count = min(a.shape[1] for a in arrays)

    def slab(a: Array, index: Array) -> Array:
        thickness = a.shape[1] // count
        return lax.dynamic_slice_in_dim(a, index * thickness, thickness, axis=1)

    def plane(z: Array) -> Array:
        return jnp.where((z >= 0) & (z < x.shape[1]), lax.dynamic_slice_in_dim(x, z, 1, axis=1), 0)

    def one(index: Array) -> Array:
        thickness = x.shape[1] // count
        before = [plane(index * thickness + dz) for dz in range(-reach, 0)]
        after = [plane((index + 1) * thickness + dz) for dz in range(reach)]
        around = jnp.concatenate([*before, slab(x, index), *after], axis=1)
        return stage(around, *(slab(a, index) for a in others))

    slabs = lax.map(one, jnp.arange(count))
    return slabs.reshape(1, -1, *slabs.shape[3:])


def _unfolded(x: Array, factors: Shape) -> Array:
    """With axes for the place in a block. Along x it joins the channels, so rows stay long."""
    (batch, z, y, width, _), (a, b, c) = x.shape, factors
    return x.reshape(batch, z // a, a, y // b, b, width // c, -1)


def space_to_depth(x: Array, factors: Shape) -> Array:
    """Fold each `factors` block of voxels into the channels of one."""
    blocks = _unfolded(x, factors).transpose(0, 1, 3, 5, 2, 4, 6)
    return blocks.reshape(*blocks.shape[:4], -1)


def depth_to_space(x: Array, factors: Shape, onto: Array | None = None) -> Array:
    """The inverse of `space_to_depth`. Adding it `onto` an array here is faster than afterwards."""
    batch, *size, _ = x.shape
    fine = [n * f for n, f in zip(size, factors, strict=True)]
    blocks = x.reshape(batch, *size, *factors[:2], -1).transpose(0, 1, 4, 2, 5, 3, 6)
    if onto is not None:
        blocks = blocks + _unfolded(onto, factors)
    return blocks.reshape(batch, *fine, -1)


def map_shape(images: Images, inside: Inside | None) -> Shape:
    """(batch, *space). Images of several channels have them last, and come with their `inside`."""
    return images.shape if inside is None else inside.shape


def as_features(images: Images, shape: Shape) -> Array:
    """A batch of 2D or 3D images whose maps have this `shape`."""
    images = jnp.asarray(images)
    images = images if jnp.issubdtype(images.dtype, jnp.floating) else images.astype(jnp.float32)
    return images.reshape(shape[0], *in_3d(shape[1:]), -1)


def masked_planes(images: Images, inside: Inside | None) -> tuple[Array, Array]:
    """As features that are zero outside, and their mask."""
    x = as_features(images, shape := map_shape(images, inside))
    mask = jnp.ones(shape, x.dtype) if inside is None else jnp.asarray(inside, x.dtype)
    mask = as_features(mask, shape)
    return x * mask, mask


def in_3d(sizes: Shape) -> Shape:
    """Kernel sizes or strides of either rank, with 1 along z for 2D."""
    return (1, *sizes)[-3:]


def every(x: Array, step: Shape) -> Array:
    return x[:, :: step[0], :: step[1], :: step[2]]
