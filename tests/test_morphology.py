import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage, special, stats
from skimage import color, measure, morphology

from jaxcell._core import Box, Grid
from jaxcell.peaks import window_maximum
from jaxcell.peaks.components import ball, component_centres
from jaxcell.segmentation.descriptors import describe
from jaxcell.segmentation.growth import grow
from jaxcell.segmentation.voxels import enlarged, in_one_piece, paint_runs, polygons, runs_of
from jaxcell.training.targets import draw_disks

SEEDS = st.integers(0, 10_000)


def blobs(seed, shape=(40, 50)):
    field = ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=shape), 2)
    return ndimage.label(field > 0.05)


def shape_of(inside, size):
    return {k: v[0] for k, v in describe(inside.astype(int), 1, size, inside).items()}


@pytest.mark.parametrize("size", [(0.25, 0.25), (0.2, 0.3)])
def test_an_ellipse_has_its_closed_forms(size):
    y, x = ((np.arange(200) * step - 18) for step in size)
    angle, a, b = np.radians(30), 12, 7
    along = y[:, None] * np.cos(angle) + x * np.sin(angle)
    across = x * np.cos(angle) - y[:, None] * np.sin(angle)
    turns = np.linspace(0, 2 * np.pi, 1000)
    arcs = np.hypot(a * np.sin(turns), b * np.cos(turns))
    expected = {
        "centroid_y_um": 18,
        "area_um2": np.pi * a * b,
        "perimeter_um": 4 * a * special.ellipe(1 - (b / a) ** 2),
        "mean_radius_um": np.average(np.hypot(a * np.cos(turns), b * np.sin(turns)), weights=arcs),
        "major_axis_um": 2 * a,
        "minor_axis_um": 2 * b,
        "orientation_deg": 30,
    }
    measured = shape_of((along / a) ** 2 + (across / b) ** 2 <= 1, size)
    assert {name: measured[name] for name in expected} == pytest.approx(expected, rel=0.015)


def test_a_spheroid_has_its_closed_forms():
    size, (a, c) = (0.5, 0.25, 0.25), (6, 9)
    z, y, x = np.ix_(*(np.arange(-10.1, 10, step) for step in size))
    measured, e = (
        shape_of((z / c) ** 2 + (y**2 + x**2) / a**2 <= 1, size),
        np.sqrt(1 - (a / c) ** 2),
    )
    expected = {
        "volume_um3": 4 / 3 * np.pi * a * a * c,
        "surface_um2": 2 * np.pi * a * a * (1 + c / a / e * np.arcsin(e)),
        "major_axis_um": 2 * c,
        "minor_axis_um": 2 * a,
        "tilt_deg": 90,
    }
    assert {name: measured[name] for name in expected} == pytest.approx(expected, rel=0.025)


@given(SEEDS)
def test_descriptors_agree_with_regionprops(seed):
    labels, count = blobs(seed)
    rgb = np.random.default_rng(seed).integers(0, [256, 120, 120], (*labels.shape, 3), "u1")
    ours = describe(labels, count, (0.5, 0.5), rgb[..., 0], rgb)
    hsv = color.rgb2hsv(rgb)
    for i, region in enumerate(measure.regionprops(labels, rgb[..., 1], spacing=(0.5, 0.5))):
        hue, saturation, value = hsv[labels == i + 1].T
        hue = 360 * hue[saturation > 0]
        expected = {
            "centroid_y_um": region.centroid[0],
            "centroid_x_um": region.centroid[1],
            "area_um2": region.area,
            "perimeter_um": region.perimeter_crofton,
            "major_axis_um": region.axis_major_length,
            "minor_axis_um": region.axis_minor_length,
            "green_mean": region.intensity_mean,
            "green_sd": region.intensity_std,
            "hue_mean_deg": stats.circmean(hue, 360),
            "saturation_mean": saturation.mean(),
            "value_sd": 255 * value.std(),
        }
        assert {k: ours[k][i] for k in expected} == pytest.approx(expected, rel=1e-3, abs=1e-3)
        spread = np.degrees(stats.circstd(np.radians(hue)))
        assert ours["hue_sd_deg"][i] == pytest.approx(spread, abs=0.05)
        if region.eccentricity > 0.3 and abs(abs(region.orientation) - np.pi / 4) > 1e-6:
            turn = ours["orientation_deg"][i] - np.degrees(region.orientation)
            assert abs((turn + 90) % 180 - 90) < 0.01


