"""Messages and progress. Both go to the `jaxcell` logger, which the command sends to stderr."""

import logging
import time

log = logging.getLogger("jaxcell")

SECONDS_BETWEEN_LINES = 5.0


class Progress:
    """Logs a line every few seconds, so that it reads the same in a terminal and a log file."""

    def __init__(self, task: str) -> None:
        self.task = task
        self.start = self.last = time.monotonic()

    def update(self, done: float, detail: str = "") -> None:
        """`done` is the finished share of the task, from 0 to 1."""
        now = time.monotonic()
        if now - self.last >= SECONDS_BETWEEN_LINES and 0 < done < 1:
            self.last = now
            left = (now - self.start) * (1 - done) / done
            log.info("%s %3.0f%%  %s  %s left", self.task, 100 * done, detail, duration(left))


def duration(seconds: float) -> str:
    if seconds < 120:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:.1f} h"
