"""A cohort's tables: animals in rows or in columns, or a sheet that points at counts."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from jaxcell.errors import InputError
from jaxcell.io.results import read_result
from jaxcell.io.tables import (
    NAMED_SEPARATORS,
    SUMMARY,
    Table,
    any_column,
    find_column,
    find_table,
    is_missing,
    is_number,
)

MAX_REGIONS, MAX_ANIMALS = 5000, 10_000
SUBJECTS = ("animal", "mouse", "rat", "fish", "subject", "sample", "brain")
ANIMAL_COLUMNS = (*(s + end for s in SUBJECTS for end in ("_id", "id", "")), "id", "name")
DENSITIES = ("density_per_mm3", "density_per_mm2")


@dataclass(frozen=True)
class Sheet:
    """Cells of text by animal and column. `lines` are where each cell stands in its file."""

    table: Table
    header: list[str]
    cells: np.ndarray
    lines: np.ndarray

    @classmethod
    def read(cls, path: Path, is_header: Callable[[list[str]], bool]) -> "Sheet | None":
        def is_wide(header: list[str]) -> bool:
            return len(header) > 1 and is_header(header)

        table = find_table(path, is_wide, numeric=False, separators=NAMED_SEPARATORS)
        if table is None:
            return None
        width, lines, rows = len(table.header), [], []
        for line, cells in table.records():
            lines.append(line)
            rows.append([cell.strip() for cell in cells[:width]])
            if len(rows) > MAX_ANIMALS or width > MAX_ANIMALS:
                raise InputError(
                    f"{path} has more than {MAX_ANIMALS:,} rows or columns, the limit."
                )
        if not rows:
            raise InputError(f"{path} has no rows under its header.")
        texts = np.array(rows, object)
        numbers = np.broadcast_to(np.array(lines)[:, None], texts.shape)
        return cls(table, list(map(table.name, table.header)), texts, numbers)

    @classmethod
    def with_column(cls, path: Path, name: str, cure: str = "") -> "Sheet":
        sheet = cls.read(path, lambda header: name.lower() in map(str.lower, header))
        if sheet is None:
            widest = cls.read(path, lambda header: not any(map(is_number, header[1:])))
            try:
                find_column(widest.header if widest else [], name, path)
            except InputError as error:
                raise InputError(f"{error}{cure}") from None
        assert sheet
        return sheet

    @property
    def path(self) -> Path:
        return self.table.path

    def rows(self, kept: Sequence[int] | np.ndarray) -> "Sheet":
        return replace(self, cells=self.cells[kept], lines=self.lines[kept])

    def transposed(self, names: int, columns: list[int]) -> "Sheet":
        """These `columns` become rows, under the `names` in another."""
        return Sheet(self.table, self.words(names), self.cells.T[columns], self.lines.T[columns])

    def has(self, name: str) -> bool:
        return name.lower() in map(str.lower, self.header)

    def column(self, name: str) -> int:
        return find_column(self.header, name, self.path)

    def words(self, column: int) -> list[str]:
        return list(map(self.table.name, self.cells[:, column]))

    def is_numeric(self, column: int) -> bool:
        """Mostly, so that a slip of the hand is refused and does not make a region metadata."""
        given = [cell for cell in self.cells[:, column] if not is_missing(cell)]
        return 2 * sum(map(is_number, given)) >= len(given)

    def numbers(self, columns: list[int]) -> np.ndarray:
        texts = self.cells[:, columns]
        values = self.table.parse(texts.ravel().tolist()).reshape(texts.shape)
        for row, i in np.argwhere(~np.isfinite(values)):
            if not is_missing(texts[row, i]):
                raise InputError(
                    f"{self.path}, line {self.lines[row, columns[i]]}: {self.header[columns[i]]} "
                    f"is {texts[row, i][:40]!r}, which is not a number. Mend it, empty the cell, "
                    "or give --ignore."
                )
        return values

    def animal_column(self, taken: Iterable[int]) -> int | None:
        """One of a usual name, or else the first of text in which no two rows are alike."""
        free = [i for i in range(len(self.header)) if i not in taken]
        whole = [i for i in free if not self.is_numeric(i) or all(map(str.isdigit, self.words(i)))]
        named = any_column([self.header[i] for i in whole], ANIMAL_COLUMNS)
        distinct = (i for i in whole if len(set(self.cells[:, i])) == len(self.cells))
        return (
            next((i for i in distinct if not self.is_numeric(i)), None)
            if named is None
            else whole[named]
        )


@dataclass(frozen=True)
class Animals:
    """`values` has a row for each animal and a column for each region, with NaN where missing.

    `factors` are the columns of text that were asked for, and `scores` the behavioural ones.
    """

    names: np.ndarray
    regions: list[str]
    values: np.ndarray
    factors: list[np.ndarray]
    scores: dict[str, np.ndarray]
    files: list[Path]

    def where(self, kept: np.ndarray) -> "Animals":
        factors, scores = (
            [f[kept] for f in self.factors],
            {n: s[kept] for n, s in self.scores.items()},
        )
        return Animals(
            self.names[kept], self.regions, self.values[kept], factors, scores, self.files
        )


def read_animals(
    path: Path,
    samples: Path | None,
    factors: Sequence[str],
    behaviour: Sequence[str],
    ignore: Sequence[str],
    value: str | None,
) -> Animals:
    """The `factors`, the group first, are columns of the table or of its sheet of `samples`."""
    cure = "" if samples else " If groups are in another file, give it with --samples."
    sheet = Sheet.with_column(samples or path, factors[0], cure)
    taken = [sheet.column(name) for name in factors]
    sheet = sheet.rows([i for i, row in enumerate(sheet.cells) if _is_animal(row, taken)])
    pointers = None if samples else _pointers(sheet)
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
        counts = [path.parent / cell.replace("\\", "/") for cell in sheet.words(pointers)]
        regions, values = _gathered(counts, sheet, value)
        files += counts
        unwanted = {find_column(regions, n, path, "region") for n in ignore if not sheet.has(n)}
        kept = [i for i in range(len(regions)) if i not in unwanted]
        regions, values = [regions[i] for i in kept], values[:, kept]
    elif value is not None:
        raise InputError(f"--value is a column of count results, and {path} points at none.")
    else:
        asked = [n for n in (*factors, *behaviour, *ignore) if data.has(n) or not sheet.has(n)]
        unwanted = {*map(data.column, asked)}
        unwanted |= {named} if data is sheet and named is not None else set()
        kept = [i for i, name in enumerate(data.header) if _is_region(name) and i not in unwanted]
        kept = list(filter(data.is_numeric, kept))
        regions, values = [data.header[i] for i in kept], data.numbers(kept)
    if not 0 < len(regions) <= MAX_REGIONS:
        raise InputError(f"{path} has {len(regions)} regions of numbers, not 1 to {MAX_REGIONS}.")
    _refuse_repeats(regions, f"{path} has the region")
    words = [np.array([" ".join(w.split()) for w in sheet.words(i)], object) for i in taken]
    return Animals(np.array(names, object), regions, values, words, scores, files)


def _is_animal(row: np.ndarray, factors: list[int]) -> bool:
    """A footnote has no group and fills one cell."""
    return bool(row[factors[0]]) or sum(map(bool, row)) > 1


def _is_region(name: str) -> bool:
    """R and pandas save their row numbers without a name."""
    return bool(name) and not name.startswith("Unnamed: ") and not SUMMARY.fullmatch(name)


def _refuse_repeats(names: Iterable[object], what: str) -> None:
    for name, count in Counter(names).items():
        if count > 1:
            raise InputError(f"{what} {name} {count} times. Keep one, or name them apart.")


def _pointers(sheet: Sheet) -> int | None:
    """The column that names each animal's counts. Beside regions, such a one is only metadata."""
    for i in range(len(sheet.header)):
        cells = [cell for cell in sheet.cells[:, i] if cell]
        if cells and all(cell.lower().endswith(".csv") for cell in cells):
            first = sheet.path.parent / cells[0].replace("\\", "/")
            numeric = sum(map(sheet.is_numeric, range(len(sheet.header))))
            if numeric < 5 or (first.is_file() and Sheet.read(first, _is_counts)):
                return i
    return None


