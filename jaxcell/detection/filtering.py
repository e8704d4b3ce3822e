"""Keep the cells within some limits, with no new search."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from jaxcell._core import Cells, InputError, LengthsLike, log
from jaxcell._core.cells import MEASURES
from jaxcell.io import is_path
from jaxcell.io.located import (
    classes_of,
    marks_of,
    points_name,
    with_all_columns,
)
from jaxcell.io.points.marks import Context
from jaxcell.io.tables import find_column

Limits = Mapping[str, float] | Sequence[str] | str | None


class Limit(NamedTuple):
    column: str
    side: str
    value: float


def parse_limits(given: Limits, side: str) -> list[Limit]:
    words = [given] if isinstance(given, str) else given or []
    pairs = words.items() if isinstance(words, Mapping) else (w.rpartition("=")[::2] for w in words)
    limits = []
    for column, text in pairs:
        try:
            value = float(str(text).replace(",", "."))
        except ValueError:
            value = math.nan
        if not column.strip() or math.isnan(value):
            raise InputError(f"`{side}` takes a column and a number, such as contrast=0.3.")
        limits.append(Limit(column.strip(), side, value))
    return limits


def within_limits(
    table: Any,
    threshold: float | None,
    limits: list[Limit],
    kind: str | None,
    voxel_size: LengthsLike | None,
) -> Cells:
    cells, name = with_all_columns(table, voxel_size), points_name(table)
    record = {k: v for k, v in cells.record.items() if k not in ("table", "sha256", "edited")}
    columns, keep = cells.columns, np.ones(len(cells), bool)

    def column(wanted: str) -> np.ndarray:
        values = [*columns.values()][find_column([*columns], wanted, name)]
        if values.dtype.kind in "OU" or (len(values) and np.isnan(values).all()):
            raise InputError(f"{name} has no numbers in {wanted}. Detect again, or take another.")
        # As the table shows them, so that a cell on a limit is kept from CSV and Parquet alike.
        return values.astype(np.float32) if wanted.lower() in MEASURES else values

    if threshold is not None:
        searched = record.get("detector", {}).get("threshold", 0)
        if threshold < searched * (1 - 1e-6):
            raise InputError(
                f"{name} holds only the cells that score above {searched:.4g}. For more, run "
                f"`jaxcell detect` again with `threshold={threshold:g}`."
            )
        # Points that were added by hand have no score, and stay.
        keep &= ~(column("score") <= threshold)
        if searched:
            record["detector"] = record["detector"] | {"threshold": threshold}
    for wanted, side, value in limits:
        keep &= ~(column(wanted) < value if side == "min" else column(wanted) > value)
    if kind is not None:
        marks = marks_of(cells, Context())
        keep &= classes_of(marks, cells).of_type(str(kind), name)

    reason = {
        **({} if kind is None else {"type": str(kind)}),
        "of": Path(table).name if is_path(table) else None,
        "edited": bool(cells.record.get("edited"))
        or (is_path(table) and "sha256" not in cells.record),
        "threshold": threshold,
        **{s: {c: v for c, side, v in limits if side == s} for s in ("min", "max")},
    }
    log.info("%s: kept %d of %d cells", name, keep.sum(), len(cells))
    return replace(cells, record=record).subset(keep, reason)
