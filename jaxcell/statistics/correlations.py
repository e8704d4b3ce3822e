"""Correlations across animals, each over those that have both values."""

from typing import NamedTuple

import numpy as np
from scipy import special, stats

from jaxcell._core import ratio
from jaxcell._core.findings import summarise

METHODS = ("pearson", "spearman")
MIN_CORRELATED = 3


class Correlations(NamedTuple):
    n: np.ndarray
    r: np.ndarray
    p: np.ndarray

    @classmethod
    def of(cls, n: np.ndarray, r: np.ndarray) -> "Correlations":
        """The p of Student's t with n − 2 degrees of freedom, on both sides."""
        r = np.where(n >= MIN_CORRELATED, r.clip(-1, 1), np.nan)
        return cls(n, r, special.betainc(np.maximum(n - 2, 1) / 2, 0.5, 1 - r**2))


def correlate(score: np.ndarray, values: np.ndarray, method: str) -> Correlations:
    """Of one value for each animal with each column. A constant has no correlation."""
    both = ~np.isnan(score[:, None] + values)
    x, y = (_scaled(each, both, method) for each in (score[:, None], values))
    return Correlations.of(both.sum(axis=0), (x * y).sum(axis=0))


def correlation_matrix(values: np.ndarray, method: str) -> Correlations:
    known = ~np.isnan(values)
    scaled = _scaled(values, known, method)
    r = scaled.T @ scaled
    for column in np.flatnonzero(~known.all(axis=0)):
        r[column] = r[:, column] = correlate(values[:, column], values, method).r
    np.fill_diagonal(r, np.round(r.diagonal()))
    return Correlations.of((known.T.astype(float) @ known).astype(int), r)


def _scaled(values: np.ndarray, used: np.ndarray, method: str) -> np.ndarray:
    """Columns of mean 0 and length 1, which are 0 where they are not `used`."""
    if method == "spearman":
        values = stats.rankdata(np.where(used, values, np.inf), axis=0)
    n, mean, sd = summarise(np.where(used, values, np.nan))
    return ratio(np.where(used, values - mean, 0), sd * np.sqrt(np.maximum(n - 1, 0)))
