"""Small tables of findings."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxcell._core.progress import aligned

if TYPE_CHECKING:
    import pandas


@dataclass(frozen=True, eq=False, repr=False)
class Findings:
    """Columns by name, with NaN where a number is undefined.

    >>> Findings.of([{"layer": "I", "cells": 3}, {"layer": "II", "cells": 8}])["cells"].sum().item()
    11
    """

    columns: Mapping[str, np.ndarray]

    @classmethod
    def of(cls, rows: Iterable[Mapping[str, Any]]) -> "Findings":
        rows = list(rows)
        return cls({name: np.array([row[name] for row in rows]) for name in (rows or [{}])[0]})

    @classmethod
    def stacked(cls, parts: Iterable[Mapping[str, Any]]) -> "Findings":
        """From parts with the same columns. A single value fills its column in that part."""
        parts = list(parts)
        filled = [np.broadcast_arrays(*map(np.atleast_1d, part.values())) for part in parts]
        columns = map(np.concatenate, zip(*filled, strict=True))
        return cls(dict(zip((parts or [{}])[0], columns, strict=True)))

    def __getitem__(self, name: str) -> np.ndarray:
        return self.columns[name]

    def __len__(self) -> int:
        return len(next(iter(self.columns.values()), ()))

    def where(self, kept: np.ndarray) -> "Findings":
        return Findings({name: column[kept] for name, column in self.columns.items()})

    @property
    def rows(self) -> list[dict[str, Any]]:
        """With None for NaN."""
        lines = zip(*(column.tolist() for column in self.columns.values()), strict=True)
        return [dict(zip(self.columns, map(_defined, line), strict=True)) for line in lines]

    def to_pandas(self) -> "pandas.DataFrame":
        import pandas

        return pandas.DataFrame(self.columns)

    def __str__(self) -> str:
        return aligned(list(self.columns), self.rows)

    def __repr__(self) -> str:
        return f"Findings of {len(self):,} rows\n{self.where(np.arange(min(len(self), 10)))}"


def _defined(value: Any) -> Any:
    return None if isinstance(value, float) and math.isnan(value) else value


def ratio(above: Any, below: Any) -> np.ndarray:
    """NaN where there is nothing to divide by."""
    return np.divide(above, np.where(np.equal(below, 0), np.nan, below))


def summarise(values: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The number, mean and sample deviation along the first axis, of what is not NaN."""
    known = ~np.isnan(values)
    count = known.sum(axis=0)
    # From one of the values, so that equal ones have a deviation of exactly 0.
    base = np.max(values, axis=0, initial=-np.inf, where=known)
    rest = np.where(known, values - base, 0)
    shift = ratio(rest.sum(axis=0), count)
    squares = np.where(known, (rest - shift) ** 2, 0).sum(axis=0)
    return count, base + shift, np.sqrt(ratio(squares, np.maximum(count - 1, 0)))
