"""Where a run of training has got to, saved so that it can be killed and go on."""

import shutil
import time
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import jax

from jaxcell._core import InputError
from jaxcell.blockwise import RunRecord
from jaxcell.io import atomic, read_versioned, write_json
from jaxcell.models.weights import load_weights, save_weights

FORMAT, VERSION = "jaxcell-checkpoint", 1
POSITION, ARRAYS = "position.json", "arrays"
# However large the network, saving takes at most this share of the time.
MAX_SAVING_SHARE = 0.03


@dataclass
class Position:
    """With the seed, `step` is the whole random state: patches and noise follow from the two.

    A timed run has `used` of its `allowed` seconds, and settles `steps` half way. `losses` are
    those since the `curve`'s last row of step, loss, validation loss and learning rate.
    """

    step: int = 0
    steps: int | None = None
    used: float = 0.0
    allowed: float | None = None
    losses: list[float] = field(default_factory=list)
    curve: list[list[Any]] = field(default_factory=list)
    best_step: int = 0
    best_loss: float | None = None


class Checkpoints:
    """The latest of the training called `name`, in a run's folder.

    One that is followed by more long work is saved `to_the_end`.
    """

    def __init__(
        self, record: RunRecord, name: str, seconds: float, to_the_end: bool = False
    ) -> None:
        self.to_the_end = to_the_end
        self.record, self.folder, self.name, self.seconds = record, record.folder, name, seconds
        self.next = time.monotonic() + seconds

    def _saved(self) -> list[Path]:
        return sorted(self.folder.glob(f"{self.name}-*.checkpoint"))

    def restore(self, like: Any) -> tuple[Position, Any] | None:
        """The position, and a tree of arrays shaped `like` another."""
        if not self._saved():
            return None
        path, (leaves, tree) = self._saved()[-1], jax.tree.flatten(like)
        cure = f"Move {self.folder} away to start again"
        content = read_versioned(path / POSITION, FORMAT, VERSION)
        if content is None:
            raise InputError(f"{path / POSITION} is missing or damaged. {cure}.")
        return Position(**content), jax.tree.unflatten(
            tree, load_weights(path / ARRAYS, leaves, cure)
        )

    @property
    def is_due(self) -> bool:
        return time.monotonic() >= self.next

    def save(self, position: Position, arrays: Any) -> None:
        start, older = time.monotonic(), self._saved()
        with atomic(self.folder / f"{self.name}-{position.step:012}.checkpoint") as folder:
            folder.mkdir()
            save_weights(folder / ARRAYS, jax.tree.leaves(jax.device_get(arrays)))
            write_json(
                folder / POSITION, {"format": FORMAT, "version": VERSION, **asdict(position)}
            )
        self.record.holds_work = True
        for path in older:
            shutil.rmtree(path)
        now = time.monotonic()
        # The first one also imports Orbax.
        self.next = now + max(self.seconds, (now - start) / MAX_SAVING_SHARE if older else 0)
