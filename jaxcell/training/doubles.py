"""More double positives than were marked, made by laying one marked cell over another.

They are rare, so a network would learn that one marker rules the other out.
"""

from collections.abc import Sequence

import numpy as np
from scipy import ndimage

from jaxcell._core import Box
from jaxcell.training.examples import Example

# Of the cells that could be doubled.
DOUBLED_SHARE = 0.1
# In diameters: the radius of what is laid over, and how far off the centre it may land.
RADIUS, JITTER = 0.8, 0.08
# And the blur of both, so that the noise stays that of the patch.
SMOOTHING = 0.1


def doubles_among(examples: Sequence[Example]) -> np.ndarray:
    """The classes of several markers that occur."""
    marked = [example.markers for example in examples if example.markers is not None]
    classes = np.unique(np.concatenate(marked), axis=0) if marked else np.zeros((0, 0), bool)
    return classes[classes.sum(axis=1) > 1]


def with_doubles(
    patch: np.ndarray,
    points: np.ndarray,
    has: np.ndarray,
    example: Example,
    classes: np.ndarray,
    rng: np.random.Generator,
) -> np.ndarray:
    """Changes the patch, and gives the markers that its `points` now have.

    Only `classes` that were marked somewhere are made: where two dyes never meet, their mixed
    colour may be that of lipofuscin.
    """
    assert example.markers is not None
    has, cell = has.copy(), np.array(example.grid.cell)
    for index in np.flatnonzero(rng.random(len(points)) < DOUBLED_SHARE):
        own, wanted = has[index], classes[rng.integers(len(classes))]
        donors = example.points[(example.markers == (wanted & ~own)).all(axis=1)]
        if not own.any() or (own & ~wanted).any() or (own == wanted).all() or not len(donors):
            continue
        donor, centre = rng.choice(donors), np.rint(points[index] + rng.normal(0, JITTER * cell))
        box = Box.of(centre, centre + 1).grown(np.ceil(RADIUS * cell)).clipped(patch.shape[1:])
        offsets = np.moveaxis(np.mgrid[box.slices], 0, -1) - centre
        voxels = np.rint(donor + offsets * example.grid.binning).astype(int)
        voxels = list(np.moveaxis(voxels.clip(0, np.subtract(example.shape, 1)), -1, 0))
        if box.size and example.known(voxels).all():
            fading = np.clip(3 - 3 * np.linalg.norm(offsets / cell, axis=-1) / RADIUS, 0, 1)
            under = patch[(slice(None), *box.slices)]
            light = ndimage.gaussian_filter(example.bins(voxels), (0, *SMOOTHING * cell))
            lacking = light - ndimage.gaussian_filter(under, (0, *SMOOTHING * cell))
            under += fading * np.maximum(lacking, 0)
            has[index] = wanted
    return has
