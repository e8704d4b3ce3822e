"""A cheap pass before the network: where does a stack show more than its own noise?

Only there can a cell be. The test knows nothing of what a model looks for, so anything passes it
that is brighter or darker than its surroundings, in any channel. Empty medium does not.
Sections are not screened: there a network finds true cells that are too faint for such a test.
"""

import math
from functools import reduce

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxcell._core import Grid, Shape
from jaxcell._core.compiling import Numeric, computed_once, padded
from jaxcell.models.contrast import Pooling, Tissue
from jaxcell.peaks import gaussian_taps
from jaxcell.peaks.arrays import in_box, inside_of
from jaxcell.peaks.maxima import maximum_within

# In deviations of the noise, over a place the size of a cell. The noise of a block stays below.
LEAST_DEVIATIONS = 6.5
# In diameters: σ of the sum across planes, and how far along z a place that passes counts.
ACROSS_PLANES, PLANES_BESIDE = 0.35, 1.0
# And how far within its plane.
POOLS_BESIDE = 3


def deviations(tissue: Tissue, pooling: Pooling) -> Numeric:
    """How far each square of four pools lies from the tissue's level, in units of its noise."""
    noise = tissue.noise / math.sqrt(math.prod(pooling.size))
    each = computed_once(jnp.clip((tissue.mean - tissue.level) / (noise + 1e-30), -1e6, 1e6))
    rows = each[..., 1:, :] + each[..., :-1, :]
    return (rows[..., 1:] + rows[..., :-1]) / 2


def screen_reach(grid: Grid) -> Shape:
    """In bins."""
    depth = len(_plane_weights(grid)) // 2 + _planes_beside(grid)
    return depth, *(POOLS_BESIDE * size for size in Pooling.of(grid).size)


def busy_pools(squares: Array, phase: Numeric, extent: Numeric, grid: Grid) -> Array:
    """A mask of a block's pools, from the `deviations` of its planes, by z, channel, y and x.

    Pools lie on a grid that is fixed to the volume, so every block decides alike.
    """
    weights, planes = _plane_weights(grid), len(squares)
    squares = jnp.where(jnp.arange(planes)[:, None, None, None] < extent[0], squares, 0)
    wide = padded(squares, [(len(weights) // 2, len(weights) // 2), *[(0, 0)] * 3])
    squares = reduce(jnp.add, (w * wide[i : i + planes] for i, w in enumerate(weights)))
    # A square's place is that of the last of its four pools.
    ends = -((-extent[1:] - phase) // np.array(Pooling.of(grid).size)) + 1
    highest = reduce(jnp.maximum, jnp.unstack(jnp.abs(squares), axis=1))
    highest = jnp.where(inside_of(highest.shape, jnp.concatenate([extent[:1], ends])), highest, 0)
    reach = [(_planes_beside(grid),) * 2, *[(POOLS_BESIDE, POOLS_BESIDE + 1)] * 2]
    return maximum_within(highest, reach)[:, :-1, :-1] > LEAST_DEVIATIONS


def busy_planes(busy: Array, phase: Numeric, box: Numeric, grid: Grid) -> tuple[Array, Array]:
    """The first plane with a busy pool in a `box` of bins, and the one after the last."""
    size = np.array((1, *Pooling.of(grid).size))
    start, stop = box + jnp.pad(phase, (1, 0))
    own = busy & in_box(busy.shape, start // size, -(-stop // size))
    is_busy = own.reshape(len(own), -1).any(axis=1)
    z = jnp.arange(len(is_busy))
    return jnp.where(is_busy, z, len(z)).min(), jnp.where(is_busy, z + 1, 0).max()


def _plane_weights(grid: Grid) -> np.ndarray:
    """They leave white noise as loud as it is."""
    weights = gaussian_taps(np.array([[ACROSS_PLANES * grid.cell[0]]]))[0][0]
    return weights / np.linalg.norm(weights)


def _planes_beside(grid: Grid) -> int:
    return math.ceil(PLANES_BESIDE * grid.cell[0])
