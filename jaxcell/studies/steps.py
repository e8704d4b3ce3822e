"""A call that is made only if it has not been made with the same inputs."""

import hashlib
import json
import shutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import jaxcell
from jaxcell._core import Json
from jaxcell.io import Output, read_versioned, write_json
from jaxcell.io.outputs import jaxcell_version
from jaxcell.io.places import fingerprint_of

FORMAT, VERSION = "jaxcell-step", 1


@dataclass(frozen=True)
class Step:
    """It is done if its `note` has the same settings and inputs, and its `output` exists.

    An output that was corrected by hand therefore stays, and what follows is done again.
    """

    note: Path
    work: Callable[[], object]
    settings: object
    inputs: Sequence[object]
    output: Path

    @property
    def _state(self) -> str:
        facts = self.settings, [fingerprint_of(each) or str(each) for each in self.inputs]
        return hashlib.sha256(json.dumps(facts, default=str, sort_keys=True).encode()).hexdigest()

    @property
    def _noted(self) -> Json:
        return read_versioned(self.note, FORMAT, VERSION) or {}

    @property
    def is_done(self) -> bool:
        return self.output.exists() and self._noted.get("state") == self._state

    def run(self) -> None:
        if not self.is_done:
            Output(self.note, "note of a step", is_unedited=lambda _: bool(self._noted))
            state = self._state
            self.note.unlink(missing_ok=True)
            self.work()
            write_json(self.note, {"format": FORMAT, "version": VERSION, "state": state})


def _call(command: str, source: object, output: Path, **options: object) -> None:
    """What a stopped run found with earlier inputs or settings is of no more use."""
    from jaxcell.blockwise.record import AnotherRunError, record_folder

    try:
        getattr(jaxcell, command)(source, output, **options)
    except AnotherRunError:
        shutil.rmtree(record_folder(output / "unfinished" if output.is_dir() else output))
        getattr(jaxcell, command)(source, output, **options)


@dataclass(frozen=True)
class Steps:
    """Makes the steps of the study in `folder`."""

    folder: Path

    def of(
        self,
        name: str,
        work: Callable[[], object],
        output: Path,
        settings: object = None,
        inputs: Sequence[object] = (),
    ) -> Step:
        return Step(self.folder / "steps" / f"{name}.json", work, settings, inputs, output)

    def calling(
        self,
        name: str,
        source: object,
        output: Path,
        options: Json,
        after: Sequence[Path] = (),
        **free: object,
    ) -> Step:
        """The command that ends the `name`. The `free` keywords change no result."""
        work = partial(_call, name.rpartition(".")[2], source, output, **options, **free)
        inputs = [source, *after, *(value for value in options.values() if isinstance(value, Path))]
        # Two versions may count differently, and a study is not to mix them.
        return self.of(name, work, output, [jaxcell_version(), options], inputs)
