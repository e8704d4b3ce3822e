"""Text tables as people save them: any common separator, decimal mark, title and blank rows."""

import csv
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from jaxcell.errors import InputError

SEPARATORS = ",;\t| "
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
                if "".join(cells).strip() and not cells[0].startswith("#"):
                    yield self.first_line + reader.line_num - 1, cells
        except csv.Error as error:
            raise InputError(f"{self.path} is not a table: {error}.") from error

    def numbers(self, columns: list[int], extra_cells: bool = False) -> np.ndarray:
        """These columns as a (row, column) array.

        A row longer than the header is refused unless `extra_cells`, because that is what
        decimal commas in a comma-separated file look like.
        """
        values = []
        for line, cells in self.rows():
            if not extra_cells and "".join(cells[len(self.header) :]).strip():
                raise InputError(
                    f"{self.path}, line {line}: {len(cells)} values under {len(self.header)} "
                    "names. Name every column; with decimal commas, separate by semicolons."
                )
            for column in columns:
                text = cells[column] if column < len(cells) else ""
                value = _number(text)
                if value is None:
                    raise InputError(
                        f"{self.path}, line {line}: {self.header[column]} is {text[:40]!r}, which "
                        "is not a plain number. Mend or delete that row."
                    )
                values.append(value)
        return np.array(values, float).reshape(-1, len(columns))


def _number(text: str) -> float | None:
    try:
        value = float(text.replace(",", ".").replace("\N{MINUS SIGN}", "-"))
    except ValueError:
        return None
    return value if value - value == 0 else None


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
    path: Path, lines: list[str], is_header: Callable[[list[str]], bool]
) -> Table | None:
    """The table under the first line that `is_header` accepts, split by any separator."""
    for number, line in enumerate(lines[:MAX_LINES_ABOVE_HEADER], 1):
        line = re.sub(r"^#+ *", "", line[:100_000])
        for separator in SEPARATORS:
            cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
            header = [cell.strip() for cell in cells]
            table = Table(path, header, lines[number:], number + 1, separator)
            if is_header(header) and not _is_title(table):
                return table
    return None


def _is_title(table: Table) -> bool:
    """Words such as "Cells in x, y and z" name our columns too, but have no numbers under them."""
    _, cells = next(table.rows(), (0, ["0"]))
    return all(_number(cell) is None for cell in cells)
