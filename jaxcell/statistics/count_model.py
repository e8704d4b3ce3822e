"""The default test. It holds its level from no cells in a region to any number.

Cube roots of overdispersed counts are close to normal, so they get a t or F test. That alone takes
0, 0, 0 against 1, 1, 1 for certainty. So p is never below what it would be if animals did not
differ at all and only the cells were a matter of chance.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import special, stats

from jaxcell._core import ratio
from jaxcell._core.findings import summarise

# Where the cells behind the values are unknown, a region whose animals agree by luck borrows
# this share of the usual region's relative variance, if there are enough regions.
LEAST_VARIANCE, MIN_REGIONS = 0.5, 10


class Group(NamedTuple):
    """Arrays of animals by regions. `values * sizes` are cells, and `sizes` NaN where unknown.

    Of a share, the `sizes` are the cells that it is a share of.
    """

    values: np.ndarray
    sizes: np.ndarray
    is_share: bool = False

    def scaled(self, is_signed: bool) -> np.ndarray:
        """So that the spread does not depend on the mean."""
        if self.is_share:
            return np.arcsin(np.sqrt(self.values.clip(0, 1)))
        return self.values if is_signed else np.cbrt(self.values)


def guessed_sizes(values: np.ndarray) -> np.ndarray:
    """For a table that does not say how many cells stand behind its values.

    Whole numbers with a 0 among them are counts. Otherwise, in a region that is empty in some
    animal, the least value is taken for one cell.
    """
    known = values[~np.isnan(values)]
    if (known < 0).any():
        return np.full(values.shape, np.nan)
    least = np.min(values, axis=0, initial=np.inf, where=values > 0)
    sizes = np.where((values == 0).any(axis=0) & np.isfinite(least), 1 / least, np.nan)
    # Rounded densities are whole too, but leave gaps between 0 and their least value.
    if (known == known.round()).all() and {0, 1, 2} <= set(known[known < 3]):
        sizes = np.where(least <= 3, 1, sizes)
    return np.broadcast_to(sizes, values.shape)


def of_two(a: Group, b: Group) -> dict[str, np.ndarray]:
    n, mean, variance, pooled = _moments([a, b])
    equal, each = pooled * ratio(1, n).sum(axis=0), ratio(variance, n)
    # Welch's error, where the smaller group is the more varied.
    is_welch = each.sum(axis=0) > equal * (1 + 1e-9)
    welch_df = ratio(each.sum(axis=0) ** 2, ratio(each**2, n - 1).sum(axis=0))
    df = np.where(is_welch, welch_df, n.sum(axis=0) - 2)
    cells, room = _totals([a, b])
    with np.errstate(divide="ignore", invalid="ignore"):
        t = (mean[1] - mean[0]) / np.sqrt(np.maximum(equal, each.sum(axis=0)))
    chance = stats.binom(cells.sum(axis=0), ratio(room[1], room.sum(axis=0)))
    if a.is_share:  # Fisher's test
        chance = stats.hypergeom(room.sum(axis=0).round(), cells.sum(axis=0), room[1].round())
    least = (2 * np.minimum(chance.cdf(cells[1]), chance.sf(cells[1] - 1))).clip(max=1)
    p = _at_least(2 * stats.t.sf(np.abs(t), df), least, np.isinf(t))
    return {"t": np.where(np.isinf(t), np.nan, t), "df": df, "p": p}


def of_all(groups: Sequence[Group]) -> dict[str, np.ndarray]:
    """Over the groups that have two values or more."""
    n, mean, variance, pooled = _moments(groups)
    used = n >= 2
    k, n, mean = used.sum(axis=0), n * used, np.where(used, mean, 0)
    shares, df = ratio(n, n.sum(axis=0)), n.sum(axis=0) - k
    between = (n * (mean - (shares * mean).sum(axis=0)) ** 2).sum(axis=0)
    # Brown and Forsythe's error, where the smaller groups are the more varied.
    unequal = np.where(used, (1 - shares) * variance, 0).sum(axis=0)
    with np.errstate(divide="ignore", invalid="ignore"):
        f = np.where(k > 1, between.round(20) / np.maximum((k - 1) * pooled, unequal), np.nan)
    cells, room = _totals(groups) * used
    expected = cells.sum(axis=0) * ratio(room, room.sum(axis=0))
    deviance = 2 * special.kl_div(cells, expected).sum(axis=0)
    if groups[0].is_share:
        deviance += 2 * special.kl_div(room - cells, room - expected).sum(axis=0)
    p = _at_least(stats.f.sf(f, k - 1, df), stats.chi2.sf(deviance, k - 1), np.isinf(f))
    return {"groups": k, "f": np.where(np.isinf(f), np.nan, f), "df": df, "p": p}


def _moments(groups: Sequence[Group]) -> tuple[np.ndarray, ...]:
    """Each group's number, mean and variance, and the pooled variance."""
    values, sizes = (np.concatenate([group[i] for group in groups]) for i in (0, 1))
    is_signed = bool((values < 0).any())
    scaled = [group.scaled(is_signed) for group in groups]
    n, mean, sd = map(np.array, zip(*map(summarise, scaled), strict=True))
    squares = np.nansum((n - 1) * sd**2, axis=0)
    pooled = ratio(squares, (n - 1).clip(0).sum(axis=0))
    level = summarise(mean)[1] ** 2
    is_uncounted = np.isnan(sizes).all(axis=0) & (pooled > 0) & (not is_signed)
    if is_uncounted.sum() >= MIN_REGIONS:
        usual = np.median(pooled[is_uncounted] / level[is_uncounted])
        pooled = np.maximum(pooled, np.isnan(sizes).all(axis=0) * LEAST_VARIANCE * usual * level)
    return n, mean, sd**2, pooled


def _totals(groups: Sequence[Group]) -> np.ndarray:
    """The cells of each group, and the room that they were counted in."""
    cells = [(group.values * group.sizes).round() for group in groups]
    room = [np.where(np.isnan(group.values), 0, group.sizes) for group in groups]
    return np.array([[np.nansum(each, axis=0) for each in kind] for kind in (cells, room)])


def _at_least(p: np.ndarray, least: np.ndarray, is_constant: np.ndarray) -> np.ndarray:
    """Groups that do not vary within themselves are tested by their cells alone, if at all."""
    return np.where(is_constant, least, np.maximum(p, np.nan_to_num(least)))
