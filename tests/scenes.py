"""Images with cells where a test wants them."""

import numpy as np
import tifffile
from scipy import ndimage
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


def lattice(shape, diameter, count, seed=0):
    """Whole-number centres of cells that do not touch, in a random order."""
    rng, axes = (
        np.random.default_rng(seed),
        (np.arange(1.2 * diameter, n - diameter, 2.5 * diameter) for n in shape),
    )
    places = rng.permutation(np.stack(np.meshgrid(*axes), -1).reshape(-1, len(shape)))[:count]
    return np.rint(places + rng.uniform(-0.4, 0.4, places.shape) * diameter).astype(int)


def discs(shape, centres, diameter, heights=1.0):
    """Flat discs or balls, on voxels of 1 µm."""
    marks = np.zeros(shape)
    marks[tuple(centres.T)] = heights
    distance, nearest = ndimage.distance_transform_edt(marks == 0, return_indices=True)
    return ndimage.gaussian_filter(marks[tuple(nearest)] * (distance <= diameter / 2), 1)


def camera(photons, seed=0):
    rng = np.random.default_rng(seed)
    return np.rint(rng.poisson(photons) + rng.normal(100, 2, photons.shape)).astype("u2")


def three_channels(seed=0, shape=(400, 400)):
    """Cells in channel 0 and in channel 2, and lipofuscin that shows in those and in channel 1."""
    places = lattice(shape, 14, 90, seed)
    first, second, lipofuscin = (discs(shape, places[i::3], 14) for i in range(3))
    light = 200 * (1 + 2 * (np.stack([first, 0 * first, second]) + lipofuscin))
    return camera(light, seed), places[0::3], places[1::3], places[2::3]
