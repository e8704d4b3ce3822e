"""Messages and progress. Both go to the `jaxcell` logger, which the command sends to stderr."""

import logging
import math
import time
from collections.abc import Mapping, Sequence

log = logging.getLogger("jaxcell")

# Lines come less often as a task goes on, so that the log of a long one stays short.
SECONDS_BETWEEN_LINES = (5.0, 300.0)


class Stopwatch:
    def __init__(self) -> None:
        self.start = time.monotonic()

    @property
    def seconds(self) -> float:
        return time.monotonic() - self.start

    def __str__(self) -> str:
        return duration(self.seconds)


class Progress:
    """Logs a line every few seconds, so that it reads the same in a terminal and a log file."""

    def __init__(self, task: str) -> None:
        self.task = task
        self.start = self.last = time.monotonic()

    def update(self, done: float, detail: str = "") -> None:
        """`done` is the finished share of the task, from 0 to 1."""
        now = time.monotonic()
        least, most = SECONDS_BETWEEN_LINES
        if now - self.last >= min(max(least, (now - self.start) / 30), most) and 0 < done < 1:
            self.last = now
            left = (now - self.start) * (1 - done) / done
            log.info("%s %3.0f%%  %s  %s left", self.task, 100 * done, detail, duration(left))


class BlockProgress(Progress):
    """Counts blocks of about `voxels` each, and tells their rate."""

    def __init__(self, task: str, blocks: int, voxels: float) -> None:
        super().__init__(task)
        self.blocks, self.voxels, self.done = blocks, voxels, 0

    def advance(self) -> None:
        self.done += 1
        if self.done == 1:  # compiling is over
            self.start = self.last = time.monotonic()
            return
        rate = (self.done - 1) * self.voxels / max(time.monotonic() - self.start, 1e-9) / 1e6
        detail = f"block {self.done} of {self.blocks}  {rate:.1f} Mvoxel/s"
        self.update((self.done - 1) / (self.blocks - 1), detail)


def in_bytes(count: float) -> str:
    """Rounded up, so that the size that a message asks for is enough.

    >>> in_bytes(1_234_000_000), in_bytes(5e6)
    ('1.3GB', '5MB')
    """
    power = min(max(2, int(math.log10(max(count, 1))) // 3), 4)
    return f"{math.ceil(count / 1000**power * 10) / 10:g}{'MGT'[power - 2]}B"


def duration(seconds: float) -> str:
    if seconds < 120:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:.1f} h"


def listed(names: Sequence[object], most: int) -> str:
    """
    >>> listed("abc", 2)
    'a, b and 1 more'
    """
    more = len(names) - most
    return ", ".join(map(str, names[:most])) + (f" and {more} more" if more > 0 else "")


def aligned(columns: Sequence[str], rows: Sequence[Mapping[str, object]]) -> str:
    """A table for a terminal."""

    def text(value: object) -> str:
        return f"{value:.4f}" if isinstance(value, float) else "" if value is None else str(value)

    lines = [columns, *([text(row.get(name)) for name in columns] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}" if number == 1 else f"{number:,} {noun}s"
