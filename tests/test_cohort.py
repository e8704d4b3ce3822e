import csv
from pathlib import Path

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from sklearn.cross_decomposition import PLSSVD, PLSRegression
from statsmodels.stats.multitest import multipletests
from statsmodels.stats.oneway import anova_oneway

import jaxcell
from jaxcell import InputError
from jaxcell.cli import main
from jaxcell.statistics.correlations import correlation_matrix
from jaxcell.statistics.networks import Network
from jaxcell.statistics.pls import partial_least_squares

REGIONS = ["Dp", "DP", "SUM", "CA1, left", "=A$1$", "NA"]
GROUPS = np.repeat(["ctrl", "Home cage", "a/b"], 8)
RNG = np.random.default_rng(0)
VALUES = (RNG.normal(50, 5, (24, 6)) + RNG.normal(0, 6, (24, 1))).round(2)
VALUES[8:16, 0] += 30
VALUES[[1, 9, 10], [2, 3, 3]] = np.nan
SCORE = (VALUES[:, 1] + RNG.normal(0, 3, 24)).round(1)
HEADER = ["animal", "group", "sex", "weight", "score", *REGIONS]
ROWS = [
    [f"#{i}", GROUPS[i], "FM"[i % 2], 20 + i, SCORE[i], *("" if v != v else v for v in VALUES[i])]
    for i in range(24)
]
OPTIONS = {"group": "group", "behaviour": "score", "ignore": "weight", "resamples": 50}


pytestmark = pytest.mark.usefixtures("in_scratch")


def write(name, rows, **dialect):
    with open(name, "w", newline="", encoding="utf-8") as file:
        csv.writer(file, **dialect).writerows(rows)
    return name


def analyse(rows=(HEADER, *ROWS), output=None, **options):
    return jaxcell.cohort(write("t.csv", rows), output, **OPTIONS | options)


def texts(result):
    return {name: table.rows for name, table in result.items()}


def known(group, region):
    values = VALUES[group == GROUPS, REGIONS.index(region)]
    return values[~np.isnan(values)]


def test_comparisons_agree_with_scipy_and_statsmodels():
    result, ranks = analyse(test="welch"), analyse(test="rank", control="CTRL")
    for row in result["comparisons"].rows:
        a, b = (known(row[side], row["region"]) for side in ("group_a", "group_b"))
        wanted = stats.ttest_ind(b, a, equal_var=False)
        assert (row["n_b"], row["t"], row["p"]) == pytest.approx((len(b), *wanted))
        assert (row["ci_low"], row["ci_high"]) == pytest.approx(wanted.confidence_interval())
    p, q = (result["comparisons"][name] for name in "pq")
    assert q == pytest.approx(multipletests(p, method="fdr_bh")[1])
    for welch, rank in zip(result["anova"].rows, ranks["anova"].rows, strict=True):
        groups = [known(group, welch["region"]) for group in GROUPS[::8]]
        assert welch["p"] == pytest.approx(anova_oneway(groups).pvalue)
        assert rank["p"] == pytest.approx(stats.kruskal(*groups).pvalue)
    first = stats.mannwhitneyu(known("ctrl", "Dp"), known("Home cage", "Dp")).pvalue
    assert ranks["comparisons"]["p"][0] == pytest.approx(first)
    assert set(ranks["comparisons"]["group_a"]) == {"ctrl"}
    assert result["summary"]["missing"].sum() == 3
    row = result["behaviour"].rows[1]
    assert (row["r"], row["p"]) == pytest.approx(tuple(stats.pearsonr(SCORE[:8], VALUES[:8, 1])))


@given(st.integers(0, 1000), st.sampled_from(["pearson", "spearman"]))
def test_correlations_take_the_animals_that_have_both_values(seed, method):
    rng = np.random.default_rng(seed)
    values = np.where(rng.random((8, 4)) < 0.2, np.nan, rng.integers(0, 4, (8, 4)) / 10)
    n, r, p = correlation_matrix(values, method)
    for i, j in zip(*np.triu_indices(4, 1), strict=True):
        pair = values[:, [i, j]][~np.isnan(values[:, [i, j]]).any(axis=1)]
        wanted = np.nan, np.nan
        if len(pair) > 2 and np.ptp(pair, axis=0).all():
            wanted = getattr(stats, method + "r")(*pair.T)
        assert (n[i, j], r[i, j]) == pytest.approx((len(pair), wanted[0]), abs=1e-6, nan_ok=True)
        assert np.isnan(p[j, i]) == np.isnan(wanted[1])
        if method == "pearson":  # ties can only raise it
            assert not p[j, i] < wanted[1] - 1e-6


