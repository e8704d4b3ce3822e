"""Text tables as people save them: any common separator, decimal mark, title and blank rows."""

import csv
import io
import math
import os
import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from typing import Any, TypeGuard

import numpy as np

from jaxcell._core import InputError, listed
from jaxcell._core.errors import nearest_or
from jaxcell._core.types import DataFrame, TableLike

# Names may hold spaces, so a table of them is never split there.
NAMED_SEPARATORS = ",;\t|"
SEPARATORS = NAMED_SEPARATORS + " "
# A spreadsheet's errors start with the same sign.
COMMENT = re.compile(r"#(?!N/A$|[A-Z/0]+[!?]$)")
# The first cell of a row that a spreadsheet adds under the data. SUM is a region of the brain.
SUMMARY = re.compile(r"(?i:(grand )?totals?|mean|average):?|[Ss]um:?|SUM:")
_NOT_DATA = rf"^\s*(#|(?i:{SUMMARY.pattern})\s*$)"
MISSING = ("", "nan", "-nan", "na", "n/a", "#n/a", "null", "-")
FORMULA_SIGNS = tuple("=+-@")
MAX_LINES_ABOVE_HEADER = 100
MAX_HEADER_CHARACTERS = 1 << 20
MAX_TABLE_BYTES, MAX_WORKBOOK_BYTES = 4 << 30, 200 << 20
WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".ods")
# From this size on, Arrow's parser is worth its import.
LARGE_TABLE_BYTES = 1 << 20


