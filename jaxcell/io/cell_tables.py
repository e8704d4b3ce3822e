"""Detected cells as CSV or Parquet, with a JSON record beside the table."""

import json
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from jaxcell._core import Cells, Json
from jaxcell.io.outputs import Output, atomic, digest, read_versioned
from jaxcell.io.tables import as_csv, as_text

TABLE_SUFFIXES = (".csv", ".parquet")
RECORD_FORMAT = "jaxcell-cells"
RECORD_VERSION = 2


def record_path(table: Path) -> Path:
    return table.with_suffix(".json")


def read_record(table: Path) -> Json:
    """What `detect` recorded beside a table, or nothing if the table is another program's."""
    return read_versioned(record_path(table), RECORD_FORMAT, RECORD_VERSION) or {}


@dataclass(frozen=True)
class TableOutput:
    """A table of cells to write, with its record. Making one checks both."""

    path: Path
    inputs: Sequence[Path] = ()

    def __post_init__(self) -> None:
        _ = self._outputs

    @cached_property
    def _outputs(self) -> tuple[Output, Output]:
        def is_unedited(table: Path) -> bool:
            return table.is_file() and read_record(table).get("sha256") == digest(table)

        def is_own_record(_: Path) -> bool:
            """A table of the same stem in the other format would lose it."""
            record = read_record(self.path)
            other = self.path.with_name(record.get("table", f"{self.path.stem}.csv"))
            return bool(record) and (other.suffix == self.path.suffix or not other.exists())

        return (
            Output(self.path, "table of cells", TABLE_SUFFIXES, self.inputs, is_unedited),
            Output(record_path(self.path), f"record for {self.path.name}", (), (), is_own_record),
        )

    @contextmanager
    def writing(self, record: Json, within: Path | None, first: Cells) -> Iterator[Callable]:
        """Gives a function that appends cells like the `first`. `record` is saved at the end."""
        table_output, record_output = self._outputs
        with atomic(self.path, within) as table, record_output.writing(within) as beside:
            with table_writer(table, self._as_arrow(first)) as writer:
                yield lambda cells: writer.write_table(self._as_arrow(cells))
            about = {"format": RECORD_FORMAT, "version": RECORD_VERSION}
            content = about | record | {"table": self.path.name, "sha256": digest(table)}
            beside.write_text(json.dumps(content, indent=2) + "\n", encoding="utf-8")
            table_output.check()
            # After a kill, an old table with the new record would pass for a corrected one.
            if self.path.is_file():
                self.path.resolve().unlink()

    def write(self, cells: Cells) -> None:
        with self.writing({"voxel_size": cells.voxel_size} | cells.record, None, cells):
            pass

    def _as_arrow(self, cells: Cells) -> Any:
        return arrow_table(self.path, replace(cells, positions=cells.positions.round(3)).columns)


def arrow_table(path: Path, columns: Mapping[str, np.ndarray]) -> Any:
    """NaN is a missing value. In a CSV file, text is kept from being taken for a formula."""
    import pyarrow

    safe = str if path.suffix.lower() == ".parquet" else as_text

    def as_array(column: np.ndarray) -> Any:
        if column.dtype.kind in "OU":
            return pyarrow.array([safe(str(text or "")) for text in column], pyarrow.string())
        if column.dtype.kind not in "iuf" or np.isnan(column).any():
            return pyarrow.array(column, from_pandas=True)
        # `pyarrow.array` would import pandas, which takes longer than a small image.
        buffers = [None, pyarrow.py_buffer(np.ascontiguousarray(column))]
        kind = pyarrow.from_numpy_dtype(column.dtype)
        return pyarrow.Array.from_buffers(kind, len(column), buffers)

    return pyarrow.Table.from_arrays(
        list(map(as_array, columns.values())), list(map(safe, columns))
    )


@contextmanager
def table_writer(path: Path, first: Any) -> Iterator[Any]:
    """Writes an Arrow table as CSV or Parquet, and takes more like it."""
    from pyarrow import csv, parquet

    with path.open("wb") as file:
        if path.suffix.lower() == ".parquet":
            writer = parquet.ParquetWriter(file, first.schema, use_dictionary=False)
        else:
            file.write(as_csv(first.schema.names, []))
            options = csv.WriteOptions(include_header=False)
            writer = csv.CSVWriter(file, first.schema, write_options=options)
        with writer:
            writer.write_table(first)
            yield writer
        file.flush()
        os.fsync(file.fileno())
