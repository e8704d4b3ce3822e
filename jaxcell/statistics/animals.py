"""A cohort's tables: animals in rows or in columns, or a sheet that points at counts."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from jaxcell._core import InputError, listed, log
from jaxcell.atlas.ontology import region_words
from jaxcell.io.folders import as_on_disk
from jaxcell.io.groups import check_spellings
from jaxcell.io.sheets import Sheet, is_counts
from jaxcell.io.tables import TableSource, find_column, is_number
from jaxcell.statistics.count_model import guessed_sizes
from jaxcell.statistics.counted import Choice, gather
from jaxcell.statistics.table_parts import STATISTIC, animal_rows, group_names, region_columns

MAX_REGIONS = 5000
MAX_GROUPS = 30
POINTER_COLUMNS = ("counts", "count", "result", "results", "file", "path", "csv")


@dataclass(frozen=True)
class Animals:
    """`values` has a row for each animal and a column for each region, with NaN where missing.

    `values * sizes` are numbers of cells, where that is known. `factors` are the columns of text
    that were asked for, and `scores` the behavioural ones.
    """

    names: np.ndarray
    regions: list[str]
    values: np.ndarray
    sizes: np.ndarray
    factors: list[np.ndarray]
    scores: dict[str, np.ndarray]
    files: list[TableSource]
    notes: list[str]

    def where(self, kept: np.ndarray) -> "Animals":
        return replace(
            self,
            names=self.names[kept],
            values=self.values[kept],
            sizes=self.sizes[kept],
            factors=[factor[kept] for factor in self.factors],
            scores={name: score[kept] for name, score in self.scores.items()},
        )


def read_animals(
    path: TableSource,
    samples: TableSource | None,
    factors: Sequence[str],
    behaviour: Sequence[str],
    ignore: Sequence[str],
    choice: Choice,
) -> Animals:
    """The `factors`, the group first, are columns of the table or of its sheet of `samples`."""
    cure = "" if samples else " If groups are in another file, give it with `samples`."
    sheet = Sheet.with_column(samples or path, factors[0], cure, totals=True)
    taken = [sheet.column(name) for name in factors]
    sheet = animal_rows(sheet, taken[0])
    pointers = None if samples else _pointers(sheet, ignore)
    named = sheet.animal_column([*taken, *([] if pointers is None else [pointers])])
    if named is None and samples:
        raise InputError(f"{samples} needs a column named animal, with the names in {path.name}.")
    names = [f"line {n}" for n in sheet.lines[:, 0]] if named is None else sheet.words(named)
    data = _joined(path, sheet, names) if samples else sheet

    def holder(name: str) -> Sheet:
        return sheet if sheet.has(name) or not data.has(name) else data

    scores = {name: holder(name).numbers([holder(name).column(name)])[:, 0] for name in behaviour}
    files = [path, *([samples] if samples else [])]
    if pointers is not None:
        counts = _pointed_at(sheet, pointers)
        regions, values, sizes, notes = gather(counts, choice)
        files += counts
        unwanted = {find_column(regions, n, path, "region") for n in ignore if not sheet.has(n)}
        kept = [i for i in range(len(regions)) if i not in unwanted]
        regions, values, sizes = [regions[i] for i in kept], values[:, kept], sizes[:, kept]
    elif choice.value is not None or choice.depth is not None:
        raise InputError(f"`value` and `depth` choose from count results. {path} points at none.")
    else:
        asked = [n for n in (*factors, *behaviour, *ignore) if data.has(n) or not sheet.has(n)]
        unwanted = {*map(data.column, asked)}
        unwanted |= {named} if data is sheet and named is not None else set()
        if choice.only is None:
            kept = region_columns(data, unwanted)
        else:
            kept = list(dict.fromkeys(map(data.column, region_words(choice.only, data.header))))
        regions, values = [data.header[i] for i in kept], data.numbers(kept)
        sizes, notes = guessed_sizes(values), []
    if not 0 < len(regions) <= MAX_REGIONS:
        raise InputError(f"{path} has {len(regions)} regions of numbers, not 1 to {MAX_REGIONS}.")
    _refuse_repeats(regions, f"{path} has the region")
    words = [group_names(sheet, column) for column in taken]
    return Animals(np.array(names, object), regions, values, sizes, words, scores, files, notes)


def _pointed_at(sheet: Sheet, column: int) -> list[Path]:
    paths = [sheet.path.parent / cell.replace("\\", "/") for cell in sheet.words(column)]
    paths = list(map(as_on_disk, paths))
    _refuse_repeats((path.resolve() for path in paths), f"{sheet.path} names")
    for path, line in zip(paths, sheet.lines[:, 0], strict=True):
        if not path.is_file():
            raise InputError(f"{sheet.path}, line {line}: there is no file {path}. Check the path.")
    return paths


def _refuse_repeats(names: Iterable[object], what: str) -> None:
    for name, count in Counter(names).items():
        if count > 1:
            raise InputError(f"{what} {name} {count} times. Keep one, or name them apart.")


def _pointers(sheet: Sheet, ignore: Sequence[str]) -> int | None:
    """The column that names each animal's counts: by its name, or by what its first file holds."""
    for i, name in enumerate(sheet.header):
        cells = [cell for cell in sheet.cells[:, i] if cell]
        if cells and all(cell.lower().endswith(".csv") for cell in cells) and name not in ignore:
            first = as_on_disk(sheet.path.parent / cells[0].replace("\\", "/"))
            if Sheet.read(first, is_counts) if first.is_file() else name.lower() in POINTER_COLUMNS:
                return i
    return None