@dataclass(frozen=True)
class Table:
    """The lines under a header. `first_line` is the number, from 1, of the first of them.

    In a table that is not `numeric`, a row may start with a name such as #12.
    """

    path: "TableSource"
    header: list[str]
    first_line: int
    separator: str
    numeric: bool = True

    def rows(self) -> Iterator[tuple[int, list[str]]]:
        """Line number and cells of each row that is neither blank nor a comment."""
        lines = islice(read_lines(self.path), self.first_line - 1, None)
        reader = csv.reader(lines, delimiter=self.separator, skipinitialspace=True)
        try:
            for cells in reader:
                if not "".join(cells).strip():
                    continue
                is_name = not self.numeric and cells[0][1:2].strip() and "".join(cells[1:]).strip()
                if is_name or not COMMENT.match(cells[0]):
                    yield self.first_line + reader.line_num - 1, cells
        except csv.Error as error:
            raise InputError(f"{self.path} is not a table: {error}.") from error

    def records(
        self, extra_cells: bool = False, totals: bool = False
    ) -> Iterator[tuple[int, list[str]]]:
        """The `rows`, with a cell under each name, and without the `totals` unless asked.

        A row longer than the header is refused unless `extra_cells`, because that is what
        decimal commas in a comma-separated file look like.
        """
        width = len(self.header)
        for line, cells in self.rows():
            first = cells[0].strip()
            if not totals and (SUMMARY.fullmatch(first) or (self.numeric and first == "SUM")):
                continue
            if not extra_cells and "".join(cells[width:]).strip():
                raise InputError(
                    f"{self.path}, line {line}: {len(cells)} values under {width} "
                    "names. Name every column; with decimal commas, separate by semicolons."
                )
            yield line, cells + [""] * (width - len(cells))

    def name(self, text: str) -> str:
        """A cell that holds a user's own name, as it was before `as_csv` made it safe."""
        if "\N{REPLACEMENT CHARACTER}" in text:
            raise InputError(f"{self.path}: {text!r} is not UTF-8 text. Save it as 'CSV UTF-8'.")
        text = text.strip()
        return text[1:] if text[:1] == "'" and text[1:].startswith(FORMULA_SIGNS) else text

    def numbers(
        self, columns: list[int], extra_cells: bool = False, gaps: bool = False
    ) -> np.ndarray:
        """These columns as a (row, column) array. With `gaps`, a missing value is NaN."""
        plain = self._plain(columns, "float64")
        if plain is not None and not np.isinf(plain).any():
            # A row of gaps alone may be a blank one, which does not count.
            missing = np.isnan(plain)
            if not (missing.all(axis=1) if gaps else missing).any():
                return plain
        lines, texts = [], []
        for line, cells in self.records(extra_cells):
            lines.append(line)
            texts += [cells[column] for column in columns]
        values = self.parse(texts).reshape(-1, len(columns))
        for row, column in np.argwhere(~np.isfinite(values)):
            text = texts[row * len(columns) + column]
            if gaps and is_missing(text):
                continue
            raise InputError(
                f"{self.path}, line {lines[row]}: {self.header[columns[column]]} is "
                f"{text[:40]!r}, which is not a plain number. Mend or delete that row."
            )
        return values

    def words(self, column: int) -> np.ndarray:
        """A column of names, in the rows of `numbers`."""
        plain = self._plain([column], "string")
        cells = [row[column] for _, row in self.records()] if plain is None else plain[:, 0]
        distinct: dict[str, int] = {}
        index = [distinct.setdefault(cell, len(distinct)) for cell in cells]
        return np.array(list(map(self.name, distinct)), str)[index]

    def parse(self, texts: Sequence[str]) -> np.ndarray:
        """NaN for each that is no number."""
        mark = self._decimal_mark("\n".join(texts))
        return np.array([_number(text, mark) for text in texts])

    def _plain(self, columns: list[int], kind: str) -> np.ndarray | None:
        """A large table twenty times as fast, if nothing in it needs a second look."""
        if not isinstance(self.path, Path) or self.separator in "; ":
            return None
        if self.path.stat().st_size < LARGE_TABLE_BYTES:
            return None
        import pyarrow
        from pyarrow import compute
        from pyarrow import csv as arrow

        names = [str(i) for i in range(len(self.header))]
        types = {"0": pyarrow.string()} | {names[i]: pyarrow.type_for_alias(kind) for i in columns}
        parts = []
        with self.path.open("rb") as file:
            above = file.read(LARGE_TABLE_BYTES).splitlines(keepends=True)[: self.first_line - 1]
            file.seek(sum(map(len, above)))
            try:
                for batch in arrow.open_csv(
                    file,
                    arrow.ReadOptions(column_names=names, block_size=1 << 23),
                    arrow.ParseOptions(delimiter=self.separator),
                    arrow.ConvertOptions(
                        column_types=types, include_columns=list(types), null_values=MISSING
                    ),
                ):
                    firsts = () if 0 in columns and kind != "string" else (batch["0"],)
                    doubts = (compute.match_substring_regex(f, _NOT_DATA) for f in firsts)
                    if any(compute.any(doubt).as_py() for doubt in doubts):
                        return None
                    arrays = [batch[names[i]].to_numpy(zero_copy_only=False) for i in columns]
                    parts.append(np.column_stack(arrays))
            except pyarrow.ArrowInvalid:
                return None
        return np.concatenate([np.empty((0, len(columns))), *parts])

    def _decimal_mark(self, numbers: str) -> str:
        """One for the whole table, shown by any number in which it cannot group thousands."""
        # Where semicolons separate, 1.200 beside whole numbers may well be grouped.
        whole = self.separator == ";" and re.search(r"^ *\d+ *$", numbers, re.M)
        if "," not in numbers and not (whole and "." in numbers):
            return "."
        for mark in ".,":
            if re.search(rf"\{mark}(\d\d?|\d{{4,}})\s*$|(\b0|\d{{4}})\{mark}", numbers, re.M):
                return mark
        if self.separator == ";" and "," in numbers:
            return ","
        example = re.findall(r"\d*,\d*" if "," in numbers else r"\d*\.\d*", numbers)[0]
        raise InputError(
            f"{self.path}: the sign in {example} may mark decimals or thousands. "
            "Save the numbers comma-separated, with decimal points and no grouping."
        )


