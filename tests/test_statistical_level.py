"""Where there is nothing to find, little is found."""

import itertools

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import jaxcell
from jaxcell.statistics.comparisons import compare_all, compare_two, false_discovery
from jaxcell.statistics.correlations import correlate
from jaxcell.statistics.count_model import Group, guessed_sizes
from jaxcell.statistics.pls import partial_least_squares


def study(rng, animals, cells, known, fold=1):
    """Groups of densities in 100 regions of very different sizes. The last has ten changed."""
    sizes = rng.lognormal(0, 1.5, 100) * rng.lognormal(0, 0.05, (sum(animals), 100))
    rate = cells * rng.gamma(8, 1 / 8, sizes.shape)
    rate[-animals[-1] :, :10] *= fold
    values = rng.poisson(rate * sizes) / sizes
    parts = (
        np.split(each, np.cumsum(animals)[:-1])
        for each in (values, sizes if known else guessed_sizes(values))
    )
    return list(map(Group, *parts))


@pytest.mark.parametrize("known", [True, False])
@pytest.mark.parametrize("cells", [0.3, 5, 100_000])
@pytest.mark.parametrize("animals", [(3, 3), (4, 4), (3, 12), (3, 4, 5)])
def test_a_null_study_rarely_has_a_discovery(animals, cells, known):
    rng = np.random.default_rng(0)

    def finds(groups):
        tested = (
            compare_two(*groups, "counts") if len(groups) == 2 else compare_all(groups, "counts")
        )
        return (false_discovery(tested["p"]) < 0.05).any()

    assert np.mean([finds(study(rng, animals, cells, known)) for _ in range(300)]) < 0.08


def test_a_tripling_is_found():
    rng = np.random.default_rng(0)
    each = [compare_two(*study(rng, (6, 6), 1000, True, fold=3), "counts")["p"] for _ in range(20)]
    assert np.mean([false_discovery(p)[:10] < 0.05 for p in each]) > 0.8


def test_many_cells_get_students_test_of_their_cube_roots_and_few_the_binomial():
    counts = np.array([[900, 1200, 700, 1000, 1500, 2100, 1300, 1900], [0] * 4 + [1] * 4], float).T
    a, b = (Group(part, np.ones(part.shape)) for part in np.split(counts, 2))
    wanted = stats.ttest_ind(*np.split(np.cbrt(counts[:, 0]), 2)), stats.binomtest(0, 4)
    assert compare_two(a, b, "counts")["p"] == pytest.approx([each.pvalue for each in wanted])
    three = [Group(part, np.ones(part.shape)) for part in np.split(counts[:6], 3)]
    anova = stats.f_oneway(*np.split(np.cbrt(counts[:6, 0]), 3))
    assert compare_all(three, "counts")["p"][0] == pytest.approx(anova.pvalue)


@pytest.mark.parametrize(
    ("method", "values"),
    [("spearman", [1, 2, 3, 4]), ("spearman", [2, 1, 3, 5, 4, 6]), ("pearson", [0, 0, 0, 0, 0, 9])],
)
def test_ranks_and_empty_regions_get_the_p_of_all_orders(method, values):
    score, r = 3.0 ** np.arange(len(values)), getattr(stats, method + "r")
    every = np.abs([r(score, order)[0] for order in itertools.permutations(values)])
    found = correlate(score, np.array(values, float)[:, None], method)
    assert found.p[0] == pytest.approx(np.mean(every >= every[0] - 1e-9))


@pytest.mark.parametrize("animals", [4, 8])
def test_noise_is_no_small_world_and_modules_are(animals):
    rng = np.random.default_rng(0)

    def sigma(values):
        table = pd.DataFrame(values).add_prefix("R").assign(group="a")
        return jaxcell.cohort(table, group="group")["networks"]["sigma"][0]

    assert sigma(rng.normal(size=(animals, 150))) == pytest.approx(1, abs=0.35)
    modules = rng.normal(size=(30, 10)).repeat(15, axis=1) + rng.normal(size=(30, 150))
    assert sigma(modules) > 2


@pytest.mark.parametrize("sizes", [(3, 3), (4, 4), (5, 5, 5), (12, 12)])
def test_one_salience_of_noise_in_twenty_is_reliable(sizes):
    rng, groups = np.random.default_rng(0), np.repeat(np.arange(len(sizes)), sizes)
    noise = rng.normal(size=(10, len(groups), 300))
    ratios = [partial_least_squares(each, groups, 20, rng).ratios[:, 0] for each in noise]
    assert 0.035 < np.mean(np.abs(ratios) > 1.96) < 0.065


def test_the_error_of_a_fractionator_covers_clumped_cells(in_scratch):
    rng = np.random.default_rng(0)
    clumps = rng.uniform(30, 970, (12, 1, 2)) + rng.normal(0, 8, (12, 300, 2))
    jaxcell.write_labelled("a.tif", np.zeros((1000, 1000), "u1"), (1, 1), clumps.reshape(-1, 2))
    each = [jaxcell.stereology("a.csv", frame=30, grid=100, seed=i)["estimates"] for i in range(60)]
    estimates, errors = (np.array([t[name][0] for t in each]) for name in ("estimate", "ce"))
    assert np.nanmedian(errors) == pytest.approx(estimates.std() / estimates.mean(), rel=0.3)
