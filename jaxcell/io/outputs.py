"""Outputs are checked before the work starts, and appear whole or not at all."""

import errno
import glob
import hashlib
import json
import os
import shutil
import tempfile
import uuid
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from importlib.metadata import version
from pathlib import Path

from jaxcell._core import InputError, Json

# Beside outputs that have no record of their own: the kind and the digest of each, line by line.
LEDGER = ".jaxcell-written"


@dataclass(frozen=True)
class Output:
    """A file or folder to write. It replaces only what jaxcell wrote and nobody has edited.

    `inputs` are resolved. Making one checks it and creates nothing. Where the output has a record
    of its own, `is_unedited` consults that. Any other is noted in its folder's ledger.
    """

    path: Path
    kind: str
    suffixes: Sequence[str] = ()
    inputs: Collection[Path] = ()
    is_unedited: Callable[[Path], bool] | None = None

    def __post_init__(self) -> None:
        path = self.path
        place = path.resolve()
        within = (
            (each for each in self.inputs if each.is_relative_to(place)) if place.is_dir() else ()
        )
        for source in [place] if place in self.inputs else within:
            raise InputError(
                f"Writing {path} would replace the input {source}. Choose another name."
            )
        with writing(path), tempfile.TemporaryDirectory(dir=folder_above(path)) as probe:
            (Path(probe) / path.name).touch()
        if self.suffixes and path.suffix.lower() not in self.suffixes:
            raise InputError(f"Cannot write {path}: its name ends in {' or '.join(self.suffixes)}.")
        self.check()

    def check(self) -> None:
        """Again after long work, during which the earlier one may have been corrected."""
        is_ours = self.is_unedited or self._is_in_ledger
        if self.path.exists() and not (_holds_nothing(self.path) or is_ours(self.path)):
            raise InputError(
                f"{self.path} holds something else than jaxcell's own {self.kind}, or was "
                "corrected since. This would replace it: choose another name, or move it away."
            )

    @property
    def _ledger(self) -> Path:
        return self.path.resolve().parent / LEDGER

    def _entry(self, path: Path) -> bytes:
        return f"{self.kind} {digest(path)}\n".encode()

    def _is_in_ledger(self, path: Path) -> bool:
        has_ledger = path.is_file() and self._ledger.is_file()
        return has_ledger and self._entry(path) in self._ledger.read_bytes()

    @contextmanager
    def writing(self, within: Path | None = None) -> Iterator[Path]:
        """A scratch path, as of `atomic`."""
        with atomic(self.path, within) as scratch:
            yield scratch
            self.check()
            if self.is_unedited is None and scratch.is_file():
                with self._ledger.open("ab") as ledger:
                    ledger.write(self._entry(scratch))

    def write(self, content: bytes) -> None:
        with self.writing() as scratch:
            scratch.write_bytes(content)


def _holds_nothing(path: Path) -> bool:
    """An empty points file beside its image does say something: that there are no cells."""
    if path.is_dir():
        return not any(path.iterdir())
    namesakes = set(path.parent.glob(glob.escape(path.name.partition(".")[0]) + ".*"))
    return not path.stat().st_size and namesakes <= {path}


def folder_above(path: Path) -> Path:
    """The nearest that exists."""
    return next(parent for parent in path.absolute().parents if parent.exists())


@contextmanager
def atomic(path: Path, within: Path | None = None) -> Iterator[Path]:
    """A scratch path for a file or folder, which replaces `path` if the block succeeds.

    It lies beside `path`, or `within` a folder if that is on the same disk.
    """
    with writing(path):
        path = path.resolve()
        path.parent.mkdir(parents=True, exist_ok=True)
        if within is None or within.stat().st_dev != path.parent.stat().st_dev:
            within = path.parent
        # Not by mkdtemp, whose private permissions stay with a moved file on Windows.
        (scratch := within / _scratch_name()).mkdir()
        new = scratch / f"new{path.suffix}"
        try:
            yield new
        except BaseException:
            shutil.rmtree(scratch, ignore_errors=True)
            raise
        _move_into_place(new, path)
        shutil.rmtree(scratch, ignore_errors=True)


def _move_into_place(new: Path, path: Path) -> None:
    old = new.with_name("old")
    try:
        if path.exists() and (new.is_dir() or path.is_dir()):
            os.replace(path, old)
        os.replace(new, path)
    except OSError as error:
        if old.exists():
            os.replace(old, path)
        raise InputError(
            f"Cannot write {path}: {error.strerror}. The finished result is kept as {new}."
        ) from error


@contextmanager
def writing(path: object) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        cause = error.strerror or error
        is_full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
        cure = "Free some space and run again" if is_full else "Choose another place"
        raise InputError(f"Cannot write {path}: {cause}. {cure}.") from error


def digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def write_json(path: Path, content: object) -> None:
    """Whole or not at all, and without the scratch folder of `atomic`: a run writes thousands."""
    with writing(path):
        (place := path.resolve()).parent.mkdir(parents=True, exist_ok=True)
        scratch = place.with_name(_scratch_name())
        try:
            with scratch.open("w", encoding="utf-8") as file:
                file.write(json.dumps(content, indent=2) + "\n")
                file.flush()
                os.fsync(file.fileno())
            os.replace(scratch, place)
        finally:
            scratch.unlink(missing_ok=True)


def _scratch_name() -> str:
    return f".jaxcell-{uuid.uuid4().hex[:12]}"


def read_versioned(path: Path, kind: str, newest: int) -> Json | None:
    """One of our JSON files, or None if `path` is not a file of this `kind`."""
    try:
        content = json.loads(path.read_bytes())
    except (OSError, ValueError, RecursionError):
        return None
    if not isinstance(content, dict) or content.pop("format", None) != kind:
        return None
    version = content.pop("version", None)
    if version not in range(1, newest + 1):
        raise InputError(
            f"{path} has format version {version}, and this jaxcell reads up to {newest}. "
            "Upgrade jaxcell."
        )
    return content


@cache
def jaxcell_version() -> str:
    return version("jaxcell")
