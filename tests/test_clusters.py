import itertools

import numpy as np
import pytest
from scipy import ndimage

from jaxcell.statistics.clusters import VARIANCE_SMOOTHING, find_clusters, forming_threshold


def pseudo_t(maps, is_second, tested=True):
    tested = np.broadcast_to(tested, maps.shape[1:])
    variance = np.where(tested, np.nanvar(maps, axis=0, ddof=1), 0)
    total, weight = (
        ndimage.gaussian_filter(each, VARIANCE_SMOOTHING, mode="constant")
        for each in (variance, 1.0 * tested)
    )
    groups = maps[is_second], maps[~is_second]
    error = np.sqrt(total / weight * sum(1 / np.isfinite(each).sum(axis=0) for each in groups))
    return np.subtract(*(np.nanmean(each, axis=0) for each in groups)) / error


def masses_and_peaks(t):
    each = [ndimage.label(sign * t > forming_threshold(8)) for sign in (1, -1)]
    clusters = [np.abs(t[labels == i + 1]) for labels, count in each for i in range(count)]
    return np.array([[own.sum(), own.max()] for own in clusters])


@pytest.mark.parametrize("second", [4, 5])
def test_clusters_and_their_p_agree_with_plain_labelling_of_all_regroupings(second):
    rng = np.random.default_rng(0)
    maps = ndimage.gaussian_filter(rng.normal(size=(8, 14, 16, 18)), (0, 1, 1, 1))
    is_second = np.arange(8) >= 8 - second
    maps[is_second, :3, :3, -3:] += 0.7
    maps[is_second, 8:, 8:12, :4] -= 0.4
    found, t = find_clusters(maps, is_second, 1000, rng), pseudo_t(maps, is_second)
    own = masses_and_peaks(t)
    assert found.t == pytest.approx(t, abs=1e-3)
    assert np.sort(np.abs(found.mass)) == pytest.approx(np.sort(own[:, 0]), rel=1e-3)
    every = (np.isin(np.arange(8), some) for some in itertools.combinations(range(8), second))
    null = np.array([masses_and_peaks(pseudo_t(maps, each)).max(axis=0) for each in every])
    ranks = [(null[:, None] >= each - 1e-9).sum(axis=0) for each in (null, own)]
    # A swap of equal groups doubles every rank, and mass wins a tie.
    ranks = [np.minimum(each[:, 0], each[:, 1] + 0.5) for each in ranks]
    assert found.p == pytest.approx(np.sort((ranks[0][:, None] <= ranks[1]).mean(axis=0)))
    assert (found.p < 0.05).sum() == 2 and t[found.labels == 1].sum() == pytest.approx(
        found.mass[0], rel=1e-3
    )


def test_a_voxel_is_tested_in_the_animals_that_cover_it():
    rng, is_second = np.random.default_rng(0), np.arange(8) >= 4
    maps = rng.normal(size=(8, 3, 4, 5))
    maps[0, 0], maps[:3, 1] = np.nan, np.nan
    t = find_clusters(maps, is_second, 100, rng).t
    assert t[0] == pytest.approx(pseudo_t(maps, is_second, ~np.isnan(t))[0], abs=1e-4)
    assert np.isnan(t[1]).all()