def test_pls_agrees_with_scikit_learn_and_a_plain_bootstrap():
    values, index = np.nan_to_num(VALUES, nan=50), np.repeat([0, 1, 2], 8)
    found = partial_least_squares(values, index, 4000, np.random.default_rng(0))
    x, y = stats.zscore(values, ddof=1), np.eye(3)[index]
    assert abs(found.saliences) == pytest.approx(abs(PLSSVD(2, scale=False).fit(x, y).x_weights_))
    first = PLSRegression(1, scale=False, tol=1e-16).fit(x, y).x_scores_[:, 0]
    assert abs(found.scores[:, 0]) == pytest.approx(abs(first), abs=1e-5)
    design, rng = (y - y.mean(axis=0)) @ found.contrasts, np.random.default_rng(1)
    draws = [x[8 * index + rng.integers(0, 8, 24)].T @ design for _ in range(4000)]
    plain = x.T @ design / np.std(draws, axis=0)
    scale = np.median(found.ratios / plain, axis=0)
    assert found.ratios == pytest.approx(plain * scale, rel=0.06)
    assert (scale > 0.6).all() and (scale < 1.02).all()
    assert found.p[0] < 0.05


@pytest.mark.parametrize("groups", [2, 4])
def test_pls_on_shuffled_groups_is_significant_one_time_in_twenty(groups, monkeypatch):
    monkeypatch.setattr("jaxcell.statistics.pls.CALIBRATIONS", 4)  # they scale only the ratios
    rng, index = np.random.default_rng(0), np.arange(24) % groups
    runs = [partial_least_squares(VALUES, rng.permutation(index), 99, rng) for _ in range(1000)]
    assert 0.03 < np.mean([run.p[0] <= 0.05 for run in runs]) < 0.07


@given(st.integers(0, 1000), st.floats(0.03, 0.9))
def test_betweenness_agrees_with_networkx(seed, density):
    graph = nx.gnp_random_graph(25, density, seed)
    wanted = list(nx.betweenness_centrality(graph).values())
    assert Network(-nx.to_numpy_array(graph)).betweenness == pytest.approx(wanted)


def test_a_small_world_is_told_from_a_random_graph():
    ring = nx.connected_watts_strogatz_graph(60, 6, 0.1, seed=0)
    with_strays = nx.disjoint_union(nx.path_graph(3), ring)
    chance = [nx.to_numpy_array(nx.gnm_random_graph(60, 180, i)) > 0 for i in range(50)]
    found = Network(nx.to_numpy_array(with_strays)).small_world(chance)
    assert (found["largest_part"], found["clustering"], found["path_length"]) == pytest.approx(
        (60, nx.average_clustering(ring), nx.average_shortest_path_length(ring))
    )
    assert found["sigma"] > 3 and found["random_clustering"] == pytest.approx(6 / 59, rel=0.1)


def test_the_command_writes_matrices_graphs_and_figures(capsys):
    write("t.csv", [HEADER, *ROWS])
    line = "cohort t.csv -o out --group Group --behaviour score --ignore weight --figures svg"
    assert main(line.split()) == 0
    assert f"6 regions: {', '.join(REGIONS)}" in capsys.readouterr().err
    header, *rows = csv.reader(Path("out/correlation_a_b.csv").read_text().splitlines())
    assert header[1:] == [row[0] for row in rows] == [*REGIONS[:4], "'=A$1$", "NA"]
    r = np.corrcoef(VALUES[16:].T)
    np.testing.assert_allclose(np.array([row[1:] for row in rows], float), r, atol=1e-13)
    graph = nx.read_graphml("out/network_a_b.graphml")
    significant = (abs(r) > 0.7067) & ~np.eye(6, dtype=bool)  # p = 0.05 for 8 animals
    assert significant.any() and list(graph) == REGIONS
    np.testing.assert_allclose(nx.to_numpy_array(graph), r * significant)
    assert ">=A$1$<" in Path("out/network_Home cage.svg").read_text()

    Path("out/notes.txt").write_text("mine")
    analyse([HEADER, *ROWS[:2], *ROWS[8:10]], "out", figures="pdf", behaviour=None)
    left = {"cohort.json", "notes.txt", "summary.csv", "comparisons.csv", "comparisons.pdf"}
    assert {path.name for path in Path("out").iterdir()} == left


