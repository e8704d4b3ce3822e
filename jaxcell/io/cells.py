"""Detected cells as CSV or Parquet, with a JSON record beside the table."""

import json
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from jaxcell.errors import InputError
from jaxcell.io.outputs import atomic, check_writable, digest, read_versioned
from jaxcell.io.tables import as_csv, as_text
from jaxcell.points import Cells

TABLE_SUFFIXES = (".csv", ".parquet")
RECORD_FORMAT = "jaxcell-cells"
RECORD_VERSION = 2


def record_path(table: Path) -> Path:
    return table.with_suffix(".json")


def read_record(table: Path) -> dict[str, Any]:
    """What `detect` recorded beside a table, or nothing if the table is another program's."""
    return read_versioned(record_path(table), RECORD_FORMAT, RECORD_VERSION) or {}


def check_table_output(table: Path, inputs: list[Path], holds_labels: bool) -> None:
    """`holds_labels` says that the table's name is that of the image's points file."""
    check_writable(table, inputs)
    if table.suffix.lower() not in TABLE_SUFFIXES or table.is_dir():
        raise InputError(
            f"Cannot write {table}: the output is a file whose name ends in .csv or .parquet."
        )
    ours = read_record(table)
    if record_path(table).exists() and not ours:
        raise InputError(f"Writing {table} would replace {record_path(table)}. Choose another -o.")
    other = table.with_name(ours.get("table", f"{table.stem}.csv"))
    if ours and other.suffix.lower() != table.suffix.lower() and other.exists():
        raise InputError(
            f"Writing {table} would replace the record of {other.name}. Choose another stem."
        )
    if (holds_labels or ours) and table.exists() and ours.get("sha256") != digest(table):
        raise InputError(
            f"Writing {table} would replace points that were marked or corrected. "
            "Choose another -o, or delete that file."
        )


@contextmanager
def writing_cells(
    path: Path, record: dict[str, Any], within: Path, dtype: np.dtype
) -> Iterator[Callable[[np.ndarray], None]]:
    """Gives a function that appends rows of a `row_type`. `record` is saved as it is by the end."""
    import pyarrow

    def as_array(values: np.ndarray) -> Any:
        """`pyarrow.array` would import pandas, which takes longer than a small image."""
        buffers = [None, pyarrow.py_buffer(np.ascontiguousarray(values))]
        return pyarrow.Array.from_buffers(
            pyarrow.from_numpy_dtype(values.dtype), len(values), buffers
        )

    def as_table(rows: np.ndarray) -> Any:
        rows = rows.copy()
        rows["positions"] = rows["positions"].round(3)
        columns = Cells.of(rows, record["voxel_size"], record).columns
        return pyarrow.RecordBatch.from_arrays(list(map(as_array, columns.values())), [*columns])

    with _writing(path, record, within, as_table(np.empty(0, dtype)).schema) as writer:
        yield lambda rows: writer.write_batch(as_table(rows))


def write_columns(path: Path, record: dict[str, Any], columns: dict[str, np.ndarray]) -> None:
    """A whole table with its record. Some of its columns may be a user's."""
    table = arrow_table(path, columns)
    with _writing(path, record, None, table.schema) as writer:
        writer.write_table(table)


def arrow_table(path: Path, columns: dict[str, np.ndarray]) -> Any:
    """In a CSV file, text is kept from being taken for a formula."""
    import pyarrow

    safe = str if path.suffix.lower() == ".parquet" else as_text
    values = (
        [safe(str(v or "")) for v in column] if column.dtype.kind in "OU" else column
        for column in columns.values()
    )
    arrays = [pyarrow.array(each, from_pandas=True) for each in values]
    return pyarrow.table(arrays, names=list(map(safe, columns)))


@contextmanager
def _writing(path: Path, record: dict[str, Any], within: Path | None, schema: Any) -> Iterator[Any]:
    with atomic(path, within) as table, atomic(record_path(path), within) as beside:
        with table.open("wb") as file:
            with table_writer(file, path, schema) as writer:
                yield writer
            file.flush()
            os.fsync(file.fileno())
        about = {"format": RECORD_FORMAT, "version": RECORD_VERSION}
        content = about | record | {"table": path.name, "sha256": digest(table)}
        beside.write_text(json.dumps(content, indent=2) + "\n", encoding="utf-8")
        # After a kill, an old table with the new record would pass for a corrected one.
        path.resolve().unlink(missing_ok=True)


def table_writer(file: Any, path: Path, schema: Any) -> Any:
    if path.suffix.lower() == ".parquet":
        from pyarrow import parquet

        return parquet.ParquetWriter(file, schema, use_dictionary=False)
    from pyarrow import csv

    file.write(as_csv(schema.names, []))
    return csv.CSVWriter(file, schema, write_options=csv.WriteOptions(include_header=False))
