"""The convolution that every network is built from, in the form that suits the device.

Features are (batch, z, y, x, channels); a 2D image is a single plane.
"""

import math
from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxcell.geometry import Shape

# A gradient is summed over pieces of about this many pixels, which stay in the cache.
GRADIENT_PIXELS = 1024
# Features with more values than this are streamed plane by plane on a CPU.
STREAMED_ABOVE = 1 << 20
# Centres are rare, so a map starts near zero.
START_LOGIT = -3.0


def on_cpu() -> bool:
    return jax.default_backend() == "cpu"


def convolve(x: Array, kernel: Array, stride: Shape = (1, 1, 1)) -> Array:
    """Correlate with a (z, y, x, in, out) kernel of odd size: padded in y and x, not in z.

    Neighbouring planes become channels: 2D convolutions are faster than 3D ones on both devices.
    """
    depth, height, width, _, filters = kernel.shape
    planes = x.shape[1] - depth + 1
    x = jnp.concatenate([x[:, z : z + planes : stride[0]] for z in range(depth)], axis=-1)
    kernel = jnp.moveaxis(kernel, 0, 2).reshape(height, width, -1, filters)
    if (height, width) == (1, 1):
        return dense(x[:, :, :: stride[1], :: stride[2]], kernel[0, 0])
    y = (_planar if on_cpu() else _conv2d)(x.reshape(-1, *x.shape[2:]), kernel, stride[1:])
    return y.reshape(*x.shape[:2], *y.shape[1:])


def across_planes(x: Array, kernel: Array) -> Array:
    """`convolve` with a (z, 1, 1) kernel, with no copies of the planes, but a slow gradient."""
    rows, names = x.reshape(*x.shape[:2], -1, x.shape[-1]), ("NHWC", "HWIO", "NHWC")
    y = lax.conv_general_dilated(rows, kernel[:, 0], (1, 1), "VALID", dimension_numbers=names)
    return y.reshape(*y.shape[:2], *x.shape[2:4], -1)


def dense(x: Array, weights: Array) -> Array:
    """Mix channels. As one flat matrix product, its gradient needs no transposed copies."""
    return (x.reshape(-1, x.shape[-1]) @ weights).reshape(*x.shape[:-1], -1)


def _conv2d(x: Array, kernel: Array, stride: Shape) -> Array:
    padding = [(k // 2, k // 2) for k in kernel.shape[:2]]
    return lax.conv_general_dilated(
        x, kernel, stride, padding, dimension_numbers=("NHWC", "HWIO", "NHWC")
    )


@partial(jax.custom_vjp, nondiff_argnums=(2,))
def _planar(x: Array, kernel: Array, stride: Shape) -> Array:
    return _conv2d(x, kernel, stride)


def _planar_forward(x: Array, kernel: Array, stride: Shape) -> tuple[Array, tuple[Array, Array]]:
    return _conv2d(x, kernel, stride), (x, kernel)


def _planar_backward(stride: Shape, saved: tuple[Array, Array], dy: Array) -> tuple[Array, Array]:
    """On a CPU, both of XLA's own gradients are about ten times slower than these."""
    x, kernel = saved
    height, width, _, filters = kernel.shape
    _, rows, columns, _ = x.shape
    gaps = [(0, (n - 1) % s, s - 1) for n, s in zip((rows, columns), stride, strict=True)]
    spread = lax.pad(dy, jnp.zeros((), dy.dtype), [(0, 0, 0), *gaps, (0, 0, 0)])
    # Flipping the flattened kernel keeps XLA from folding the flip into its slow convolution.
    flipped = kernel.reshape(height * width, -1)[::-1].reshape(kernel.shape).swapaxes(2, 3)
    dx = _conv2d(spread, flipped, (1, 1))

    # The shifted copies are the cost, so they are made of the side with fewer channels.
    if stride == (1, 1) and filters < x.shape[-1]:
        turned = _correlations(dy, x, (height, width), stride).reshape(-1, height * width, filters)
        return dx, turned[:, ::-1].swapaxes(0, 1).reshape(kernel.shape)
    return dx, _correlations(x, dy, (height, width), stride).T.reshape(kernel.shape)


def _correlations(moved: Array, fixed: Array, size: Shape, stride: Shape) -> Array:
    """Each channel of `fixed` times each shift and channel of `moved`, summed over the pixels."""
    (count, rows, columns, channels), (height, width) = moved.shape, size

    def add_piece(total: Array, piece: tuple[Array, Array]) -> tuple[Array, None]:
        padded = jnp.pad(piece[0], [(0, 0), (height // 2,) * 2, (width // 2,) * 2, (0, 0)])
        views = [
            padded[:, i : i + rows : stride[0], j : j + columns : stride[1]]
            for i in range(height)
            for j in range(width)
        ]
        patches = jnp.concatenate(views, axis=-1).reshape(-1, total.shape[1])
        return total + piece[1].reshape(-1, len(total)).T @ patches, None

    together = math.gcd(count, 2 ** int(math.log2(max(1, GRADIENT_PIXELS / (rows * columns)))))
    pieces = tuple(a.reshape(-1, together, *a.shape[1:]) for a in (moved, fixed))
    start = jnp.zeros((fixed.shape[-1], height * width * channels), moved.dtype)
    return lax.scan(add_piece, start, (pieces[0], pieces[1]))[0]


_planar.defvjp(_planar_forward, _planar_backward)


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


def map_shape(images: Array, inside: Array | None) -> Shape:
    """(batch, *space). Images of several channels have them last, and come with their `inside`."""
    return images.shape if inside is None else inside.shape


def masked_planes(images: Array, inside: Array | None) -> tuple[Array, Array]:
    """A batch of 2D or 3D images as features, zero outside, and their mask."""
    mask = jnp.ones_like(images) if inside is None else inside.astype(images.dtype)
    mask = mask.reshape(len(mask), -1, *mask.shape[-2:], 1)
    return images.reshape(*mask.shape[:-1], -1) * mask, mask


def in_3d(sizes: Shape) -> Shape:
    """Kernel sizes or strides of either rank, with 1 along z for 2D."""
    return (1, *sizes)[-3:]


def every(x: Array, step: Shape) -> Array:
    return x[:, :: step[0], :: step[1], :: step[2]]
