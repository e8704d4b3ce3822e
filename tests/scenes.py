"""Images with cells where a test wants them."""

import numpy as np
import tifffile
from scipy.spatial import KDTree

import jaxcell
from jaxcell.phantoms import draw_cells, photograph

DIAMETER = 10.0
VOXEL_SIZE = {2: (0.7, 0.7), 3: (2.0, 0.8, 0.8)}


def scene(shape, centres, seed=0):
    rng = np.random.default_rng(seed)
    centres = np.reshape(centres, (-1, len(shape))).astype(float)
    return photograph(draw_cells(shape, VOXEL_SIZE[len(shape)], centres, DIAMETER, rng), rng)


def detect(image, model, **options):
    options = {"voxel_size": VOXEL_SIZE[image.ndim], "diameter": DIAMETER} | options
    return jaxcell.detect(image, model=model, **options)


def errors(cells, centres, max_distance=DIAMETER / 2):
    """The numbers of spurious and of missed cells."""
    scores = jaxcell.evaluate(cells, centres, max_distance)
    return scores.fp, scores.fn


def farthest(a, b):
    """The largest distance from a point of either set to the other set."""
    return max(KDTree(p).query(q)[0].max() for p, q in [(a, b), (b, a)])


def write_labelled(stem, image, centres):
    stem.parent.mkdir(exist_ok=True)
    tifffile.imwrite(stem.with_suffix(".tif"), image, photometric="minisblack")
    header = ",".join("zyx"[-image.ndim :])
    np.savetxt(stem.with_suffix(".csv"), centres, "%.3f", ",", header=header, comments="")
