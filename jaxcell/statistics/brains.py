"""The registered brains that a sheet lists."""

from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from jaxcell._core import InputError, LengthsLike
from jaxcell._core.geometry import differ
from jaxcell.atlas.counting import Placed
from jaxcell.atlas.placing import Placing
from jaxcell.atlas.sections import are_sections
from jaxcell.io.groups import check_spellings
from jaxcell.io.results import read_result
from jaxcell.io.sheets import Sheet
from jaxcell.io.tables import TableSource
from jaxcell.statistics.table_parts import animal_rows, group_names


class Brain(NamedTuple):
    name: str
    group: str
    cells: Path
    registration: Path
    exclude: Path | None = None


def read_brains(source: TableSource, group: str) -> list[Brain]:
    """From the columns cells and registration, or else from the records of the column counts."""
    sheet = Sheet.with_column(source, group, totals=True)
    sheet = animal_rows(sheet, column := sheet.column(group))
    sheet = sheet.rows(np.flatnonzero(group_names(sheet, column) != ""))
    check_spellings(groups := group_names(sheet, column), source)

    def paths(name: str) -> list[Path]:
        return [sheet.file(cell) for cell in sheet.words(sheet.column(name))]

    if sheet.has("cells") and sheet.has("registration"):
        files: list[tuple] = list(zip(paths("cells"), paths("registration"), strict=True))
    elif sheet.has("counts"):
        files = list(map(_behind, paths("counts")))
    else:
        raise InputError(
            f"{source} needs the column counts, or the columns cells and registration."
        )
    named = sheet.animal_column(
        [column, *(sheet.column(n) for n in ("cells", "registration", "counts") if sheet.has(n))]
    )
    names = [own[0].stem for own in files] if named is None else sheet.words(named)
    if len(set(names)) < len(names) or len({own[0].resolve() for own in files}) < len(files):
        raise InputError(
            f"{source} needs one row, one name and one table of cells for each animal."
        )
    return [Brain(name, own, *paths) for name, own, paths in zip(names, groups, files, strict=True)]


def _behind(counts: Path) -> tuple[Path, Path, Path | None]:
    record = read_result(counts.with_suffix(".json"), "counts") or {}
    if not (isinstance(record.get("cells"), str) and record.get("registration")):
        raise InputError(
            f"{counts} has no record of a registered brain. Count it with `registration`, or give "
            "the sheet the columns cells and registration."
        )
    return (
        Path(record["cells"]),
        Path(record["registration"]),
        record.get("exclude") and Path(record["exclude"]),
    )


def placed_brain(
    brain: Brain, atlas: Any, voxel_size: LengthsLike | None, kind: str | None
) -> Placed:
    if are_sections(brain.registration):
        raise InputError(
            f"{brain.registration} places sections, and a heat map needs whole volumes."
        )
    placing = Placing(brain.cells, voxel_size, None, brain.exclude, None)
    (placed,) = placing.in_brain(
        brain.registration, atlas, {"voxel_size": None}, None, is_one_of_many=True
    )
    if not placed.facts["atlas"]:
        raise InputError(f"Give the `atlas` that {brain.registration} is to.")
    return placed if kind is None else replace(placed, slab=placed.slab.of_type(kind))


def check_same_atlas(placed: dict[Brain, Placed]) -> None:
    (first, extent), *others = ((b.name, own.facts["atlas"]["extent"]) for b, own in placed.items())
    for name, own in others:
        if differ(own, extent, 0):
            raise InputError(f"{name} and {first} are registered to different atlases.")