def _number(text: str, mark: str = ".") -> float:
    """NaN for anything that is not a number."""
    if mark == ".":
        with suppress(ValueError):
            return float(text)
    text = unicodedata.normalize("NFKC", text).strip().replace("\N{MINUS SIGN}", "-")
    group = "[ ',]" if mark == "." else "[ '.]"
    if re.fullmatch(rf"-?\d{{1,3}}({group}\d{{3}})+(\{mark}\d*)?", text):
        text = re.sub(group, "", text)
    try:
        return float(text.replace(mark, "."))
    except ValueError:
        return math.nan


def is_number(text: str) -> bool:
    """With either decimal mark."""
    return any(math.isfinite(_number(text, mark)) for mark in ".,")


def is_missing(text: str) -> bool:
    return text.strip().lower() in MISSING


@dataclass(frozen=True, eq=False)
class Lines:
    """A data frame or a sheet of a workbook, as the lines that its CSV file would have."""

    lines: list[str]
    name: str
    parent: Path = Path()

    def __str__(self) -> str:
        return str(self.parent / self.name)


TableSource = Path | Lines


def is_data_frame(given: object) -> TypeGuard[DataFrame]:
    return hasattr(given, "to_csv")


def table_source(given: TableLike) -> TableSource:
    if isinstance(given, str | os.PathLike):
        return Path(given)
    has_names = given.index.name is not None or given.index.dtype.kind not in "iu"
    return Lines(given.to_csv(index=has_names).splitlines(), "The data frame")


def _sheets(path: Path) -> list[Lines]:
    from python_calamine import CalamineError, CalamineWorkbook

    def text(cell: object) -> object:
        is_whole = isinstance(cell, float) and cell.is_integer()
        return " ".join((f"{cell:.0f}" if is_whole else str(cell)).splitlines())

    if path.stat().st_size > MAX_WORKBOOK_BYTES:
        raise InputError(f"{path} is past {MAX_WORKBOOK_BYTES >> 20} MB. Save it as 'CSV UTF-8'.")
    sheets, merges = [], path.suffix.lower() != ".ods"
    try:
        book = CalamineWorkbook.from_path(path)
        for name in book.sheet_names:
            sheet = book.get_sheet_by_name(name, load_merged_cells=merges)
            rows = sheet.to_python(skip_empty_area=False)
            # A group's name is often merged down over its animals.
            for (top, column), (bottom, _) in sheet.merged_cell_ranges if merges else ():
                for row in rows[top + 1 : bottom + 1] if column < len(rows[0]) else ():
                    row[column] = rows[top][column]
            csv.writer(lines := io.StringIO()).writerows(map(text, row) for row in rows)
            sheets.append(
                Lines(lines.getvalue().splitlines(), f"{path.name} [{name}]", path.parent)
            )
    except CalamineError as error:
        raise InputError(f"{path} cannot be read as a workbook: {error}.") from error
    return sheets


def _is_workbook(path: TableSource) -> TypeGuard[Path]:
    return isinstance(path, Path) and path.suffix.lower() in WORKBOOK_SUFFIXES and path.is_file()


def read_lines(path: TableSource) -> Iterator[str]:
    """In Unicode's composed form, so that a name is the same from a Mac as from a PC."""
    return (line if line.isascii() else composed(line) for line in _lines(path))


def composed(text: str) -> str:
    return unicodedata.normalize("NFC", text)


def _lines(path: TableSource) -> Iterator[str]:
    if isinstance(path, Lines):
        yield from path.lines
        return
    if _is_workbook(path):
        yield from (line for sheet in _sheets(path) for line in sheet.lines)
        return
    if not path.is_file():
        raise InputError(f"{path} does not exist. Check the path.")
    if path.stat().st_size > MAX_TABLE_BYTES:
        raise InputError(
            f"{path} is larger than {MAX_TABLE_BYTES >> 30} GB, the limit for a table."
        )
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        for line in file:
            if "\0" in line:
                raise InputError(f"{path} is not UTF-8 text. Save it as 'CSV UTF-8'.")
            yield line.strip(" \n")


