"""The tissue's level, the contrast over it, and the camera's offset."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

import jaxcell
from jaxcell._core import Box
from jaxcell.models import CellSettings, Detector, Frame, Normalisation
from jaxcell.models.contrast import (
    INPUT_GAIN,
    REACH,
    Pooling,
    measure_tissue,
    network_inputs,
    spread,
)
from jaxcell.models.inputs import MapConfig, read_around
from jaxcell.models.maps import draw_maps
from jaxcell.training.examples import _contrast
from jaxcell.training.labelled import LabelledImage

poolings = st.builds(Pooling, st.tuples(*[st.integers(1, 9)] * 2), st.just((1, 1)))


@given(poolings, st.integers(0, 99))
def test_the_level_is_scipys_running_median_of_the_pools(pooling, seed):
    (height, width), side = pooling.size, 2 * REACH + 1
    wide = np.random.default_rng(seed).random((14 * height + 1, 15 * width + 1), np.float32)
    means = wide[:-1, :-1].reshape(14, height, 15, width).mean(axis=(1, 3))
    expected = ndimage.median_filter(ndimage.median_filter(means, (side, 1)), (1, side))
    level = measure_tissue(wide, pooling).level
    np.testing.assert_allclose(level, expected[REACH:-REACH, REACH:-REACH], rtol=1e-5)


@given(poolings, st.tuples(*[st.integers(0, 50)] * 2), st.tuples(*[st.integers(1, 30)] * 2))
def test_a_slope_is_its_own_level_in_any_box(pooling, start, shape):
    box = Box.of(start, np.add(start, shape))
    y, x = np.mgrid[pooling.around(box).slices].astype(np.float32)
    level = spread(measure_tissue(3 * y - x, pooling).level, pooling)
    own = Box.whole(shape).shifted(pooling.phase(box))
    y, x = np.mgrid[box.slices]
    np.testing.assert_allclose(level[own.slices], 3 * y - x, atol=1e-3)


def test_noise_is_measured_whatever_the_stripes():
    wide = np.random.default_rng(0).normal(0, 7, (201, 201)) + 300 * np.sin(np.arange(201))
    noise = measure_tissue(wide, Pooling((8, 8), (1, 1))).noise
    assert np.median(noise) == pytest.approx(7, rel=0.05)


@pytest.mark.parametrize("dark", [False, True])
def test_training_sees_what_detection_sees(ndim, dark):
    class Echo:
        prediction_type = np.float32

        def apply(self, variables, images, inside):
            return images[..., 2]

    shape = (6, 84, 90)[-ndim:]
    voxels = np.random.default_rng(0).gamma(9, 40, (*shape, 3)).astype("u2")
    volume = jaxcell.open_image(voxels, 1, "zyxs"[-ndim - 1 :], colour=True)
    frame = Frame.for_cells(volume, None, 20 if ndim == 3 else 45)
    image, grid, box = (
        LabelledImage.of("a", frame, np.empty((0, ndim)), dark),
        frame.grid,
        frame.bins,
    )
    assert set(grid.binning) == {3}
    scaling, box = (
        Detector.of(volume, None, CellSettings(grid.diameter, dark)).scaling(image.levels),
        Box.whole(box),
    )
    sight = MapConfig(box.shape, grid, volume.channels, Echo(), inputs=3)
    given = read_around(volume, grid, box), Pooling.of(grid).phase(box), np.array(box.shape)
    seen = draw_maps(*given, scaling, None, config=sight).centres
    contrast = _contrast(image, Box.whole(shape), Normalisation())
    taught = network_inputs(contrast, volume.channels, scaling.sign, 3)[(np.s_[1::3],) * ndim]
    # Training measures the tissue on overlapping bins, which is the same but for its noise.
    difference = np.log(seen / (1 - seen)) - taught[..., 2]
    assert np.std(difference) < 0.2 * np.std(taught[..., 2]) < INPUT_GAIN


@pytest.mark.parametrize("photons", [5, 200, 3000])
@pytest.mark.parametrize("offset", [0, 100])
def test_the_cameras_offset_is_found_where_it_matters(ndim, photons, offset):
    rng = np.random.default_rng(0)
    image = (offset + rng.poisson(photons, (20, 200, 200)[-ndim:])).astype("u2")
    black = Frame.for_cells(jaxcell.open_image(np.pad(image, 8), 1), None, 14).sample.camera().black
    assert abs(black - offset) <= 0.04 * photons


@pytest.mark.parametrize(("tissue", "offset"), [(60, 100), (400, 0), (4000, 100)])
def test_the_column_is_a_cells_height_over_the_tissue_as_a_ratio(tissue, offset):
    heights, y, x = np.array([1.0, 2, 8]), *np.ogrid[:120, :360]
    light = 1 + sum(h * (np.hypot(y - 60, x - 60 - 120 * i) < 7) for i, h in enumerate(heights))
    image = offset + np.random.default_rng(0).poisson(tissue * ndimage.gaussian_filter(light, 1))
    cells = jaxcell.detect(image.astype("u2"), voxel_size=1, diameter=14, model="none")
    order = np.argsort(cells.positions[:, 1])
    assert cells.contrast[order] == pytest.approx(heights, rel=0.12)
