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
    with pytest.raises(InputError, match="`voxel_size`"):
        jaxcell.evaluate(*folders, 2)
    (tmp_path / "found/b.csv").unlink()
    with pytest.raises(InputError, match=r"b is in .*true but not in .*found"):
        jaxcell.evaluate(*folders, 2, voxel_size=1)


def test_a_distance_in_the_wrong_unit_is_refused_quickly():
    points = np.random.default_rng(0).uniform(0, 100, (50_000, 3))
    with pytest.raises(InputError, match="`max_distance`"):
        jaxcell.evaluate(points, points, 5000, voxel_size=1)


@given(st.integers(0, 10_000))
def test_the_curve_is_evaluate_at_each_threshold(seed):
    rng = np.random.default_rng(seed)
    found, truth = (rng.uniform(0, 20, (rng.integers(1, 40), 2)) for _ in range(2))
    score, border = rng.integers(0, 12, len(found)) / 10, rng.choice([0, 3])

    def cells(kept):
        return jaxcell.Cells(found[kept], *[score[kept]] * 3, (1, 1), {"shape": (21, 21)})

    curve = jaxcell.precision_recall(cells(score >= 0), truth, 3, border=border)
    for threshold, *counts in zip(curve.threshold, curve.tp, curve.fp, curve.fn, strict=True):
        scores = jaxcell.evaluate(cells(score >= threshold), truth, 3, border=border)
        assert scores == jaxcell.Scores(*counts)
    assert border or set(curve.threshold) == set(score)


def test_a_border_leaves_out_its_points_but_not_their_partners():
    found = np.array([[5.0, 1], [5, 10], [15, 3.9], [15, 17]])
    truth = np.array([[10.0, 1], [5, 10], [15, 3.1], [15, 15], [10, 10]])
    cells = jaxcell.Cells(found, *[np.ones(4)] * 3, (1, 0.5), {"shape": (20, 20)})
    assert jaxcell.evaluate(cells, truth, 1) == jaxcell.Scores(3, 1, 2)
    assert jaxcell.evaluate(cells, truth, 1, border="0,2") == jaxcell.Scores(2, 0, 1)
    with pytest.raises(jaxcell.InputError, match="Nothing records the shape"):
        jaxcell.evaluate(found, truth, 1, voxel_size=1, border=2)


def test_the_curve_is_saved_as_a_table_or_a_picture(tmp_path):
    (found := tmp_path / "found.csv").write_text("Score;y;x\n0,9;1;1\n0,5;9;9\n0,2;5;5")
    truth = [[1, 1], [5, 5], [20, 20], [30, 30]]
    for name in "curve.csv", "curve.pdf":
        scores = jaxcell.evaluate(found, truth, 1, voxel_size=1, curve=tmp_path / name)
        assert scores == jaxcell.Scores(2, 1, 2)
    table = np.loadtxt(tmp_path / "curve.csv", delimiter=",", skiprows=1)
    np.testing.assert_allclose(table[:, :3], [[0.9, 1, 0.25], [0.5, 0.5, 0.25], [0.2, 2 / 3, 0.5]])
    assert (tmp_path / "curve.pdf").read_bytes().startswith(b"%PDF")
    area = jaxcell.precision_recall(found, truth, 1, voxel_size=1).average_precision
    assert area == pytest.approx(0.25 + 0.25 * 2 / 3)
    with pytest.raises(jaxcell.InputError, match="would replace the input"):
        jaxcell.evaluate(found, truth, 1, voxel_size=1, curve=found)
