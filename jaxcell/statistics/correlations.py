"""Correlations across animals, each over those that have both values.

Student's t gives the p of Pearson's r. It is far too small for ranks of a few animals, and for
regions that are empty in most, so there the animals are permuted.
"""

import math
from functools import lru_cache
from itertools import permutations
from typing import NamedTuple

import numpy as np
from scipy import special, stats

from jaxcell._core import ratio
from jaxcell._core.findings import summarise

METHODS = ("pearson", "spearman")
MIN_CORRELATED = 3
# All orders of up to 8 animals, and a sample of those of more. Past 50, Student's t holds.
ORDERS, MAX_PERMUTED = 200_000, 50
# A larger p is no finding by either method.
WORTH_PERMUTING = 0.05


class Correlations(NamedTuple):
    n: np.ndarray
    r: np.ndarray
    p: np.ndarray

    @classmethod
    def of(cls, n: np.ndarray, r: np.ndarray, ties: np.ndarray, method: str) -> "Correlations":
        """`ties` is the logarithm of the number of orders that ties make alike. p is two-sided."""
        r = np.where(n >= MIN_CORRELATED, r.clip(-1, 1), np.nan)
        p = np.full(r.shape, np.nan)
        for count in np.flatnonzero(np.bincount(n[~np.isnan(r)])).tolist():
            own = (n == count) & ~np.isnan(r)
            if method == "spearman" and count <= MAX_PERMUTED:
                ranks = standardised(np.arange(count, dtype=float), "pearson")
                p[own] = _by_permutation(ranks, ranks, r[own])
            else:
                p[own] = special.betainc(count / 2 - 1, 0.5, 1 - r[own] ** 2)
            own &= ties > 0
            p[own] = np.maximum(p[own], np.exp(ties[own] - math.lgamma(count + 1)))
        return cls(n, r, p)


def correlate(score: np.ndarray, values: np.ndarray, method: str) -> Correlations:
    """Of one value for each animal with each column. A constant has no correlation."""
    x, y, both = _paired(score, values, method)
    ties = np.maximum(*(_ties(np.where(both, each, np.nan)) for each in (x, y)))
    found = Correlations.of(both.sum(axis=0), (x * y).sum(axis=0), ties, method)
    # A tie or two among rounded numbers changes nothing.
    is_discrete = ties > (0 if method == "spearman" else math.log(4.5))
    for i in np.flatnonzero(is_discrete & (found.p < WORTH_PERMUTING) & (found.n <= MAX_PERMUTED)):
        exact = _by_permutation(x[both[:, i], i], y[both[:, i], i], found.r[i])
        found.p[i] = max(found.p[i], exact)
    return found


def correlation_matrix(values: np.ndarray, method: str) -> Correlations:
    known, scaled = ~np.isnan(values), standardised(values, method)
    r, ties = scaled.T @ scaled, _ties(values)
    n, most = (known.T.astype(float) @ known).astype(int), np.maximum.outer(ties, ties)
    for column in np.flatnonzero(~known.all(axis=0)):
        x, y, _ = _paired(values[:, column], values, method)
        r[column] = r[:, column] = (x * y).sum(axis=0)
    np.fill_diagonal(r, np.round(r.diagonal()))
    found = Correlations.of(n, r, most, method)
    return found._replace(p=found.p.clip(max=1))


def standardised(values: np.ndarray, method: str) -> np.ndarray:
    """Columns of mean 0 and length 1, which are 0 where a value is missing."""
    known = ~np.isnan(values)
    if method == "spearman":
        values = np.where(known, stats.rankdata(np.where(known, values, np.inf), axis=0), np.nan)
    n, mean, sd = summarise(values)
    return ratio(np.where(known, values - mean, 0), sd * np.sqrt(np.maximum(n - 1, 0)))


def _paired(score: np.ndarray, values: np.ndarray, method: str) -> tuple[np.ndarray, ...]:
    both = ~np.isnan(score[:, None] + values)
    x, y = (standardised(np.where(both, each, np.nan), method) for each in (score[:, None], values))
    return x, y, both


def _ties(values: np.ndarray) -> np.ndarray:
    """For each column, the logarithm of the product of k! over its runs of k equal values."""
    ordered, run, total = np.sort(values, axis=0), 1, np.zeros(values.shape[1])
    for is_same in ordered[1:] == ordered[:-1]:
        run = run * is_same + 1
        total += np.log(run)
    return total


@lru_cache(maxsize=8)
def _orders(count: int) -> np.ndarray:
    if math.factorial(count) <= ORDERS:
        return np.array(list(permutations(range(count))), np.uint8)
    orders = np.tile(np.arange(count, dtype=np.uint8), (ORDERS, 1))
    return np.random.default_rng(0).permuted(orders, axis=1)


def _by_permutation(x: np.ndarray, y: np.ndarray, r: np.ndarray) -> np.ndarray:
    """The share of orders that reach each `r`. A sample of orders counts the real one too."""
    null = np.sort(np.abs(x[_orders(len(x))] @ y))
    real = int(len(null) == ORDERS)
    reached = len(null) - null.searchsorted(np.abs(r) - 1e-9)
    return (reached + real).clip(1) / (len(null) + real)
