"""A small table of text and numbers, whose rows and columns have names."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path

import numpy as np

from jaxcell._core import InputError
from jaxcell.io.folders import as_on_disk
from jaxcell.io.tables import (
    NAMED_SEPARATORS,
    Table,
    TableSource,
    any_column,
    composed,
    find_column,
    find_table,
    is_missing,
    is_number,
)

MAX_SIDE = 10_000
SUBJECTS = ("animal", "mouse", "rat", "fish", "subject", "sample", "brain")
IDENTIFIER = re.compile(
    rf"({'|'.join(SUBJECTS)})[\W_]*(id|no|nr|num|number|name|code)?\W*|id|name", re.I
)


@dataclass(frozen=True)
class Sheet:
    """Cells of text by animal and column. `lines` are where each cell stands in its file."""

    table: Table
    header: list[str]
    cells: np.ndarray
    lines: np.ndarray

    @classmethod
    def read(
        cls, path: TableSource, is_header: Callable[[list[str]], bool], totals: bool = False
    ) -> "Sheet | None":
        def is_wide(header: list[str]) -> bool:
            return len(header) > 1 and is_header(header)

        table = find_table(path, is_wide, numeric=False, separators=NAMED_SEPARATORS)
        if table is None:
            return None
        width, lines, rows = len(table.header), [], []
        for line, cells in table.records(totals=totals):
            lines.append(line)
            rows.append([cell.strip() for cell in cells[:width]])
            if len(rows) > MAX_SIDE or width > MAX_SIDE:
                raise InputError(f"{path} has more than {MAX_SIDE:,} rows or columns, the limit.")
        if not rows:
            raise InputError(f"{path} has no rows under its header.")
        texts = np.array(rows, object)
        numbers = np.broadcast_to(np.array(lines)[:, None], texts.shape)
        return cls(table, list(map(table.name, table.header)), texts, numbers)

    @classmethod
    def with_column(
        cls, path: TableSource, name: str, cure: str = "", totals: bool = False
    ) -> "Sheet":
        sheet = cls.read(
            path, lambda header: composed(name).lower() in map(str.lower, header), totals
        )
        if sheet is None:
            widest = cls.read(path, lambda header: not any(map(is_number, header[1:])))
            try:
                find_column(widest.header if widest else [], name, path)
            except InputError as error:
                raise InputError(f"{error}{cure}") from None
        assert sheet
        return sheet

    @property
    def path(self) -> TableSource:
        return self.table.path

    def rows(self, kept: Sequence[int] | np.ndarray) -> "Sheet":
        return replace(self, cells=self.cells[kept], lines=self.lines[kept])

    def transposed(self, names: int, columns: list[int]) -> "Sheet":
        """These `columns` become rows, under the `names` in another."""
        return Sheet(self.table, self.words(names), self.cells.T[columns], self.lines.T[columns])

    def has(self, name: str) -> bool:
        return composed(name).lower() in map(str.lower, self.header)

    def column(self, name: str) -> int:
        return find_column(self.header, name, self.path)

    def words(self, column: int) -> list[str]:
        return list(map(self.table.name, self.cells[:, column]))

    def file(self, cell: str) -> Path:
        """A path in a cell starts from the sheet's folder."""
        return as_on_disk(self.path.parent / cell.replace("\\", "/"))

    def is_numeric(self, column: int) -> bool:
        """Mostly, so that a slip of the hand is refused and does not make a region metadata."""
        given = [cell for cell in self.cells[:, column] if not is_missing(cell)]
        return 2 * sum(map(is_number, given)) >= len(given)

    def numbers(self, columns: list[int]) -> np.ndarray:
        texts = self.cells[:, columns]
        for own in texts.T:
            if all(cell.endswith("%") or is_missing(cell) for cell in own):
                own[:] = [cell.rstrip("% \N{NO-BREAK SPACE}") for cell in own]
        values = self.table.parse(texts.ravel().tolist()).reshape(texts.shape)
        for row, i in np.argwhere(~np.isfinite(values)):
            if not is_missing(texts[row, i]):
                raise InputError(
                    f"{self.path}, line {self.lines[row, columns[i]]}: {self.header[columns[i]]} "
                    f"is {texts[row, i][:40]!r}, which is not a number. Mend it, empty the cell, "
                    "or give `ignore`."
                )
        return values

    def animal_column(self, taken: Iterable[int]) -> int | None:
        """One of a usual name, or else the first of text in which no two rows are alike."""
        free = [i for i in range(len(self.header)) if i not in taken]
        whole = [i for i in free if not self.is_numeric(i) or all(map(str.isdigit, self.words(i)))]
        named = [i for i in whole if IDENTIFIER.fullmatch(self.header[i])]
        named.sort(key=lambda i: _rank(self.header[i].lower()))
        distinct = (i for i in whole if len(set(self.cells[:, i])) == len(self.cells))
        return next(chain(named, (i for i in distinct if not self.is_numeric(i))), None)


def _rank(name: str) -> int:
    """An animal may have several samples, so its own column comes first."""
    return next(
        (i for i, subject in enumerate(SUBJECTS) if name.startswith(subject)), len(SUBJECTS)
    )


def is_counts(header: list[str]) -> bool:
    return any_column(header, ["region_id"]) is not None


def read_counts(path: TableSource) -> Sheet:
    if (counts := Sheet.read(path, is_counts)) is None:
        raise InputError(f"{path} has no column region_id, so it is no result of jaxcell count.")
    return counts