def test_every_layout_gives_one_result():
    wanted = texts(analyse())
    sheet = write("s.csv", [row[:4] for row in (HEADER, *ROWS)])
    shuffled = [[row[0], *row[4:]] for row in (HEADER, *ROWS[::-1])]
    for rows in shuffled, [["Densities"], *zip(*shuffled, strict=True)]:
        assert texts(analyse(rows, samples=sheet)) == wanted
    german = [[str(cell or "NA").replace(".", ",") for cell in row] for row in ROWS]
    titled = [["\ufeffBy group", ""], [], HEADER, *german, [], ["Mean", "", "", 1], ["n = 24"]]
    assert texts(jaxcell.cohort(write("t.csv", titled, delimiter=";"), **OPTIONS)) == wanted


def test_within_repeats_the_analyses():
    result, females = analyse(within="sex"), analyse([HEADER, *ROWS[::2]])
    assert texts(females) == {n[6:]: t for n, t in texts(result).items() if n.startswith("sex_F/")}
    assert "comparisons" in result
    twice = [[f"m{i // 2}", *row[1:]] for i, row in enumerate(ROWS)]
    assert "comparisons" not in analyse([HEADER, *twice], within="sex")
    with pytest.raises(InputError, match="2 rows for m0"):
        analyse([HEADER, *twice])


def test_small_groups_and_animals_without_one_are_named(caplog):
    result = analyse([HEADER, *ROWS[:17], ["stray", "", *ROWS[0][2:]]])
    assert "comparisons, which need 2 animals: a/b (1)" in caplog.text
    assert "for want of a group: stray" in caplog.text
    assert result["networks"]["group"].tolist() == ["ctrl", "Home cage"]


@pytest.mark.parametrize(
    ("row", "column", "text", "cause"),
    [
        (3, 6, "5O.1", "line 4: DP is '5O.1'"),
        (3, 1, "Ctrl", "ctrl and Ctrl"),
        (0, 6, "Dp", "region Dp 2 times"),
        (0, 1, "groups", "Did you mean groups"),
    ],
)
def test_slips_are_refused_by_name(row, column, text, cause):
    rows = [list(each) for each in (HEADER, *ROWS)]
    rows[row][column] = text
    with pytest.raises(InputError, match=cause):
        analyse(rows)


def test_a_region_that_an_animal_lacks_is_missing_and_not_zero():
    for name, top in zip("abc", (2, 2, 1), strict=True):
        labels = np.array([[1, top]] * 2)
        jaxcell.count([[0, 0], [1, 1]], f"counts/{name}.csv", regions=labels, voxel_size=500)
    rows = [["Mouse", "group", "age", "result"], *([n, "x", 9, f"counts\\{n}.csv"] for n in "abc")]
    summary = jaxcell.cohort(write("s.csv", rows), group="group")["summary"]
    assert summary["region"].tolist() == ["1", "2"]
    assert (summary["mean"].tolist(), summary["missing"].tolist()) == ([2, 2], [0, 1])


def test_the_published_zebrafish_network_is_reproduced(real_data):
    folder = real_data / "cohort/rajput2024"
    table = folder / "cfos_density_by_region_and_timepoint.csv"
    result = jaxcell.cohort(table, group="Time_point", edge_r=0.735, resamples=20)
    ours = result["correlation_15m"]
    published = csv.DictReader((folder / "15min_correlation_matrix.csv").read_text().splitlines())
    for row in (row for row in published if row[""] != "region.1"):
        wanted = [float(row[name].replace("NA", "nan")) for name in ours["region"]]
        np.testing.assert_allclose(ours[row[""]], wanted, atol=1e-13)
    assert result["networks"].where(result["networks"]["group"] == "15m")["edges"] == 256


def test_the_fear_memory_data_give_one_result_in_both_layouts(real_data):
    folder, options = real_data / "cohort/silva2019", {"group": "group", "behaviour": "freezing"}
    sheet = write("s.csv", [row[:2] for row in csv.reader((folder / "tidy.csv").open())])
    tidy = texts(jaxcell.cohort(folder / "tidy.csv", **options))
    assert texts(jaxcell.cohort(folder / "cFosData_bas.csv", samples=sheet, **options)) == tidy
    assert len(tidy["summary"]) == 4 * 18


def test_a_large_table_is_written_as_a_small_one_is(monkeypatch):
    analyse(output="small", figures="svg")
    monkeypatch.setattr("jaxcell.io.results.LARGE", 0)
    analyse(output="large", figures="svg")
    for path in Path("small").glob("*.csv"):
        pd.testing.assert_frame_equal(pd.read_csv(path), pd.read_csv(f"large/{path.name}"))