def find_table(
    path: TableSource,
    is_header: Callable[[list[str]], bool],
    numeric: bool = True,
    separators: str = SEPARATORS,
) -> Table | None:
    """The table under the first line that `is_header` accepts, split by any separator.

    A `numeric` one is told from a title by the numbers under it; any other by being the widest.
    """
    if _is_workbook(path):
        each = (find_table(sheet, is_header, numeric, ",") for sheet in _sheets(path))
        if len(found := list(filter(None, each))) > 1:
            raise InputError(
                f"{found[0].path} and {found[1].path} could both be meant. Save one apart."
            )
        return next(iter(found), None)
    tables: list[Table] = []
    for number, line in enumerate(islice(read_lines(path), MAX_LINES_ABOVE_HEADER), 1):
        line = re.sub(r"^#+ *", "", line[:MAX_HEADER_CHARACTERS])
        for separator in separators:
            with suppress(csv.Error):
                cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
                header = [cell.strip() for cell in cells]
                # Where files were joined, the header stands again among the rows.
                if is_header(header) and (numeric or all(header != t.header for t in tables)):
                    tables.append(table := Table(path, header, number + 1, separator, numeric))
                    if numeric and not _is_title(table):
                        return table
    return max(tables[::-1], key=_fit, default=None)


def _fit(table: Table) -> tuple[bool, int]:
    """A header splits as the row under it does, and names more than a title."""
    _, cells = next(table.rows(), (0, table.header))
    return len(cells) > 1, min(len(cells), sum(map(bool, table.header)))


def _is_title(table: Table) -> bool:
    """Words such as "Cells in x, y and z" name our columns too, but have no numbers under them."""
    return not any(map(is_number, next(table.rows(), (0, ["0"]))[1]))


def find_column(header: Sequence[str], name: str, source: object, kind: str = "column") -> int:
    """By its exact name, or else in any case."""
    for same in str, str.lower:
        wanted = same(composed(name))
        if len(found := [i for i, cell in enumerate(header) if same(cell) == wanted]) == 1:
            return found[0]
    cure = nearest_or(name, header, f"It has {listed(header, 12) or 'none'}.")
    raise InputError(f"{source} needs one {kind} named {name}. {cure}")


def any_column(header: Sequence[str], names: Iterable[str]) -> int | None:
    """The first of our own `names` that the header has, in any case and with any word gap."""
    plain = [re.sub(r"[ .-]", "_", cell.lower()) for cell in header]
    return next((plain.index(name) for name in names if name in plain), None)


def read_names(path: TableSource, columns: Sequence[str]) -> list[str]:
    """The first of these columns of a table, or else the lines of a plain list."""

    def is_header(header: list[str]) -> bool:
        return any_column(header, columns) is not None

    table = find_table(path, is_header, numeric=False, separators=NAMED_SEPARATORS)
    table = table or Table(path, [columns[0]], 1, "\t", numeric=False)
    column = any_column(table.header, columns) or 0
    return [table.name(cells[column]) for _, cells in table.records(extra_cells=True)]


def as_text(value: str) -> str:
    """What a spreadsheet would run as a formula gets an apostrophe."""
    return ("'" if value.lstrip().startswith(FORMULA_SIGNS) else "") + value


def as_csv(header: Sequence[str], rows: Iterable[Sequence[Any]], digits: int = 7) -> bytes:
    """None and NaN are empty cells."""

    def cell(value: Any) -> Any:
        if isinstance(value, str):
            return as_text(value)
        if isinstance(value, float):
            return None if math.isnan(value) else f"{value:.{digits}g}"
        return value

    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(map(cell, row) for row in chain([header], rows))
    return text.getvalue().encode(errors="replace")
