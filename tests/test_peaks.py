from functools import partial

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scenes import DIAMETER, VOXEL_SIZE, farthest, scene
from scipy import ndimage
from scipy.spatial import KDTree
from skimage.feature import blob_dog
from skimage.measure import block_reduce

import jaxcell
from jaxcell import peaks
from jaxcell._core import Grid
from jaxcell.peaks import scale_space
from jaxcell.phantoms import scatter_cells


def scipy_dog(image, sigmas):
    blurred = np.array([ndimage.gaussian_filter(image, s, truncate=3) for s in sigmas])
    return (blurred[:-1] - blurred[1:]).max(axis=0)


@pytest.mark.parametrize("shape", [(31, 40), (1, 9), (12, 21, 18), (2, 3, 30)])
def test_dog_agrees_with_scipy(shape):
    image = np.random.default_rng(0).normal(size=shape).astype("f4")
    sigmas = peaks.gaussian_sigmas([2, 3, 4.5], (2, 1, 0.7)[-len(shape) :])
    ours = jax.jit(peaks.difference_of_gaussians)(image, peaks.gaussian_taps(sigmas))
    np.testing.assert_allclose(ours, scipy_dog(image, sigmas), atol=1e-6)


@pytest.mark.parametrize("on_cpu", [True, False])
@pytest.mark.parametrize("extent", [(2, 13, 17), (9, 20)])
def test_each_devices_way_to_blur_agrees_with_scipy(on_cpu, extent, monkeypatch):
    monkeypatch.setattr(scale_space, "on_cpu", lambda: on_cpu)
    image = np.random.default_rng(0).normal(size=(6, 16, 20)[-len(extent) :]).astype("f4")
    sigmas, inside = np.array([[1.2, 2.0, 0.7][-len(extent) :]]), tuple(map(slice, extent))
    taps = [each[0] for each in peaks.gaussian_taps(sigmas)]
    ours = jax.jit(partial(peaks.blur, taps=taps))(image, extent=np.array(extent))
    expected = ndimage.gaussian_filter(image[inside], sigmas[0], truncate=3)
    np.testing.assert_allclose(ours[inside], expected, atol=1e-6)


def test_what_lies_beyond_the_extent_is_not_seen():
    image = np.random.default_rng(0).normal(size=(12, 20, 20)).astype("f4")
    sigmas = peaks.gaussian_sigmas([2, 3], (1, 1, 1))
    ours = peaks.difference_of_gaussians(image, peaks.gaussian_taps(sigmas), np.array([9, 15, 11]))
    np.testing.assert_allclose(
        ours[:9, :15, :11], scipy_dog(image[:9, :15, :11], sigmas), atol=1e-6
    )


@pytest.mark.parametrize("shape", [(33, 20), (9, 14, 15)])
def test_maxima_agree_with_scipy_under_vmap(shape):
    images = np.random.default_rng(1).normal(size=(3, *shape)).astype("f4")
    found = jax.jit(jax.vmap(lambda image: peaks.local_maxima(image, 1.0, 128)))(images)
    for image, voxels, count in zip(images, found.voxels, found.found, strict=True):
        expected = np.argwhere((image == ndimage.maximum_filter(image, 3)) & (image > 1))
        assert sorted(voxels[:count].tolist()) == expected.tolist()


def test_an_overflowing_list_gives_the_true_count():
    image = np.zeros((20, 20), "f4")
    image[::4, ::4] = 1
    assert peaks.local_maxima(image, 0.5, capacity=4).found == 25


def test_offsets_are_exact_for_a_paraboloid():
    centre = np.array([4.3, 5.6, 3.9])
    bowl = 100 - ((np.moveaxis(np.indices((9, 11, 9)), 0, -1) - centre) ** 2).sum(axis=-1)
    found = peaks.local_maxima(bowl.astype("f4"), 0, capacity=1)
    np.testing.assert_allclose(found.voxels[0] + found.offsets[0], centre, atol=1e-4)


