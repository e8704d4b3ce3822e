"""`jaxcell filter`."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from jaxcell.errors import InputError
from jaxcell.geometry import positive
from jaxcell.io.cells import check_table_output, write_columns
from jaxcell.io.folders import is_folder, points_in
from jaxcell.io.outputs import digest
from jaxcell.io.places import is_path, local_paths
from jaxcell.io.tables import find_column
from jaxcell.points import MEASURES, Cells
from jaxcell.progress import log
from jaxcell.workflows.tables import context_of, marks_of, name_of, read_cells

Limits = Mapping[str, float] | Sequence[str] | str | None


class _Limit(NamedTuple):
    column: str
    side: str
    value: float


def filter(
    cells: Any,
    output: str | Path | None = None,
    *,
    threshold: float | None = None,
    min: Limits = None,
    max: Limits = None,
    voxel_size: Any = None,
) -> Cells | dict[str, Cells]:
    """Keep the cells that score above `threshold`, and whose columns lie from `min` to `max`.

    `cells` is a table, `Cells`, or a folder or dict of them. Limits are given as
    `{"contrast": 0.3}` or `"contrast=0.3"`. A threshold gives what `detect` would have given with
    it, and the record says what was dropped.
    """
    limits = [*_limits(min, "min"), *_limits(max, "max")]
    if threshold is None and not limits:
        raise InputError("Give --threshold, --min or --max, such as --min contrast=0.3.")
    threshold = None if threshold is None else positive(threshold, "--threshold")
    tables = points_in(Path(cells)) if is_folder(cells) else cells
    is_one = not isinstance(tables, Mapping)
    if is_one:
        tables = {"": cells}
    elif not tables:
        raise InputError(f"There are no tables of cells in {cells}. Check the path.")
    places = {
        name: Path(output) if is_one else Path(output, name + _suffix(table))
        for name, table in tables.items()
        if output is not None
    }
    for place in places.values():
        # Unlike a search, this cannot be meant to replace a table that jaxcell did not write.
        check_table_output(place, local_paths(*tables.values()), holds_labels=True)
    kept = {name: _kept(table, threshold, limits, voxel_size) for name, table in tables.items()}
    for name, place in places.items():
        record = {"voxel_size": kept[name].voxel_size} | kept[name].record
        write_columns(place, record, kept[name].columns)
    return kept[""] if is_one else kept


def _suffix(table: Any) -> str:
    return ".parquet" if is_path(table) and Path(table).suffix.lower() == ".parquet" else ".csv"


def _limits(given: Limits, side: str) -> list[_Limit]:
    words = [given] if isinstance(given, str) else given or []
    pairs = words.items() if isinstance(words, Mapping) else (w.rpartition("=")[::2] for w in words)
    limits = []
    for column, text in pairs:
        try:
            value = float(str(text).replace(",", "."))
        except ValueError:
            value = math.nan
        if not column.strip() or math.isnan(value):
            raise InputError(f"--{side} takes a column and a number, such as contrast=0.3.")
        limits.append(_Limit(column.strip(), side, value))
    return limits


def _kept(table: Any, threshold: float | None, limits: list[_Limit], voxel_size: Any) -> Cells:
    cells, name = _with_all_columns(table, voxel_size), name_of(table)
    record = {k: v for k, v in cells.record.items() if k not in ("table", "sha256")}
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
                f"`jaxcell detect` again with --threshold {threshold:g}."
            )
        # Points that were added by hand have no score, and stay.
        keep &= ~(column("score") <= threshold)
        if searched:
            record["detector"] = record["detector"] | {"threshold": threshold}
    for wanted, side, value in limits:
        keep &= ~(column(wanted) < value if side == "min" else column(wanted) > value)

    step = {
        "of": Path(table).name if is_path(table) else None,
        "edited": is_path(table) and cells.record.get("sha256") != digest(Path(table)),
        "threshold": threshold,
        **{s: {c: v for c, side, v in limits if side == s} for s in ("min", "max")},
        "dropped": int((~keep).sum()),
    }
    record |= {"cells": int(keep.sum()), "filters": [*record.get("filters", []), step]}
    if "outlines" in record:  # the label image still shows the dropped cells
        record["outlines"] = record["outlines"] | {"labels": None}
    log.info("%s: kept %d of %d cells", name, keep.sum(), len(cells))
    measures = {each: getattr(cells, each)[keep] for each in ("positions", *MEASURES)}
    others = {each: values[keep] for each, values in cells.descriptors.items()}
    return replace(cells, **measures, descriptors=others, record=record, labels=None)


def _with_all_columns(table: Any, voxel_size: Any) -> Cells:
    if isinstance(table, Cells):
        return table
    cells = read_cells(table, voxel_size=voxel_size)
    others = marks_of(table, context_of([table], voxel_size, None)).others
    every = others.read() if others else {}
    return replace(cells, descriptors={n: v for n, v in every.items() if n.lower() not in MEASURES})
