"""Text tables as people save them: any common separator, decimal mark, title and blank rows."""

import csv
import io
import math
import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from jaxcell.errors import InputError

SEPARATORS = ",;\t| "
# A spreadsheet's errors start with the same sign.
COMMENT = re.compile(r"#(?!N/A$|[A-Z/0]+[!?]$)")
# The first cell of a row that a spreadsheet adds under the data.
SUMMARY = re.compile(r"((grand )?totals?|sum|mean|average):?", re.IGNORECASE)
MISSING = ("", "nan", "-nan", "na", "n/a", "#n/a")
MAX_LINES_ABOVE_HEADER = 100
MAX_TABLE_BYTES = 4 << 30


@dataclass(frozen=True)
class Table:
    """The lines under a header. `first_line` is the number, from 1, of the first of them."""

    path: Path
    header: list[str]
    lines: list[str]
    first_line: int
    separator: str

    def rows(self) -> Iterator[tuple[int, list[str]]]:
        """Line number and cells of each row that is neither blank nor a comment."""
        reader = csv.reader(self.lines, delimiter=self.separator, skipinitialspace=True)
        try:
            for cells in reader:
                if "".join(cells).strip() and not COMMENT.match(cells[0]):
                    yield self.first_line + reader.line_num - 1, cells
        except csv.Error as error:
            raise InputError(f"{self.path} is not a table: {error}.") from error

    def numbers(
        self, columns: list[int], extra_cells: bool = False, gaps: bool = False
    ) -> np.ndarray:
        """These columns as a (row, column) array.

        A row longer than the header is refused unless `extra_cells`, because that is what
        decimal commas in a comma-separated file look like. With `gaps`, a missing value is NaN.
        """
        lines, texts = [], []
        for line, cells in self.rows():
            if SUMMARY.fullmatch(cells[0].strip()):
                continue
            if not extra_cells and "".join(cells[len(self.header) :]).strip():
                raise InputError(
                    f"{self.path}, line {line}: {len(cells)} values under {len(self.header)} "
                    "names. Name every column; with decimal commas, separate by semicolons."
                )
            lines.append(line)
            texts += [cells[column] if column < len(cells) else "" for column in columns]
        mark = self._decimal_mark("\n".join(texts))
        values = np.array([_number(text, mark) for text in texts]).reshape(-1, len(columns))
        for row, column in np.argwhere(~np.isfinite(values)):
            text = texts[row * len(columns) + column]
            if gaps and text.strip().lower() in MISSING:
                continue
            raise InputError(
                f"{self.path}, line {lines[row]}: {self.header[columns[column]]} is "
                f"{text[:40]!r}, which is not a plain number. Mend or delete that row."
            )
        return values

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


def read_lines(path: Path) -> list[str]:
    if not path.is_file():
        raise InputError(f"{path} does not exist. Check the path.")
    if path.stat().st_size > MAX_TABLE_BYTES:
        raise InputError(
            f"{path} is larger than {MAX_TABLE_BYTES >> 30} GB, the limit for a table."
        )
    text = path.read_text(encoding="utf-8-sig", errors="replace")
    if "\0" in text:
        raise InputError(f"{path} is not UTF-8 text. Save it as 'CSV UTF-8'.")
    return [line.strip(" ") for line in text.split("\n")]


def find_table(
    path: Path, lines: list[str], is_header: Callable[[list[str]], bool], numeric: bool = True
) -> Table | None:
    """The table under the first line that `is_header` accepts, split by any separator.

    A `numeric` one is told from a title by the numbers under it; any other by being the last.
    """
    doubtful = None
    for number, line in enumerate(lines[:MAX_LINES_ABOVE_HEADER], 1):
        line = re.sub(r"^#+ *", "", line[:100_000])
        for separator in SEPARATORS:
            cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
            header = [cell.strip() for cell in cells]
            table = Table(path, header, lines[number:], number + 1, separator)
            if is_header(header):
                if not (_is_title(table) if numeric else _is_above_header(table, is_header)):
                    return table
                doubtful = table
    return doubtful


def _is_above_header(table: Table, is_header: Callable[[list[str]], bool]) -> bool:
    return find_table(table.path, table.lines[:10], is_header, numeric=False) is not None


def _is_title(table: Table) -> bool:
    """Words such as "Cells in x, y and z" name our columns too, but have no numbers under them."""
    _, cells = next(table.rows(), (0, ["0"]))
    return all(math.isnan(_number(cell, mark)) for cell in cells for mark in ".,")


def as_csv(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> bytes:
    """None is an empty cell. Text that a spreadsheet would run as a formula gets an apostrophe."""

    def cell(value: Any) -> Any:
        if isinstance(value, str):
            return "'" * value.lstrip().startswith(tuple("=+-@")) + value
        return f"{value:.7g}" if isinstance(value, float) else value

    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(map(cell, row) for row in chain([header], rows))
    return text.getvalue().encode(errors="replace")
