import itertools

import numpy as np
import pytest
from scipy import ndimage, stats

from jaxcell.statistics.clusters import FORMING_P, find_clusters


def masses(maps, is_second):
    t, p = stats.ttest_ind(maps[is_second], maps[~is_second], nan_policy="propagate")
    each = [ndimage.label((p < FORMING_P) & (sign * t > 0)) for sign in (1, -1)]
    return t, [m for labels, n in each for m in ndimage.sum_labels(t, labels, np.arange(1, n + 1))]


@pytest.mark.parametrize("second", [4, 5])
def test_clusters_and_their_p_agree_with_scipy_over_all_regroupings(second):
    rng = np.random.default_rng(0)
    maps = ndimage.gaussian_filter(rng.normal(size=(8, 14, 16, 18)), (0, 1, 1, 1))
    is_second = np.arange(8) >= 8 - second
    maps[is_second, :3, :3, -3:] += 0.7
    maps[is_second, 8:, 8:12, :4] -= 0.5
    found, (t, own) = find_clusters(maps, is_second, 1000, rng), masses(maps, is_second)
    own = sorted(own, key=lambda mass: -abs(mass))
    assert found.t == pytest.approx(t, rel=0.01, abs=1e-3) and found.mass == pytest.approx(
        own, rel=0.01
    )
    every = (np.isin(np.arange(8), some) for some in itertools.combinations(range(8), second))
    heaviest = np.array([np.abs([0, *masses(maps, each)[1]]).max() for each in every])
    assert found.p == pytest.approx([np.mean(heaviest >= abs(mass) - 1e-9) for mass in own])
    assert t[found.labels == 1].sum() == pytest.approx(own[0], rel=0.01)


def test_a_voxel_is_tested_in_the_animals_that_cover_it():
    rng, is_second = np.random.default_rng(0), np.arange(8) >= 4
    maps = rng.normal(size=(8, 3, 4, 5))
    maps[0, 0], maps[:3, 1] = np.nan, np.nan
    t = find_clusters(maps, is_second, 100, rng).t
    assert t[0] == pytest.approx(stats.ttest_ind(maps[4:, 0], maps[1:4, 0])[0], abs=1e-4)
    assert np.isnan(t[1]).all()
