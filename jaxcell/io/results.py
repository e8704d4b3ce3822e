"""Several files that make one result, with a JSON record of what was written."""

import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from importlib.metadata import version
from pathlib import Path
from typing import Any

from jaxcell.errors import InputError
from jaxcell.io.outputs import atomic, check_writable, digest, read_versioned, write_json
from jaxcell.io.tables import as_csv
from jaxcell.results import Findings

# The newest version of each format.
VERSIONS = {"counts": 1, "registration": 1, "layers": 1, "stereology": 1, "cohort": 1}
DIGITS = 15


def read_result(record: Path, kind: str) -> dict[str, Any] | None:
    return read_versioned(record, f"jaxcell-{kind}", VERSIONS[kind])


def table_bytes(table: Findings) -> bytes:
    rows = zip(*(column.tolist() for column in table.columns.values()), strict=True)
    return as_csv(list(table.columns), rows, DIGITS)


@dataclass
class ResultFiles:
    """Replaces only what an earlier run wrote and nobody has edited. Other files stay.

    In a folder that is `its_own`, what the earlier run wrote and this one does not is removed.
    """

    record: Path
    kind: str
    inputs: list[Path] = field(default_factory=list)
    its_own: bool = False

    @classmethod
    def in_folder(cls, folder: str | Path, kind: str, inputs: list[Path]) -> "ResultFiles":
        if Path(folder).is_file():
            raise InputError(f"{folder} is a file, and the output is a folder. Choose another -o.")
        return cls(Path(folder, f"{kind}.json"), kind, inputs, its_own=True)

    def __post_init__(self) -> None:
        check_writable(self.record, self.inputs)
        earlier = read_result(self.record, self.kind)
        if earlier is None and self.record.exists():
            raise InputError(f"{self.record} holds something else. Choose another -o.")
        self.earlier: dict[str, str] = (earlier or {}).get("files", {})

    @property
    def folder(self) -> Path:
        return self.record.parent

    def _name(self, path: Path) -> str:
        return Path(os.path.relpath(path, self.folder)).as_posix()

    def _is_ours(self, path: Path) -> bool:
        name = self._name(path)
        return name in self.earlier and path.is_file() and self.earlier[name] == digest(path)

    def check(self, paths: Iterable[Path]) -> None:
        for path in paths:
            check_writable(path, self.inputs)
            if path.exists() and (path.is_dir() or path.stat().st_size) and not self._is_ours(path):
                raise InputError(
                    f"{path} was edited, or is not a result of this command. "
                    "Choose another output, or delete it."
                )

    @contextmanager
    def writing(self, paths: list[Path], facts: Mapping[str, Any]) -> Iterator[list[Path]]:
        """A scratch path for each. None takes its place before all are written."""
        self.check(paths)
        with ExitStack() as stack:
            scratch = [stack.enter_context(atomic(path)) for path in paths]
            yield scratch
            files = dict(zip(map(self._name, paths), map(digest, scratch), strict=True))
            about = {"format": f"jaxcell-{self.kind}", "version": VERSIONS[self.kind]}
            kept = {} if self.its_own else self.earlier
            content = about | {"jaxcell": version("jaxcell"), **facts, "files": kept | files}
            write_json(self.record, content)
        if self.its_own:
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
