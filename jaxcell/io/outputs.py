"""Outputs are checked before the work starts, and appear whole or not at all."""

import errno
import hashlib
import json
import os
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from jaxcell.errors import InputError

SIGNED_BYTES = 1 << 16


def check_writable(path: Path, inputs: Iterable[Path] = ()) -> None:
    """Refuse an output that would replace an input or cannot be made. Creates nothing."""
    for source in inputs:
        if source.resolve().is_relative_to(path.resolve()):
            raise InputError(f"Writing {path} would replace the input {source}. Choose another -o.")
    with (
        writing(path),
        tempfile.TemporaryDirectory(dir=folder_above(path), prefix=".jaxcell-") as probe,
    ):
        (Path(probe) / path.name).touch()


def check_output(
    path: Path, suffixes: Sequence[str], kind: str, inputs: Iterable[Path] = ()
) -> None:
    """Refuse also to replace a file, unless the text `kind` near an end shows it to be ours."""
    check_writable(path, inputs)
    if path.suffix.lower() not in suffixes or path.is_dir():
        raise InputError(
            f"Cannot write {path}: it is a file whose name ends in {' or '.join(suffixes)}."
        )
    if path.exists():
        with path.open("rb") as file:
            start = file.read(SIGNED_BYTES)
            file.seek(max(0, path.stat().st_size - SIGNED_BYTES))
            if kind.encode() not in start + file.read():
                raise InputError(f"{path} holds something else. Choose another name, or delete it.")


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
        with tempfile.TemporaryDirectory(dir=within, prefix=".jaxcell-") as scratch:
            new, old = Path(scratch) / f"new{path.suffix}", Path(scratch) / "old"
            yield new
            if new.is_dir() and path.is_dir():
                os.replace(path, old)
            try:
                os.replace(new, path)
            finally:
                if old.exists() and not path.exists():
                    os.replace(old, path)


@contextmanager
def writing(path: object) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        cause = error.strerror or error
        is_full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
        cure = "Free some space and run again" if is_full else "Choose another place with -o"
        raise InputError(f"Cannot write {path}: {cause}. {cure}.") from error


def digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def write_json(path: Path, content: Any) -> None:
    with atomic(path) as scratch, scratch.open("w", encoding="utf-8") as file:
        file.write(json.dumps(content, indent=2) + "\n")
        file.flush()
        os.fsync(file.fileno())


def read_versioned(path: Path, kind: str, newest: int) -> dict[str, Any] | None:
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
