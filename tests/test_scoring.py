import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

import jaxcell
from jaxcell import InputError, Scores
from jaxcell.metrics import match_points


@given(st.integers(0, 10_000), st.integers(0, 60), st.integers(0, 60), st.floats(0.5, 6))
def test_matching_agrees_with_the_dense_hungarian_method(seed, found, true, reach):
    rng = np.random.default_rng(seed)
    a, b = rng.uniform(0, 15, (found, 2)), rng.uniform(0, 15, (true, 2))
    distances = cdist(a, b)
    best = distances[linear_sum_assignment(np.where(distances <= reach, distances, 1e6))]
    best = best[best <= reach]

    pairs = match_points(a, b, reach)
    assert len(set(pairs[:, 0])) == len(set(pairs[:, 1])) == len(pairs) == len(best)
    assert distances[tuple(pairs.T)].sum() == pytest.approx(best.sum())
    expected = Scores(len(best), found - len(best), true - len(best))
    assert jaxcell.evaluate(a, b, reach, voxel_size=1) == expected


def test_distances_are_in_micrometres_and_the_limit_counts():
    found, truth = [[1, 0, 0], [50, 0, 3]], [[0, 0, 0], [50, 0, 0]]
    assert jaxcell.evaluate(found, truth, 0.3, voxel_size=(4, 0.1, 0.1)) == Scores(1, 1, 1)


def test_ratios():
    scores = Scores(6, 2, 4)
    assert (scores.precision, scores.recall, scores.f1) == (0.75, 0.6, pytest.approx(2 / 3))
    assert (Scores(0, 0, 0).f1, Scores(0, 0, 3).f1, Scores(0, 3, 0).f1) == (1, 0, 0)


def test_folders_are_pooled_and_must_pair_up(tmp_path):
    tables = {"found/a": "1,1\n", "found/b": "", "true/a": "1,2\n9,9\n", "true/b": "4,4\n"}
    for name, rows in tables.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / f"{name}.csv").write_text("y,x\n" + rows)
    folders = tmp_path / "found", tmp_path / "true"
    assert jaxcell.evaluate(*folders, 2, voxel_size=1) == Scores(1, 0, 2)
    with pytest.raises(InputError, match="--voxel-size"):
        jaxcell.evaluate(*folders, 2)
    (tmp_path / "found/b.csv").unlink()
    with pytest.raises(InputError, match=r"b is in .*true but not in .*found"):
        jaxcell.evaluate(*folders, 2, voxel_size=1)


def test_a_distance_in_the_wrong_unit_is_refused_quickly():
    points = np.random.default_rng(0).uniform(0, 100, (50_000, 3))
    with pytest.raises(InputError, match="--max-distance"):
        jaxcell.evaluate(points, points, 5000, voxel_size=1)