@pytest.mark.parametrize("radius", [4, 6, 8])
def test_radius_and_intensity_of_a_ball(ndim, radius):
    ball = 7.0 * (np.linalg.norm(np.indices((41,) * ndim) - 20, axis=0) <= radius)
    found = peaks.measure_profiles(jax.numpy.array(ball), np.full((1, ndim), 20), 6, (1,) * ndim)
    assert found.radius[0] == pytest.approx(radius, abs=0.9)
    assert found.intensity[0] == pytest.approx(7)


@given(st.integers(2, 3), st.floats(0, 5), st.floats(0.5, 2), st.floats(0.5, 2))
def test_overlap_agrees_with_counting(ndim, distance, a, b):
    cloud = np.random.default_rng(0).uniform(-1, 1, (60_000, ndim))
    small = cloud[np.linalg.norm(cloud, axis=1) < 1] * min(a, b)
    counted = (np.linalg.norm(small - distance * np.eye(ndim)[0], axis=1) < max(a, b)).mean()
    assert peaks.overlap_fraction(np.array(distance), a, b, ndim) == pytest.approx(
        counted, abs=0.012
    )


@given(st.integers(0, 1000), st.floats(0.01, 0.95))
def test_pruning_agrees_with_all_pairs_in_any_order(seed, overlap):
    rng = np.random.default_rng(seed)
    positions, radii = rng.uniform(0, 15, (60, 3)), rng.uniform(1, 3, 60)
    scores = rng.integers(0, 5, 60).astype(float)
    rank = np.argsort(np.lexsort((positions[:, 0], -scores)))
    distances = np.linalg.norm(positions[:, None] - positions, axis=2)
    covers = peaks.overlap_fraction(distances, radii[:, None], radii, 3) > overlap
    expected = ~(covers & (rank < rank[:, None])).any(axis=1)
    order = rng.permutation(60)
    kept = peaks.prune_overlaps(positions[order], radii[order], scores[order], overlap)
    assert kept.tolist() == expected[order].tolist()


def separate_cells(ndim):
    shape = {2: (300, 300), 3: (40, 120, 120)}[ndim]
    rng = np.random.default_rng(2)
    centres = scatter_cells(np.subtract(shape, 20), VOXEL_SIZE[ndim], 30, 2 * DIAMETER, rng) + 10
    image = scene(shape, centres)
    return image, jaxcell.detect(
        image, model="none", voxel_size=VOXEL_SIZE[ndim], diameter=DIAMETER
    )


def test_model_none_agrees_with_a_scipy_pipeline(ndim):
    image, cells = separate_cells(ndim)
    grid = Grid.for_cells(VOXEL_SIZE[ndim], DIAMETER)
    radii = DIAMETER / 2 * 1.4 ** np.arange(-1, 3)
    sigmas = radii[:, None] / np.sqrt(ndim) / grid.spacing
    gain = (1 + 1 / 1.4) ** (-ndim / 2) - 2.4 ** (-ndim / 2)
    height = scipy_dog(block_reduce(image.astype(float), grid.binning, np.mean), sigmas) / gain
    steps = np.argwhere((height == ndimage.maximum_filter(height, 3)) & (height > 20))
    assert len(cells) == len(steps) >= 20
    own = (cells.positions + 0.5) / grid.binning - 0.5
    assert farthest(own, steps) <= np.sqrt(ndim) / 2
    # The tissue has 40 photons, with a deviation of 7 in each voxel, of which four are the floor.
    unit = np.hypot(40, 4 * 7 / np.sqrt(np.prod(grid.binning)))
    expected = height[tuple(steps[KDTree(steps).query(own)[1]].T)] / unit
    np.testing.assert_allclose(cells.score, expected, rtol=0.1)


def test_model_none_finds_what_blob_dog_finds(ndim):
    image, cells = separate_cells(ndim)
    sigma = DIAMETER / 2 / np.sqrt(ndim) / np.array(VOXEL_SIZE[ndim])
    blobs = blob_dog(image.astype(float), sigma / 1.4, sigma * 1.41, 1.4, threshold=10)
    assert len(cells) == len(blobs)
    assert farthest(cells.positions, blobs[:, :ndim]) < 1.2
