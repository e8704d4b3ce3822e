"""A job array's shares of a volume. They depend on nothing that differs between machines."""

import re
from typing import Any, NamedTuple

import numpy as np

from jaxcell._core import Box, InputError, Shape

MAX_SHARDS = 10_000


class Shard(NamedTuple):
    """`number` runs from 1 to `total`."""

    number: int = 1
    total: int = 1

    @classmethod
    def parse(cls, text: Any) -> "Shard":
        """Shard 0 is the last, so that arrays may count from 0 or from 1.

        >>> Shard.parse("3/16"), Shard.parse("0/16")
        (Shard(number=3, total=16), Shard(number=16, total=16))
        """
        match = re.fullmatch(r"\s*(\d+)\s*/\s*(\d+)\s*", str(text))
        if not match or not max(1, int(match[1])) <= int(match[2]) <= MAX_SHARDS:
            raise InputError(
                f"`shard` must be i/n, such as 3/16, with i at most n and n from 1 to "
                f"{MAX_SHARDS}, not {text!r}."
            )
        return cls(int(match[1]) or int(match[2]), int(match[2]))

    def __str__(self) -> str:
        return f"{self.number}/{self.total}"

    def share(self, box: Box, margin: Shape) -> Box:
        """Halve the box again and again, across the axis where a cut's `margin` costs least."""
        index, total = self.number - 1, self.total
        while total > 1:
            first = total // 2
            halves = box.cut(int(np.argmax(np.divide(box.shape, margin))), first / total)
            if index < first:
                box, total = halves[0], first
            else:
                box, index, total = halves[1], index - first, total - first
        return box
