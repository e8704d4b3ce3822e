"""The folder in which a run keeps what it has finished, so that it can be killed and go on."""

import errno
import json
import os
import re
import shutil
import tempfile
import uuid
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from jaxcell._core import Box, InputError, Json
from jaxcell.blockwise.journal import Journal, Result, Results
from jaxcell.blockwise.shards import Shard
from jaxcell.io import Output, Volume, read_versioned, write_json
from jaxcell.io.outputs import writing

FORMAT, VERSION = "jaxcell-run", 2
IDENTITY = "run.json"
OUR_FILES = re.compile(r".+\.(journal|lock|settled|checkpoint)|run\.json|image|\..*")


def record_folder(output: Path) -> Path:
    return output.with_name(f"{output.name}.run")


class RunRecord:
    """Shared by all of a run's processes. None of them ever changes another's files."""

    def __init__(self, folder: Path, is_shared: bool = True) -> None:
        self.folder, self.is_shared = folder, is_shared
        self.journal = Journal(folder / f"{uuid.uuid4().hex}.journal")
        self.settled: Json = {}
        # Set by those who keep their work outside the journal.
        self.holds_work = False

    @classmethod
    @contextmanager
    def open(
        cls,
        output: Path | None,
        identity: Json,
        shard: Shard = Shard(),
        scratch: Path | None = None,
    ) -> Iterator["RunRecord"]:
        """Begin the run of an output, or join the one there if it has the same `identity`.

        A run without an output works in `scratch`, and cannot be continued.
        """
        if output is None:
            with tempfile.TemporaryDirectory(dir=scratch, prefix=".jaxcell-") as name:
                yield cls(Path(name), is_shared=False)
            return
        folder = record_folder(output)
        Output(folder, "record of a run", is_unedited=_holds_a_run)
        if folder.is_file():
            raise InputError(f"{folder} is in the way of the run's record. Choose another name.")
        new_parents = [parent for parent in folder.absolute().parents if not parent.exists()]
        with ExitStack() as held:
            with writing(folder):
                folder.mkdir(parents=True, exist_ok=True)
                try:
                    name = f"shard-{shard.number}-of-{shard.total}.lock"
                    held.enter_context(_lock(folder / name, timeout=0))
                except TimeoutError:
                    what = f"shard {shard} of " if shard.total > 1 else ""
                    raise InputError(
                        f"Another process is working on {what}{folder}. Wait for it, or stop it."
                    ) from None
                with _lock(folder / "run.lock"):
                    _check_identity(folder, identity)
                    record = cls(folder)
            try:
                yield record
            finally:
                record._drop_if_empty()
                held.close()
                if not (folder / IDENTITY).exists():
                    shutil.rmtree(folder, ignore_errors=True)
                    with suppress(OSError):
                        for parent in new_parents:
                            parent.rmdir()

    def _drop_if_empty(self) -> None:
        """A run that has finished nothing leaves nothing behind."""
        with suppress(OSError), _lock(self.folder / "run.lock"):
            is_alone = _journals(self.folder) == [self.journal.path]
            if is_alone and not (self.holds_work or self.journal.path.stat().st_size):
                self.end()

    def add(self, part: int, result: Result) -> None:
        self.journal.add(part, result)

    def results(self) -> Results:
        return Results(_journals(self.folder))

    def settle(self, name: str, decide: Callable[[], Any], is_noted: bool = True) -> Any:
        """A JSON value that is decided once, so that every process of the run has the same.

        One that is quickly decided again, and alike, need not be noted for the others.
        """
        if name not in self.settled:
            path = self.folder / f"{name}.settled"
            is_on_disk = self.is_shared and (is_noted or path.exists())
            self.settled[name] = _agreed(path, decide) if is_on_disk else decide()
        return self.settled[name]

    def check_input(self, part: int, volume: Volume, choose: Callable[[], Box]) -> None:
        """Know an input by the voxels of one box. It may be moved, or mended elsewhere."""
        if not self.is_shared:
            return

        @cache
        def checksum(box: Box) -> int:
            return zlib.crc32(volume.read(box).tobytes())

        def probe() -> Json:
            box = choose()
            return {"start": box.start, "stop": box.stop, "crc32": checksum(box)}

        known = self.settle(f"input-{part}", probe)
        if checksum(Box.of(known["start"], known["stop"])) != known["crc32"]:
            raise another_run(self.folder, "input: its voxels differ")

    def check_same(self, name: str, value: int) -> None:
        if self.settle(name, lambda: value) != value:
            raise another_run(self.folder, f"input: its {name} differ")

    @contextmanager
    def finishing(self) -> Iterator[bool]:
        """One process at a time. Gives false if another has ended the run meanwhile."""
        with _lock(self.folder / "run.lock") if self.is_shared else nullcontext():
            yield not self.is_shared or (self.folder / IDENTITY).exists()

    @contextmanager
    def ending(self) -> Iterator[None]:
        """For a last move of the work out of the record, which goes on if that fails."""
        identity = (self.folder / IDENTITY).read_bytes()
        self.end()  # first, or after a kill a record without its work would pass for finished
        try:
            yield
        except BaseException:
            (self.folder / IDENTITY).write_bytes(identity)
            raise

    def end(self) -> None:
        """What is left without its identity counts as rubbish, so a kill here does no harm."""
        (self.folder / IDENTITY).unlink(missing_ok=True)


