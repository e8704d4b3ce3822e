"""Counts of right and wrong points, at one threshold or at all."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from jaxcell._core import Json


@dataclass(frozen=True)
class Scores:
    """Counts of matched, spurious and missed points. Scores add up, which pools them.

    `details` holds what `evaluate` adds: the scores of outlines, and those by region.

    >>> Scores(tp=3, fp=1, fn=1).f1
    0.75
    """

    tp: int = 0
    fp: int = 0
    fn: int = 0
    details: Json = field(default_factory=dict, compare=False)

    @property
    def precision(self) -> float:
        return self._share(self.tp, self.fp)

    @property
    def recall(self) -> float:
        return self._share(self.tp, self.fn)

    @property
    def f1(self) -> float:
        return self._share(2 * self.tp, self.fp + self.fn)

    @property
    def count_error(self) -> float | None:
        """|found - true| / true, or None where nothing is true."""
        return abs(self.fp - self.fn) / (self.tp + self.fn) if self.tp + self.fn else None

    def _share(self, right: int, wrong: int) -> float:
        """Finding nothing scores 1 where there was nothing to find, and 0 otherwise."""
        return right / (right + wrong) if right else float(self.fp + self.fn == 0)

    def __repr__(self) -> str:
        shares = f"precision={self.precision:.3f}, recall={self.recall:.3f}, f1={self.f1:.3f}"
        return f"Scores({shares}, tp={self.tp}, fp={self.fp}, fn={self.fn})"

    def __add__(self, other: "Scores") -> "Scores":
        return Scores(self.tp + other.tp, self.fp + other.fp, self.fn + other.fn)

    def as_dict(self) -> Json:
        names = ("precision", "recall", "f1", "tp", "fp", "fn", "count_error")
        return {name: getattr(self, name) for name in names} | self.details


@dataclass(frozen=True, eq=False)
class Curve:
    """The scores of the points at or above each `threshold`, from the highest down."""

    threshold: np.ndarray
    tp: np.ndarray
    fp: np.ndarray
    fn: np.ndarray

    @classmethod
    def of(cls, score: np.ndarray, gains: np.ndarray, wanted: int) -> "Curve":
        order = np.argsort(-score, kind="stable")
        order = order[gains[order].any(axis=1)]
        last = np.flatnonzero(np.diff(score[order], append=-np.inf))
        tp, fp = gains[order].cumsum(axis=0)[last].T
        return cls(score[order][last], tp, fp, wanted - tp)

    @property
    def precision(self) -> np.ndarray:
        return self.tp / (self.tp + self.fp)

    @property
    def recall(self) -> np.ndarray:
        return self.tp / np.maximum(self.tp + self.fn, 1)

    @property
    def f1(self) -> np.ndarray:
        return 2 * self.tp / (2 * self.tp + self.fp + self.fn)

    @property
    def average_precision(self) -> float:
        return float(np.diff(self.recall, prepend=0) @ self.precision)


def mean_and_sd(rows: Sequence[Mapping[str, Any]]) -> tuple[dict[str, float], dict[str, float]]:
    """Of each share that two rows or more have. The deviation is the sample's."""
    names = dict.fromkeys(name for row in rows for name in row)
    columns = {n: [row[n] for row in rows if isinstance(row.get(n), float)] for n in names}
    columns = {name: values for name, values in columns.items() if len(values) > 1}
    return (
        {name: float(np.mean(values)) for name, values in columns.items()},
        {name: float(np.std(values, ddof=1)) for name, values in columns.items()},
    )
