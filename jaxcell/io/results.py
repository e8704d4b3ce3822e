"""Several files that make one result, with a JSON record of what was written."""

import io
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

from jaxcell._core import Findings, Json, PathLike
from jaxcell.io.cell_tables import arrow_table
from jaxcell.io.outputs import Output, digest, jaxcell_version, read_versioned, write_json
from jaxcell.io.places import relative_path
from jaxcell.io.provenance import made
from jaxcell.io.tables import as_csv

# The newest version of each format.
VERSIONS = {"counts": 1, "registration": 1, "layers": 1, "stereology": 1, "cohort": 1, "heatmap": 1}
DIGITS = 15
# With more values, Arrow's writer is worth its import.
LARGE = 500_000


def read_result(record: Path, kind: str) -> Json | None:
    return read_versioned(record, f"jaxcell-{kind}", VERSIONS[kind])


def table_bytes(table: Findings) -> bytes:
    if len(table) * len(table.columns) > LARGE:
        from pyarrow import csv

        content, header = io.BytesIO(), as_csv(list(table.columns), [])
        options = csv.WriteOptions(include_header=False)
        csv.write_csv(arrow_table(Path(".csv"), table.columns), content, options)
        return header + content.getvalue()
    rows = zip(*(column.tolist() for column in table.columns.values()), strict=True)
    return as_csv(list(table.columns), rows, DIGITS)


@dataclass
class ResultFiles:
    """Replaces only what an earlier run wrote and nobody has edited. Other files stay.

    In a folder that it owns, what the earlier run wrote and this one does not is removed.
    """

    record: Path
    kind: str
    inputs: Collection[Path] = ()
    owns_folder: bool = False

    @classmethod
    def in_folder(cls, folder: PathLike, kind: str, inputs: list[Path]) -> "ResultFiles":
        return cls(Path(folder, f"{kind}.json"), kind, inputs, owns_folder=True)

    def __post_init__(self) -> None:
        self.inputs = set(self.inputs)
        earlier = read_result(self.record, self.kind)
        Output(self.record, f"record of {self.kind}", (), self.inputs, lambda _: bool(earlier))
        self.earlier: dict[str, str] = (earlier or {}).get("files", {})

    @property
    def folder(self) -> Path:
        return self.record.parent

    def _name(self, path: Path) -> str:
        return (PurePosixPath(relative_path(path.parent, self.folder)) / path.name).as_posix()

    def _is_ours(self, path: Path) -> bool:
        name = self._name(path)
        return name in self.earlier and path.is_file() and self.earlier[name] == digest(path)

    def output(self, path: Path, suffixes: Sequence[str] = ()) -> Output:
        return Output(path, f"result of {self.kind}", suffixes, self.inputs, self._is_ours)

    @contextmanager
    def writing(self, paths: list[Path], facts: Mapping[str, Any]) -> Iterator[list[Path]]:
        """A scratch path for each. None takes its place before all are written."""
        outputs = list(map(self.output, paths))
        with ExitStack() as stack:
            scratch = [stack.enter_context(output.writing()) for output in outputs]
            yield scratch
            files = dict(zip(map(self._name, paths), map(digest, scratch), strict=True))
            about = {"format": f"jaxcell-{self.kind}", "version": VERSIONS[self.kind]}
            kept = {} if self.owns_folder else self.earlier
            content = about | {
                "jaxcell": jaxcell_version(),
                **facts,
                "made": made(self.inputs),
                "files": kept | files,
            }
            write_json(self.record, content)
        if self.owns_folder:
            self._remove(self.earlier.keys() - files.keys())

    def _remove(self, names: Iterable[str]) -> None:
        for path in (self.folder / name for name in names):
            is_inside = path.resolve().is_relative_to(self.folder.resolve())
            if is_inside and path.resolve() not in self.inputs and self._is_ours(path):
                path.unlink()
                with suppress(OSError):
                    path.parent.rmdir()

    def save(self, contents: Mapping[str, Findings | bytes], facts: Mapping[str, Any]) -> None:
        """By name in the folder."""
        with self.writing([self.folder / name for name in contents], facts) as scratch:
            for path, content in zip(scratch, contents.values(), strict=True):
                path.write_bytes(content if isinstance(content, bytes) else table_bytes(content))
