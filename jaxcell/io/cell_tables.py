"""Detected cells as CSV or Parquet, with a JSON record beside the table."""

import json
import os
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from jaxcell._core import Cells, InputError, Json
from jaxcell.io.outputs import Output, atomic, digest, read_versioned
from jaxcell.io.provenance import made
from jaxcell.io.tables import as_csv, as_text

TABLE_SUFFIXES = (".csv", ".parquet")
RECORD_FORMAT = "jaxcell-cells"
RECORD_VERSION = 2
# About so many rows are noted in a record, to tell a table that was cut from one that was edited.
LANDMARKS = 16


def record_path(table: Path) -> Path:
    return table.with_suffix(".json")


def read_record(table: Path) -> Json:
    """What `detect` recorded beside a table, or nothing if the table is another program's."""
    return read_versioned(record_path(table), RECORD_FORMAT, RECORD_VERSION) or {}


@dataclass(frozen=True)
class TableOutput:
    """A table of cells to write, with its record. Making one checks both."""

    path: Path
    inputs: Collection[Path] = ()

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
            landmarks, rows = _landmarks(first, 0), len(first)

            def append(cells: Cells) -> None:
                nonlocal rows
                writer.write_table(self._as_arrow(cells))
                landmarks.extend(_landmarks(cells, rows))
                rows += len(cells)

            with table_writer(table, self._as_arrow(first)) as writer:
                yield append
            kept = landmarks[:-1][:: len(landmarks) // LANDMARKS + 1] + landmarks[-1:]
            about = {"format": RECORD_FORMAT, "version": RECORD_VERSION}
            content = about | record | {"cells": rows, "landmarks": kept}
            content |= {"made": made(self.inputs), "table": self.path.name, "sha256": digest(table)}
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


class Words(NamedTuple):
    """A long column of a few texts."""

    distinct: Iterable[str]
    rows: np.ndarray


def arrow_table(path: Path, columns: Mapping[str, np.ndarray | Words]) -> Any:
    """NaN is a missing value. In a CSV file, text is kept from being taken for a formula."""
    import pyarrow

    safe = str if path.suffix.lower() == ".parquet" else as_text

    def as_array(column: np.ndarray | Words) -> Any:
        if isinstance(column, Words):
            return pyarrow.array(map(safe, map(str, column.distinct)), pyarrow.string()).take(
                column.rows
            )
        if column.dtype.kind in "OU":
            texts = column if column.dtype.kind == "U" else [str(text or "") for text in column]
            return as_array(Words(*np.unique(np.array(texts, str), return_inverse=True)))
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


def _landmarks(cells: Cells, first_row: int) -> list[list[float]]:
    """Some rows, and the last, each with its position."""
    rows = np.unique(np.linspace(0, len(cells) - 1, min(len(cells), LANDMARKS)).astype(int))
    return np.c_[first_row + rows, cells.positions[rows].round(3)].tolist()


def check_whole(table: Path, record: Json, positions: np.ndarray) -> None:
    """Refuse a table that ends early, as after a broken copy or a spreadsheet's limit of rows."""
    count = len(positions)
    if count >= record.get("cells", 0):
        return
    marks = np.array(record.get("landmarks", [])).reshape(-1, 1 + len(record["voxel_size"]))
    known = marks[marks[:, 0] < count]
    is_cut = table.suffix.lower() == ".csv" and _last_byte(table) not in (b"\n", b"\r")
    if len(marks) and (not count or positions.shape[1] == marks.shape[1] - 1):
        is_start = not count or np.allclose(
            positions[known[:, 0].astype(int)], known[:, 1:], atol=0.51
        )
        has_last = count and np.isclose(positions, marks[-1, 1:], atol=0.51).all(axis=1).any()
        is_cut = is_start and not has_last and (is_cut or count < record["cells"] - 1)
    if is_cut:
        raise InputError(
            f"{table} is cut short: it ends after {count:,} of its {record['cells']:,} cells. "
            "Copy it again. To leave out a part on purpose, use jaxcell filter."
        )


def _last_byte(path: Path) -> bytes:
    with path.open("rb") as file:
        file.seek(max(path.stat().st_size - 1, 0))
        return file.read()


def provenance(record: Json) -> Json:
    """What decides which cells there are, and so has to be alike in the animals of a study."""
    filters = record.get("filters", [])
    limits = {
        f"{side} {name.lower()}={value:g}"
        for step in filters
        for side in ("min", "max")
        for name, value in step.get(side, {}).items()
        if name.lower() not in ("z", "y", "x")
    } | {f"type {step['type'].lower()}" for step in filters if step.get("type")}
    afterwards = {
        "filter": ", ".join(sorted(limits)) or "none",
        "edited": any(step.get("edited") for step in [record, *filters]),
    }
    if paired := record.get("colocalised"):
        each = paired["detections"].items()
        facts = {f"{name} of {marker}": v for marker, own in each for name, v in own.items()}
        for marker, _ in each:
            afterwards["edited"] |= facts.pop(f"edited of {marker}", False)
        least = max((step.get("threshold") or 0 for step in filters), default=0)
        return (
            facts | {"distance of pairs": paired["max_distance"], "least score": least} | afterwards
        )
    if "detector" not in record:
        return {}
    model = record.get("model") or {}
    return {
        "model": "{steps} steps, seed {seed}".format(**model) if model else "none",
        "model's weights": model.get("weights"),
        "threshold": float(f"{record['detector']['threshold']:.5g}"),
        "diameter": record.get("diameter"),
        "polarity": "dark" if record.get("dark") else "bright",
        "stretch along z": record.get("stretch", 1),
        "way to find centres": record.get("centres", "dog"),
    } | afterwards
