"""Paired animals, several factors and covariates, as linear models of each region."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import combinations

import numpy as np
from scipy import stats

from jaxcell._core import InputError
from jaxcell.statistics.count_model import Group

# A larger p is no finding, whatever the cells alone say.
WORTH_CHECKING = 0.05


def indicators(factor: np.ndarray) -> np.ndarray:
    """A column for each level but the first."""
    return (factor[:, None] == np.array(list(dict.fromkeys(factor))[1:], object)).astype(float)


@dataclass(frozen=True)
class Design:
    """Each term has columns. `tested` names those that are tested, with the factors in each."""

    terms: Mapping[str, np.ndarray]
    tested: Mapping[str, frozenset[str]]

    @classmethod
    def of(cls, factors: Mapping[str, np.ndarray], others: Mapping[str, np.ndarray]) -> "Design":
        """The `factors` with their interactions. The `others` are numbers or words to allow for."""
        terms = {n: indicators(v) if v.dtype == object else v[:, None] for n, v in others.items()}
        tested = {}
        for some in (s for n in range(len(factors)) for s in combinations(factors, n + 1)):
            columns = np.ones((len(factors[some[0]]), 1))
            for name in some:
                columns = (columns[..., None] * indicators(factors[name])[:, None]).reshape(
                    len(columns), -1
                )
            terms[term := " × ".join(some)], tested[term] = columns, frozenset(some)
        return cls(terms, tested)

    def _columns(self, names: Sequence[str]) -> np.ndarray:
        count = len(next(iter(self.terms.values())))
        return np.hstack([np.ones((count, 1)), *(self.terms[name] for name in names)])

    def models(self, term: str) -> tuple[np.ndarray, np.ndarray]:
        """With and without a term, and with no interaction that holds it: a test of type II."""
        rest = [n for n in self.terms if not self.tested.get(n, frozenset()) >= self.tested[term]]
        return self._columns([*rest, term]), self._columns(rest)

    def check(self) -> None:
        rank = np.linalg.matrix_rank
        first = next(iter(self.tested))
        if rank(self.models(first)[0]) == rank(self.models(first)[1]):
            others = ", ".join(
                name for name in self.terms if first not in self.tested.get(name, ())
            )
            raise InputError(
                f"{first} cannot be told apart from {others}, because it never varies within "
                "that. A pair or a batch needs animals of two groups."
            )

    def test(self, term: str, animals: Group, as_counts: bool) -> dict[str, np.ndarray]:
        """For each region. `effect` is in its own unit, where the term has one column."""
        from statsmodels.api import OLS

        (full, reduced), whole = self.models(term), self._columns(list(self.terms))
        scaled = animals.scaled(bool((animals.values < 0).any())) if as_counts else animals.values
        found = np.full((scaled.shape[1], 6), np.nan)
        for region, values in enumerate(scaled.T):
            known = ~np.isnan(values + whole.sum(axis=1))
            if known.sum() < 3 or not np.ptp(values[known]):
                continue
            with_term, without, every = (
                OLS(values[known], x[known]).fit() for x in (full, reduced, whole)
            )
            df = without.df_resid - with_term.df_resid
            if df < 1 or every.df_resid < 1:
                continue
            error = max(every.scale, 1e-24 * values[known].var())
            f = max(without.ssr - with_term.ssr, 0) / df / error
            p = stats.f.sf(f, df, every.df_resid)
            own = Group(
                animals.values[known, region], animals.sizes[known, region], animals.is_share
            )
            if as_counts and p < WORTH_CHECKING and not np.isnan(own.sizes).any():
                p = max(p, _by_cells(own, full[known], reduced[known], df))
            found[region, :3] = f, every.df_resid, p
            if self.terms[term].shape[1] == 1:
                plain = OLS(own.values, full[known]).fit()
                found[region, 3:] = plain.params[-1], *plain.conf_int()[-1]
        return dict(zip(("f", "df", "p", "effect", "ci_low", "ci_high"), found.T, strict=True))


def _by_cells(animals: Group, full: np.ndarray, reduced: np.ndarray, df: float) -> float:
    """The p of a Poisson or binomial deviance, as if only the cells were a matter of chance."""
    from statsmodels.api import GLM, families

    cells = (animals.values * animals.sizes).round()
    fit = partial(GLM, cells, family=families.Poisson(), exposure=animals.sizes)
    if animals.is_share:
        fit = partial(GLM, np.c_[cells, animals.sizes - cells], family=families.Binomial())
    with warnings.catch_warnings(action="ignore"):  # of a group that has no cells
        without, with_term = (fit(x).fit(maxiter=25).deviance for x in (reduced, full))
    return float(stats.chi2.sf(without - with_term, df))
