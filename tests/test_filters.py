import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from jaxcell.models.filters import box_filter, differences

SIZES = st.tuples(st.integers(1, 14), st.integers(1, 14))


@given(SIZES, SIZES)
def test_box_filters_agree_with_scipy(shape, box):
    image = np.random.default_rng(0).normal(size=shape)
    mean = box_filter(np.add, image, box) / np.prod(box)
    np.testing.assert_allclose(mean, ndimage.uniform_filter(image, box), atol=1e-12)
    opened = box_filter(np.maximum, box_filter(np.minimum, image, box), box, late=True)
    np.testing.assert_array_equal(opened, ndimage.grey_opening(image, box))


@given(st.sampled_from([(1, -1), (1, -2, 1)]), st.integers(1, 5), st.integers(0, 1))
def test_differences_agree_with_scipy(pattern, width, axis):
    image, taps = np.random.default_rng(0).normal(size=(15, 18)), np.repeat(pattern, width)
    wanted = ndimage.correlate1d(image, taps / np.linalg.norm(taps), axis, mode="mirror")
    np.testing.assert_allclose(differences(image, axis, len(pattern) - 1, width), wanted, atol=1e-6)