@given(SEEDS)
def test_polygons_are_the_contours_of_their_labels(seed):
    labels, count = blobs(seed)
    for number, ring in enumerate(polygons(labels, np.arange(1, count + 1)), 1):
        contours = measure.find_contours(np.pad(labels == number, 1), 0.5)
        outer = min(contours, key=lambda contour: contour[:, 0].min()) - 0.5
        areas = [abs(p[:-1, 0] @ p[1:, 1] - p[1:, 0] @ p[:-1, 1]) for p in (ring, outer)]
        assert areas[0] == areas[1] and set(map(tuple, ring)) <= set(map(tuple, outer))
        assert np.array_equal(ring[0], ring[-1])


@given(SEEDS)
def test_runs_paint_any_box_of_their_labels(seed):
    labels = blobs(seed, (6, 20, 30))[0].astype(np.int64) * (1 << 33)
    box = Box.of(
        *np.sort(np.random.default_rng(seed).integers(0, labels.shape, (2, 3)), 0) + np.c_[[0, 1]]
    )
    assert np.array_equal(paint_runs(runs_of(labels), box, np.dtype("u8")), labels[box.slices])


def test_a_cell_is_one_piece_without_holes():
    labels = np.zeros((9, 14), np.int32)
    labels[1:8, 1:6], labels[1:8, 6:10], labels[4, 12] = 1, 2, 1
    labels[3, 3] = labels[4, 5:7] = 0
    tidy = in_one_piece(labels.copy(), np.array([[1, 1], [1, 8]]), np.array([1, 2]))
    labels[3, 3], labels[4, 12] = 1, -1
    assert np.array_equal(tidy, labels)


def test_enlarging_leaves_no_stairs():
    y, x = np.indices((30, 30)) - 14.3
    places = [(np.arange(120) + 0.5) / 4 - 0.5] * 2
    measured = shape_of(enlarged(7 * (np.hypot(y, x) < 10), places) == 7, (0.25, 0.25))
    assert measured["area_um2"] == pytest.approx(100 * np.pi, rel=0.02)
    assert measured["perimeter_um"] == pytest.approx(20 * np.pi, rel=0.07)


def test_fronts_meet_in_the_valley_and_stay_in_the_mask():
    cellness, grid = np.zeros((30, 50), "f4"), Grid((1, 1), 15, (1, 1))
    cellness[8:22, 5:40] = 1
    seeds, radii = np.array([[15, 12], [15, 31]]), np.array([7.0, 7.0])

    def border(cellness):
        labels = np.asarray(grow(cellness, np.array(cellness.shape), seeds, radii, grid))
        assert not labels[cellness < 0.5].any() and labels[9:21, 6:39].all()
        return np.flatnonzero(labels[15] == 1).max()

    assert border(cellness) == 21
    cellness[8:22, 25:28] = 0.52
    assert border(cellness) in (24, 25, 26)


@given(SEEDS)
def test_components_follow_the_published_steps(seed):
    field = ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=(50, 60)), 2)
    field, grid = np.pad(field, 5).astype("f4"), Grid((1, 1), 40, (1, 1))
    on, disk, mask = field > 0.12, ball(2, grid), np.arange(70) < np.full((60, 1), 50)
    assert np.array_equal(disk, morphology.disk(2))
    kept = morphology.reconstruction(morphology.erosion(on, disk), on) > 0
    regions = measure.regionprops(measure.label(morphology.closing(kept, disk) & mask), field)
    positions, tops = component_centres(field, 0.12, 2, grid, mask)
    np.testing.assert_allclose(positions, np.reshape([r.centroid for r in regions], (-1, 2)))
    np.testing.assert_allclose(tops, [r.intensity_max for r in regions])


def test_the_window_maximum_agrees_with_scipy():
    image = np.random.default_rng(0).normal(size=(5, 12, 14)).astype("f4")
    assert np.array_equal(
        window_maximum(image, (0, 2, 5)), ndimage.maximum_filter(image, (1, 5, 11))
    )


def test_the_published_target_is_a_blurred_disk():
    y, x = np.indices((401, 401)) / 10 - 20
    expected = ndimage.gaussian_filter(1.0 * (np.hypot(y, x) <= 5), 30)[::10, ::10]
    drawn = draw_disks((41, 41), np.array([[20.0, 20]]), 5, 3, (1, 1))
    np.testing.assert_allclose(drawn, expected, atol=0.005)
