"""BrainGlobe's codes: for each axis, the side of the brain at which it starts."""

from collections.abc import Iterator
from itertools import permutations, product
from typing import Any

import numpy as np

from jaxcell._core import InputError

# Atlases are held with axes from anterior, from superior and from right.
STANDARD = "asr"
AXES = ("ap", "si", "rl")


def _axis(letter: str) -> int:
    return next((i for i, ends in enumerate(AXES) if letter in ends), -1)


def parse_orientation(code: Any, option: str = "`orientation`") -> str:
    letters = str(code).strip().lower()
    if sorted(map(_axis, letters)) != [0, 1, 2]:
        raise InputError(
            f"{option} names the side of the brain at which z, y and x start: one each of a or p, "
            f"s or i, and l or r, such as psl. It is {code!r}."
        )
    return letters


def axis_order(source: str, target: str) -> list[int]:
    """For each axis of the target, the source's."""
    return [[*map(_axis, source)].index(_axis(letter)) for letter in target]


def reoriented(array: np.ndarray, source: str, target: str) -> np.ndarray:
    """A view with its last three axes turned.

    >>> reoriented(np.arange(3).reshape(3, 1, 1), "lsa", "asr").tolist()
    [[[2, 1, 0]]]
    """
    order, lead = axis_order(source, target), array.ndim - 3
    flips = tuple(lead + i for i, letter in enumerate(target) if letter not in source)
    return np.flip(array.transpose(*range(lead), *np.add(order, lead)), flips)


def reoriented_points(points: np.ndarray, extent: Any, source: str, target: str) -> np.ndarray:
    """Positions from the corner of a volume of this `extent`, along their last axis."""
    order = axis_order(source, target)
    flipped = [letter not in source for letter in target]
    return np.where(flipped, np.take(extent, order) - points[..., order], points[..., order])


def rotations(code: str) -> Iterator[str]:
    """The 24 codes that a brain can be turned to without a mirror."""

    def hand(letters: Any) -> float:
        signs = [1 if letter in STANDARD else -1 for letter in letters]
        return np.linalg.det(np.eye(3)[list(map(_axis, letters))]) * np.prod(signs)

    every = (letters for axes in permutations(AXES) for letters in product(*axes))
    return ("".join(letters) for letters in every if hand(letters) * hand(code) > 0)
