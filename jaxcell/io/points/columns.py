"""Where a table of points has its axes, and its other columns."""

import re
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np

from jaxcell._core import InputError
from jaxcell._core.classes import CLASS
from jaxcell.io.points.marks import Columns, Others
from jaxcell.io.tables import (
    SEPARATORS,
    Table,
    find_column,
    find_table,
    is_missing,
    is_number,
    read_lines,
)

# An axis, as x, X (px), Position X or Centroid X µm. A µ that is not UTF-8 reads as odd characters.
AXIS = re.compile(
    r"(?P<program>position|centroid)?[ _]?(?P<axis>[xyz])"
    r"(?:[ _]*[(\[]?(?:(?P<pixels>px|pixels?|voxels?)|(?P<microns>(u|[^ -~]+)m|microns?))[)\]]?)?"
)


def is_blank(path: Path) -> bool:
    return all(line.startswith("#") or not line.strip(SEPARATORS) for line in read_lines(path))


def axis_columns(header: Sequence[str]) -> list[int] | None:
    """Where z (if any), y and x stand. Columns in voxels go before those in µm."""
    names = [name.lower() for name in header]
    napari = [f"axis-{i}" for i in range(sum(name.startswith("axis-") for name in names))]
    if len(napari) in (2, 3) and set(napari) <= set(names):
        return list(map(names.index, napari))
    matches = {i: m for i, name in enumerate(names) if (m := AXIS.fullmatch(name))}
    for program in None, "position", "centroid":
        for in_microns in False, True:
            own = {
                i: m["axis"]
                for i, m in matches.items()
                if m["program"] == program and bool(m["microns"]) == in_microns
            }
            if {"x", "y"} <= set(own.values()):
                ordered = sorted(own, key=own.__getitem__, reverse=True)
                return ordered if len(set(own.values())) == len(own) else None
    return None


def find_points(path: Path) -> Table | None:
    return find_table(path, lambda header: axis_columns(header) is not None)


def others_of(table: Table, axes: list[int]) -> Others:
    return Others(table.header, partial(_other_columns, table, axes))


def _other_columns(table: Table, axes: list[int], *names: str) -> Columns:
    """Numbers with NaN where they are missing. Without `names`, text too."""
    if names:
        wanted = [find_column(table.header, name, table.path) for name in names]
        # The positions come along, because they may show the decimal mark.
        return dict(zip(names, table.numbers([*wanted, *axes], gaps=True).T, strict=False))
    others = [i for i, name in enumerate(table.header) if name and i not in axes]
    first = next(table.records(), (0, table.header))[1]
    numeric = [
        i
        for i in others
        if (is_number(first[i]) or is_missing(first[i])) and table.header[i].lower() != CLASS
    ]
    columns = {}
    with suppress(InputError):  # text further down
        columns = dict(zip(numeric, table.numbers([*numeric, *axes], gaps=True).T, strict=False))
    for i in set(others) - columns.keys():
        columns[i] = words = table.words(i)
        distinct, index = np.unique(words, return_inverse=True)
        is_numeric = all(is_missing(text) or is_number(text) for text in distinct.tolist())
        if is_numeric and table.header[i].lower() != CLASS:
            columns[i] = table.parse(distinct.tolist())[index]
    return {table.header[i]: columns[i] for i in others}
