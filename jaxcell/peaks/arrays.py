"""The shapes of the arrays that pass between the blob detector's parts."""

from functools import reduce

import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float, Integer, Real

from jaxcell._core import Shape

Image = Real[Array | np.ndarray, "*space"]
FloatImage = Float[Array, "*space"]
Positions = Real[Array | np.ndarray, "peaks axes"]
PerPeak = Real[Array | np.ndarray, " peaks"]
# A number that may be traced, and one for each axis.
Scalar = float | Real[Array | np.ndarray, ""]
Extent = Shape | Integer[Array | np.ndarray, " axes"]


def as_float(image: Image) -> FloatImage:
    """In at least single precision, which a difference of two blurs needs."""
    return jnp.asarray(image, jnp.promote_types(jnp.result_type(image), jnp.float32))


def in_box(shape: Shape, start: Extent, stop: Extent) -> Array:
    """A mask of the voxels from `start` up to `stop`, which may be traced."""
    axes = jnp.indices(shape, sparse=True)
    return reduce(jnp.logical_and, ((i >= start[a]) & (i < stop[a]) for a, i in enumerate(axes)))


def inside_of(shape: Shape, stop: Extent) -> Array:
    """A mask of an image that ends at `stop`, in an array of this shape."""
    return in_box(shape, (0,) * len(shape), stop)
