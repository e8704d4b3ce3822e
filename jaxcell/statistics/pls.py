"""Partial least squares, with the group as response and the regions as predictors."""

from dataclasses import dataclass

import numpy as np

from jaxcell._core import ratio
from jaxcell._core.findings import summarise

MIN_BOOTSTRAPPED = 3
AT_ONCE = 100


@dataclass(frozen=True, eq=False)
class Components:
    """The singular vectors of YᵀX: a column for each component, the strongest first.

    `saliences` weigh the regions, `contrasts` the groups, and `scores` place the animals. `ratios`
    are the saliences over their bootstrap standard errors.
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
    y = members - members.mean(axis=0)
    count = min(y.shape[1] - 1, x.shape[1])
    left, singular, right = np.linalg.svd(y.T @ x, full_matrices=False)
    # A component's sign is free. The last group gets the positive side.
    signs = np.where(left[-1, :count] < 0, -1, 1)
    contrasts, singular, saliences = (
        left[:, :count] * signs,
        singular[:count],
        right[:count].T * signs,
    )

    gram, reached, squares = x @ x.T, np.ones(count), np.zeros(saliences.shape)
    design = y @ contrasts
    for done in range(0, resamples, AT_ONCE):
        size = min(AT_ONCE, resamples - done)
        shuffled = y[rng.permuted(np.tile(np.arange(len(y)), (size, 1)), axis=1)]
        powers = np.linalg.eigvalsh(shuffled.mT @ gram @ shuffled)[:, ::-1][:, :count]
        reached += (powers >= singular**2 * (1 - 1e-9)).sum(axis=0)
        # Animals are drawn within their groups. Projecting on the contrasts found is what
        # Procrustes' rotation of each sample's own components comes to.
        drawn = np.empty((size, len(y)))
        for own in members.T.astype(bool):
            drawn[:, own] = rng.multinomial(own.sum(), np.full(own.sum(), 1 / own.sum()), size)
        squares += ((x.T @ ((drawn - 1)[..., None] * design)) ** 2).sum(axis=0)
    ratios = ratio(saliences * singular, np.sqrt(squares / resamples).round(9))
    return Components(
        singular, reached / (resamples + 1), saliences, ratios, contrasts, x @ saliences
    )