def _joined(path: TableSource, samples: Sheet, names: list[str]) -> Sheet:
    """The table, with a row for each animal of the sheet."""
    _refuse_repeats(names, f"{samples.path} has the animal")
    known = set(names)
    table = Sheet.read(
        path, lambda header: sum(cell in known for cell in header) >= min(2, len(known))
    )
    if table:
        columns = [i for i, name in enumerate(table.header) if name in known]
        others = [i for i in range(len(table.header)) if i not in columns]
        label = next((i for i in others if not table.is_numeric(i)), next(iter(others), None))
        if label is None:
            raise InputError(f"{path} needs a column with the regions' names.")
        strays = [i for i in others if i > columns[0] and table.is_numeric(i)]
        strays = [i for i in region_columns(table, set()) if i in strays]
        strays = [i for i in strays if not STATISTIC.fullmatch(table.header[i])]
        listed = [table.header[i] for i in (*columns, *strays)]
        table = table.transposed(label, columns)
    else:
        table = Sheet.read(path, lambda header: not any(map(is_number, header[1:])))
        shared = [len(known.intersection(cells)) for cells in table.cells.T] if table else [0]
        if not table or not max(shared):
            raise InputError(
                f"{path} names none of the animals in {samples.path}, such as {names[0]}."
            )
        column = shared.index(max(shared))
        table = animal_rows(table, column, known)
        listed = table.words(column)
        table.header[column] = ""
    _refuse_repeats(listed, f"{path} has the animal")
    for name in sorted(known.symmetric_difference(listed)):
        has, lacks = (samples.path, path) if name in known else (path, samples.path)
        raise InputError(
            f"{name or 'An animal without a name'} is in {has} but not in {lacks}. Spell it alike. "
            "To leave an animal out, list it with an empty group."
        )
    place = {name: row for row, name in enumerate(listed)}
    return table.rows([place[name] for name in names])


def checked_animals(
    animals: Animals, factors: list[str], path: TableSource
) -> tuple[Animals, list[str]]:
    """The animals that have a group, after saying what will be analysed."""
    notes = list(animals.notes)
    placed = np.array([all(row) for row in zip(*animals.factors, strict=True)], bool)
    if not placed.all():
        left = listed(animals.names[~placed].tolist(), 20)
        notes.append(f"Left out, for want of a {' or '.join(factors)}: {left}")
    animals = animals.where(placed)
    for name, factor in zip(factors, animals.factors, strict=True):
        check_spellings(factor, path)
        if not 0 < len(set(factor)) <= MAX_GROUPS:
            raise InputError(
                f"{path}: {name} has {len(set(factor))} values, not 1 to {MAX_GROUPS}."
            )
    for (name, *_), count in Counter(zip(animals.names, *animals.factors, strict=True)).items():
        if name and count > 1:
            raise InputError(
                f"{path} has {count} rows for {name}, and the tests take one for each animal. "
                "Average them, or tell them apart with `within`."
            )
    homes = set(zip(animals.names, animals.factors[0], strict=True))
    if len(homes) > len(set(animals.names)):
        notes.append(
            "Some names stand in several groups. The tests take them for different animals"
        )
    sizes = ", ".join(f"{name} ({n})" for name, n in Counter(animals.factors[0]).items())
    log.info("%d animals: %s", len(animals.names), sizes)
    log.info("%d regions: %s", len(animals.regions), ", ".join(animals.regions))
    if (gaps := np.isnan(animals.values)).any():
        notes.append(
            f"{gaps.sum()} of {gaps.size} values are missing, in {gaps.any(axis=0).sum()} regions. "
            "summary.csv counts them"
        )
    return animals, notes
