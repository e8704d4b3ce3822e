"""Differences between groups, region by region."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from scipy import stats

from jaxcell._core import ratio
from jaxcell._core.findings import summarise
from jaxcell.statistics import count_model
from jaxcell.statistics.count_model import Group

TESTS = ("counts", "welch", "rank")
MIN_COMPARED = 2
SIGNIFICANT = 0.05


def false_discovery(p: np.ndarray) -> np.ndarray:
    """Benjamini and Hochberg's q, over the tests that could be made."""
    q, made = np.full(len(p), np.nan), ~np.isnan(p)
    q[made] = stats.false_discovery_control(p[made].clip(0, 1)) if made.any() else []
    return q


def compare_two(a: Group, b: Group, test: str) -> dict[str, np.ndarray]:
    """`b` against `a`, by one of the `TESTS`. The interval is Welch's, at 95%."""
    (n_a, mean_a, sd_a), (n_b, mean_b, sd_b) = summarise(a.values), summarise(b.values)
    difference, errors = mean_b - mean_a, (ratio(sd_a**2, n_a), ratio(sd_b**2, n_b))
    error = np.sqrt(sum(errors))
    df = ratio(error**4, ratio(errors[0] ** 2, n_a - 1) + ratio(errors[1] ** 2, n_b - 1))
    pooled = np.sqrt(ratio((n_a - 1) * sd_a**2 + (n_b - 1) * sd_b**2, n_a + n_b - 2))
    half = stats.t.ppf(0.975, df) * error
    columns = {"n_a": n_a, "n_b": n_b, "mean_a": mean_a, "mean_b": mean_b}
    columns |= {"difference": difference, "ci_low": difference - half, "ci_high": difference + half}
    columns["hedges_g"] = ratio(difference, pooled) * (1 - 3 / (4 * (n_a + n_b) - 9))
    if test == "counts":
        return columns | count_model.of_two(a, b)
    if test == "rank":
        u, p = _by_ranks(stats.mannwhitneyu, [b.values, a.values])
        return columns | {"u": u, "p": p}
    t = ratio(difference, error)
    return columns | {"t": t, "df": df, "p": 2 * stats.t.sf(np.abs(t), df)}


def compare_all(compared: Sequence[Group], test: str) -> dict[str, np.ndarray]:
    """Of the groups with enough values. SciPy's Welch test cannot leave a group out by region."""
    if test == "counts":
        return count_model.of_all(compared)
    groups = [group.values for group in compared]
    n, mean, sd = map(np.array, zip(*map(summarise, groups), strict=True))
    used = n >= MIN_COMPARED
    k = used.sum(axis=0)
    if test == "rank":
        h, p = _by_ranks(stats.kruskal, groups)
        return {"groups": k, "h": h, "p": p}
    weights, mean = np.where(used, ratio(n, sd**2), 0), np.where(used, mean, 0)
    shares = ratio(weights, weights.sum(axis=0))
    between = ratio((weights * (mean - (shares * mean).sum(axis=0)) ** 2).sum(axis=0), k - 1)
    spread = ratio(np.where(used, ratio((1 - shares) ** 2, n - 1), 0).sum(axis=0), k**2 - 1)
    f, df = between / (1 + 2 * (k - 2) * spread), ratio(1, 3 * spread)
    return {"groups": k, "f": f, "df": df, "p": stats.f.sf(f, k - 1, df)}


def _by_ranks(test: Callable[..., Any], groups: Sequence[np.ndarray]) -> np.ndarray:
    results = np.full((2, groups[0].shape[1]), np.nan)
    for region in range(results.shape[1]):
        known = [group[~np.isnan(group[:, region]), region] for group in groups]
        enough = [values for values in known if len(values) >= MIN_COMPARED]
        if len(enough) >= 2 and np.ptp(np.concatenate(enough)):
            results[:, region] = test(*enough)
    return results