def _agreed(path: Path, decide: Callable[[], Any]) -> Any:
    with _lock(path.with_suffix(".lock")):
        if not path.exists():
            write_json(path, decide())
        return json.loads(path.read_bytes())


def _holds_a_run(folder: Path) -> bool:
    return folder.is_dir() and all(OUR_FILES.fullmatch(path.name) for path in folder.iterdir())


def _lock(path: Path, timeout: float = -1) -> Any:
    """Where the file system has no `flock`, a lock is a file that names its process."""
    from filelock import FileLock, SoftFileLock

    return (FileLock if _has_flock(path.parent) else SoftFileLock)(path, timeout)


@lru_cache(maxsize=8)
def _has_flock(folder: Path) -> bool:
    from filelock import FileLock

    try:
        with FileLock(folder / "probe.lock", 0):
            return True
    except OSError as error:  # a TimeoutError too, which shows that it works
        return error.errno not in (errno.ENOLCK, errno.EOPNOTSUPP)


def _journals(folder: Path) -> list[Path]:
    return sorted(folder.glob("*.journal"))


def _check_identity(folder: Path, identity: Json) -> None:
    if not (folder / IDENTITY).exists():
        for path in folder.iterdir():
            if path.suffix != ".lock":
                (shutil.rmtree if path.is_dir() else os.unlink)(path)
        write_json(folder / IDENTITY, {"format": FORMAT, "version": VERSION, **identity})
    _compare(folder, identity)


def results_in(folder: Path, identity: Json) -> Results:
    """What a run has finished, without joining it."""
    if not (folder / IDENTITY).exists():
        return Results([])
    _compare(folder, identity)
    return Results(_journals(folder))


def _compare(folder: Path, identity: Json) -> None:
    known = read_versioned(folder / IDENTITY, FORMAT, VERSION)
    if known is None:
        raise InputError(f"{folder} is not the record of a run. Choose another `output`.")
    for name, value in json.loads(json.dumps(identity)).items():
        if known.get(name) != value:
            was, is_now = (json.dumps(v)[:80] for v in (known.get(name), value))
            raise another_run(folder, f"{name}: {was}, not {is_now}")


class AnotherRunError(InputError):
    """An output's unfinished run is of other inputs or settings."""


def another_run(folder: Path, difference: str) -> InputError:
    return AnotherRunError(
        f"{folder} holds an unfinished run with another {difference}. "
        "Repeat that run's command, move the folder away, or choose another `output`."
    )


def checksum_of(voxels: np.ndarray) -> int:
    """From sums of some hundred bytes each, which is ten times as fast as a CRC of them all."""
    raw = np.ascontiguousarray(voxels).reshape(-1).view(np.uint8)
    whole = len(raw) - len(raw) % 1024
    sums = raw[:whole].view("<u8").reshape(-1, 128).sum(axis=1)
    return zlib.crc32(raw[whole:].tobytes(), zlib.crc32(sums.tobytes()))