def _is_counts(header: list[str]) -> bool:
    return any_column(header, ["region_id"]) is not None


def read_counts(path: Path) -> Sheet:
    if (counts := Sheet.read(path, _is_counts)) is None:
        raise InputError(f"{path} has no column region_id, so it is no result of jaxcell count.")
    return counts


def _gathered(paths: list[Path], sheet: Sheet, value: str | None) -> tuple[list[str], np.ndarray]:
    """A region that an animal's result lacks is missing there."""
    _refuse_repeats((path.resolve() for path in paths), f"{sheet.path} names")
    names: dict[str, str] = {}
    each, first = [], None
    for path, line in zip(paths, sheet.lines[:, 0], strict=True):
        if not path.is_file():
            raise InputError(f"{sheet.path}, line {line}: there is no file {path}. Check the path.")
        counts = read_counts(path)
        value = value or next(filter(counts.has, DENSITIES), DENSITIES[0])
        ids = counts.words(any_column(counts.header, ["region_id"]) or 0)
        words = counts.words(any_column(counts.header, ["acronym", "name", "region_id"]) or 0)
        numbers = counts.numbers([counts.column(value)])[:, 0]
        own = {n: x for n, x in zip(ids, numbers, strict=True) if n.isdigit() and int(n)}
        size = any_column(counts.header, ["volume_mm3", "area_mm2"])
        if size is not None and not value.lower().endswith("descendants"):
            # A count of 0 in a region that was not imaged is no measurement.
            imaged = dict(zip(ids, counts.numbers([size])[:, 0] > 0, strict=True))
            own = {n: x for n, x in own.items() if imaged[n]}
        names |= {n: word for n, word in zip(ids, words, strict=True) if n in own}
        each.append(own)
        record = read_result(path.with_suffix(".json"), "counts")
        first = first or (record and (path, set(record["only"])))
        if record and first and set(record["only"]) != first[1]:
            raise InputError(f"{path} and {first[0]} were counted with different --only lists.")
    repeated = Counter(names.values())
    regions = [word + f" ({n})" * (repeated[word] > 1) for n, word in names.items()]
    return regions, np.array([[own.get(n, np.nan) for n in names] for own in each], float)


def _joined(path: Path, samples: Sheet, names: list[str]) -> Sheet:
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
        listed = [table.header[i] for i in (*columns, *strays) if _is_region(table.header[i])]
        table = table.transposed(label, columns)
    else:
        table = Sheet.read(path, lambda header: not any(map(is_number, header[1:])))
        shared = [len(known.intersection(cells)) for cells in table.cells.T] if table else [0]
        if not table or not max(shared):
            raise InputError(
                f"{path} names none of the animals in {samples.path}, such as {names[0]}."
            )
        column = shared.index(max(shared))
        table = table.rows([i for i, row in enumerate(table.cells) if _is_animal(row, [column])])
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
