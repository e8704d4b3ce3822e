"""Partial least squares, with the group as response and the regions as predictors."""

from dataclasses import dataclass

import numpy as np

from jaxcell._core import ratio
from jaxcell._core.findings import summarise

MIN_BOOTSTRAPPED = 3
AT_ONCE, CALIBRATIONS = 100, 200


@dataclass(frozen=True, eq=False)
class Components:
    """The singular vectors of YᵀX: a column for each component, the strongest first.

    `saliences` weigh the regions, `contrasts` the groups, and `scores` place the animals. `ratios`
    are the saliences over their bootstrap standard errors, scaled down until 5% of them pass 1.96
    when the groups are shuffled.
    """

    singular_values: np.ndarray
    p: np.ndarray
    saliences: np.ndarray
    ratios: np.ndarray
    contrasts: np.ndarray
    scores: np.ndarray


def partial_least_squares(
    values: np.ndarray, groups: np.ndarray, resamples: int, rng: np.random.Generator
) -> Components:
    """`groups` count from 0. A missing value takes its region's mean, and so pulls no way."""
    _, mean, sd = summarise(values)
    x = np.nan_to_num(ratio(values - mean, sd))
    members = np.eye(groups.max() + 1)[groups]
    contrasts, singular, saliences, ratios = _decomposed(x, members)

    y, gram, reached = members - members.mean(axis=0), x @ x.T, np.ones(len(singular))
    for done in range(0, resamples, AT_ONCE):
        size = min(AT_ONCE, resamples - done)
        shuffled = y[rng.permuted(np.tile(np.arange(len(y)), (size, 1)), axis=1)]
        powers = np.linalg.eigvalsh(shuffled.mT @ gram @ shuffled)[:, ::-1][:, : len(singular)]
        reached += (powers >= singular**2 * (1 - 1e-9)).sum(axis=0)

    # The bootstrap of a small group underrates its spread, and contrasts are fitted to the noise.
    others = (rng.permutation(members) for _ in range(CALIBRATIONS))
    mixed = (each for each in others if np.count_nonzero(each.T @ members) > members.shape[1])
    null = np.concatenate([np.abs(_decomposed(x, each)[3]) for each in mixed])
    limits = [np.quantile(np.r_[0, each[~np.isnan(each)]], 0.95) for each in null.T]
    ratios *= 1.96 / np.maximum(limits, 1.96)
    p = reached / (resamples + 1)
    return Components(singular, p, saliences, ratios, contrasts, x @ saliences)


def _decomposed(x: np.ndarray, members: np.ndarray) -> tuple[np.ndarray, ...]:
    """Contrasts, singular values, saliences and plain bootstrap ratios."""
    sizes, sums = members.sum(axis=0), members.T @ x
    count = min(len(sizes) - 1, x.shape[1])
    # The regions have a mean of 0, so the sums by group are YᵀX.
    left, singular, right = np.linalg.svd(sums, full_matrices=False)
    # A component's sign is free. The last group gets the positive side.
    signs = np.where(left[-1, :count] < 0, -1, 1)
    contrasts, saliences = left[:, :count] * signs, right[:count].T * signs
    # Animals are drawn within their groups, and projected on the contrasts found: Procrustes'
    # rotation comes to that. The variance over all such samples has this closed form.
    squares = (members.T @ x**2 - sums**2 / sizes[:, None]).clip(0)
    weights = contrasts - sizes @ contrasts / sizes.sum()
    errors = np.sqrt((squares.T @ weights**2).round(10))
    return contrasts, singular[:count], saliences, ratio(saliences * singular[:count], errors)
