"""A cohort's tables: animals in rows or in columns, or a sheet that points at counts."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from jaxcell._core import InputError, listed, log
from jaxcell.atlas.ontology import region_words
from jaxcell.io.groups import check_spellings
from jaxcell.io.sheets import IDENTIFIER, Sheet, is_counts
from jaxcell.io.tables import TableSource, find_column, is_number
from jaxcell.statistics.count_model import guessed_sizes
from jaxcell.statistics.counted import Choice, Quantity, gather
from jaxcell.statistics.table_parts import STATISTIC, animal_rows, group_names, region_columns

MAX_REGIONS = 5000
MAX_GROUPS = 30
NUMBERED = re.compile("batch|cohort|litter|cage|run|stain|session|slide|experiment|replicate", re.I)
POINTER_COLUMNS = ("counts", "count", "result", "results", "file", "path", "csv")


@dataclass(frozen=True)
class Animals:
    """`values` has a row for each animal and a column for each region, with NaN where missing.

    `values * sizes` are numbers of cells, where that is known. `factors` are the columns of text
    that were asked for, `scores` the behavioural ones, and `others` those to allow for.
    """

    names: np.ndarray
    regions: list[str]
    values: np.ndarray
    sizes: np.ndarray
    factors: list[np.ndarray]
    scores: dict[str, np.ndarray]
    others: dict[str, np.ndarray]
    quantity: Quantity
    files: list[TableSource]
    notes: list[str]

    def where(self, kept: np.ndarray) -> "Animals":
        return replace(
            self,
            names=self.names[kept],
            values=self.values[kept],
            sizes=self.sizes[kept],
            factors=[factor[kept] for factor in self.factors],
            others={name: values[kept] for name, values in self.others.items()},
            scores={name: score[kept] for name, score in self.scores.items()},
        )


def read_animals(
    path: TableSource,
    samples: TableSource | None,
    factors: Sequence[str],
    behaviour: Sequence[str],
    ignore: Sequence[str],
    others: Mapping[str, bool],
    choice: Choice,
) -> Animals:
    """The `factors`, the group first, are columns of the table or of its sheet of `samples`.

    So are the `others`, each of which may or may not be taken as a number.
    """
    cure = "" if samples else " If groups are in another file, give it with `samples`."
    sheet = Sheet.with_column(samples or path, factors[0], cure, totals=True)
    taken = [sheet.column(name) for name in factors]
    sheet = animal_rows(sheet, taken[0])
    pointers = None if samples else _pointers(sheet, ignore)
    named = sheet.animal_column([*taken, *([] if pointers is None else [pointers])])
    if pointers is not None and (named is None or not IDENTIFIER.fullmatch(sheet.header[named])):
        for name in filter(sheet.has, ("section", "slice", "slide")):
            raise InputError(
                f"{path} lists each {name}. Say whose it is, in a column named animal."
            )
    if named is None and samples:
        raise InputError(f"{samples} needs a column named animal, with the names in {path.name}.")
    names = [f"line {n}" for n in sheet.lines[:, 0]] if named is None else sheet.words(named)
    data = _joined(path, sheet, names) if samples else sheet

    def holder(name: str) -> Sheet:
        return sheet if sheet.has(name) or not data.has(name) else data

    scores = {name: holder(name).numbers([holder(name).column(name)])[:, 0] for name in behaviour}
    allowed = {name: _covariate(holder(name), name, may) for name, may in others.items()}
    files = [path, *([samples] if samples else [])]
    words = [group_names(sheet, column) for column in taken]
    if pointers is not None:
        counts, rows = _pointed_at(sheet, pointers)
        # An animal's sections share its name and its factors.
        keys = [
            (name or row, *own) for row, (name, *own) in enumerate(zip(names, *words, strict=True))
        ]
        numbers = {key: number for number, key in enumerate(dict.fromkeys(keys))}
        animals = np.array([numbers[key] for key in keys])
        firsts = np.unique(animals, return_index=True)[1]
        scores = {n: _one_each(score, animals, names, n) for n, score in scores.items()}
        names, words = [names[row] for row in firsts], [own[firsts] for own in words]
        allowed = {name: values[firsts] for name, values in allowed.items()}
        regions, values, sizes, quantity, notes = gather(counts, animals[rows], choice)
        if len(counts) > len(names):
            log.info("Pooled %d sections of %d animals", len(counts), len(names))
        files += counts
        unwanted = {find_column(regions, n, path, "region") for n in ignore if not sheet.has(n)}
        kept = [i for i in range(len(regions)) if i not in unwanted]
        regions, values, sizes = [regions[i] for i in kept], values[:, kept], sizes[:, kept]
    elif choice.value is not None or choice.depth is not None:
        raise InputError(f"`value` and `depth` choose from count results. {path} points at none.")
    else:
        asked = [
            n for n in (*factors, *behaviour, *ignore, *others) if data.has(n) or not sheet.has(n)
        ]
        unwanted = {*map(data.column, asked)}
        unwanted |= {named} if data is sheet and named is not None else set()
        if choice.only is None:
            kept = region_columns(data, unwanted)
        else:
            kept = list(dict.fromkeys(map(data.column, region_words(choice.only, data.header))))
        regions, values = [data.header[i] for i in kept], data.numbers(kept)
        sizes, quantity, notes = guessed_sizes(values), Quantity(), []
    if not 0 < len(regions) <= MAX_REGIONS:
        raise InputError(f"{path} has {len(regions)} regions of numbers, not 1 to {MAX_REGIONS}.")
    _refuse_repeats(regions, f"{path} has the region")
    measured = regions, values, sizes
    return Animals(
        np.array(names, object), *measured, words, scores, allowed, quantity, files, notes
    )


def _covariate(sheet: Sheet, name: str, may_be_number: bool) -> np.ndarray:
    """Numbers, or else words. Batches that are numbered are no scale."""
    column = sheet.column(name)
    if may_be_number and sheet.is_numeric(column) and not NUMBERED.match(name):
        values = sheet.numbers([column])[:, 0]
        gaps = np.isnan(values)
    else:
        gaps = (values := group_names(sheet, column)) == ""
    for line in sheet.lines[gaps, column][:1]:
        raise InputError(f"{sheet.path}, line {line}: {name} is missing. Fill it in.")
    return values


def _one_each(score: np.ndarray, animals: np.ndarray, names: list[str], name: str) -> np.ndarray:
    each = np.full(animals.max() + 1, np.nan)
    np.fmax.at(each, animals, score)
    for row in np.flatnonzero(score < each[animals]):
        raise InputError(f"The rows of {names[row]} differ in {name}. Give each animal one value.")
    return each


def _named_by(sheet: Sheet, cell: str) -> list[Path]:
    """A file, the tables of a folder, or those that a pattern such as counts/m1_*.csv fits."""
    path = sheet.file(cell)
    if path.is_file() or not cell:
        return [path] if cell else []
    folder, pattern = (path, "*") if path.is_dir() else (path.parent, path.name)
    return sorted(each for each in folder.glob(pattern) if each.suffix.lower() == ".csv")


def _pointed_at(sheet: Sheet, column: int) -> tuple[list[Path], np.ndarray]:
    """The results, and the row that names each."""
    each = [_named_by(sheet, cell) for cell in sheet.words(column)]
    for own, cell, line in zip(each, sheet.words(column), sheet.lines[:, 0], strict=True):
        if not own:
            raise InputError(f"{sheet.path}, line {line}: there is no file {cell}. Check the path.")
    paths = [path for own in each for path in own]
    _refuse_repeats((path.resolve() for path in paths), f"{sheet.path} names")
    return paths, np.repeat(np.arange(len(each)), list(map(len, each)))


def _refuse_repeats(names: Iterable[object], what: str) -> None:
    for name, count in Counter(names).items():
        if count > 1:
            raise InputError(f"{what} {name} {count} times. Keep one, or name them apart.")


def _pointers(sheet: Sheet, ignore: Sequence[str]) -> int | None:
    """The column that names each animal's counts: by its name, or by what its first file holds."""
    for i, name in enumerate(sheet.header):
        cells = [cell for cell in sheet.cells[:, i] if cell]
        is_named = name.lower() in POINTER_COLUMNS
        are_tables = all(cell.lower().endswith(".csv") for cell in cells)
        if cells and name not in ignore and (are_tables or (is_named and not sheet.is_numeric(i))):
            first = _named_by(sheet, cells[0])
            if Sheet.read(first[0], is_counts) if first else is_named and are_tables:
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
    animals: Animals, factors: list[str], path: TableSource, is_paired: bool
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
    if len(homes) > len(set(animals.names)) and not is_paired:
        notes.append(
            "Some names stand in several groups. Without `pair` they are different animals"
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
