"""The folds of a cross-validation, and the table of their scores."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from jaxcell._core import InputError, Json
from jaxcell._core.progress import aligned
from jaxcell.metrics import Scores
from jaxcell.metrics.scores import mean_and_sd

FOLD_COLUMNS = (
    "arch",
    "fold",
    "precision",
    "recall",
    "f1",
    "tp",
    "fp",
    "fn",
    "count_error",
    "held_out",
)


def make_folds(
    groups: Mapping[str, str], points: Mapping[str, int], count: int | None, seed: int
) -> dict[str, list[str]]:
    """The images of each fold, from each image's group and number of points.

    No group is split. Without a `count`, each group is a fold. Otherwise groups are shuffled and
    dealt to the fold with the fewest points, those with more than a fold's share first.
    """
    sizes: Counter[str] = Counter()
    for name, group in groups.items():
        sizes[group] += points[name]
    if not 2 <= (len(sizes) if count is None else count) <= len(sizes):
        raise InputError(
            f"Cannot make {count or len(sizes)} folds of {len(sizes)} images or groups. "
            "There have to be two folds or more, and an image or group for each."
        )
    fold_of = {group: group for group in sorted(sizes)}
    if count:
        shuffled = [str(group) for group in np.random.default_rng(seed).permutation(sorted(sizes))]
        totals = np.zeros(count)
        for group in sorted(shuffled, key=lambda g: sizes[g] <= sizes.total() / count):
            emptiest = int(totals.argmin())
            totals[emptiest] += sizes[group] + 0.5
            fold_of[group] = str(emptiest + 1)
    order = sorted(set(fold_of.values()), key=lambda fold: (len(fold), fold))
    return {fold: [name for name in groups if fold_of[groups[name]] == fold] for fold in order}


@dataclass(frozen=True, repr=False)
class CrossValidation:
    """The images in each of the `folds`, and the `scores` by architecture and fold."""

    folds: dict[str, list[str]]
    scores: dict[str, dict[str, Scores]]

    @property
    def rows(self) -> list[Json]:
        """For each architecture its folds, their mean and their sample standard deviation."""
        rows: list[Json] = []
        for arch, folds in self.scores.items():
            for fold, scores in folds.items():
                held_out = "; ".join(self.folds[fold])
                rows.append({"arch": arch, "fold": fold, **scores.as_dict(), "held_out": held_out})
            summaries = mean_and_sd([scores.as_dict() for scores in folds.values()])
            for name, summary in zip(("mean", "sd"), summaries, strict=True):
                rows.append({"arch": arch, "fold": name, **summary})
        return rows

    def __repr__(self) -> str:
        return aligned(FOLD_COLUMNS[:-1], self.rows)
