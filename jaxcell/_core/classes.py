"""Which markers each cell has. Its class names them: cfos, pv, or cfos+pv for both."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from jaxcell._core.errors import InputError
from jaxcell._core.progress import listed

CLASS, MAX_MARKERS = "class", 16
# QuPath joins with a colon. In PV+ and in cFos+/PV-, the sign joins nothing.
JOINT = re.compile(r"\s*\+\s*(?=[^\s/+])|:\s")
ALONE = " only"


def markers_in(label: str) -> list[str]:
    """
    >>> markers_in("cFos + PV+"), markers_in("cFos: PV"), markers_in("")
    (['cFos', 'PV'], ['cFos', 'PV'], [])
    """
    return [part.strip().removesuffix("+") or "+" for part in JOINT.split(label) if part.strip()]


def markers_of(each: Iterable[Sequence[str] | np.ndarray | None]) -> tuple[str, ...]:
    """In some lists of classes, whatever their case. One numbered type alone is no marker."""
    labels = (label for own in each if own is not None for label in np.unique(own).tolist())
    spellings: dict[str, str] = {}
    for marker in (marker for label in labels for marker in markers_in(label)):
        spellings.setdefault(marker.casefold(), marker)
    markers = tuple(spellings[key] for key in sorted(spellings))
    return () if len(markers) == 1 and markers[0].isdecimal() else markers


def check_few(markers: Sequence[str], name: object) -> None:
    if len(markers) > MAX_MARKERS:
        raise InputError(
            f"{name} has {len(markers)} classes ({listed(markers, 4)}), and the limit is "
            f"{MAX_MARKERS}. Rename the column, if they are no classes."
        )


@dataclass(frozen=True, eq=False)
class Classes:
    """`has[cell, marker]`. A cell that has no marker is unclassified.

    >>> classes = Classes.of(np.array(["PV", "cfos+pv", ""]), ("cfos", "pv"))
    >>> classes.labels.tolist(), classes.of_type("pv").tolist()
    (['pv', 'cfos+pv', ''], [True, True, False])
    """

    markers: tuple[str, ...]
    has: np.ndarray

    @classmethod
    def of(cls, labels: np.ndarray, markers: Sequence[str]) -> "Classes":
        distinct, index = np.unique(labels, return_inverse=True)
        each = [set(map(str.casefold, markers_in(label))) for label in distinct.tolist()]
        has = np.array([[marker.casefold() in own for marker in markers] for own in each], bool)
        return cls(tuple(markers), has.reshape(len(each), len(markers))[index])

    @classmethod
    def likeliest(cls, chances: np.ndarray, markers: Sequence[str]) -> "Classes":
        """Every cell has at least one."""
        return cls(tuple(markers), (chances > 0.5) | (chances == chances.max(axis=1)[:, None]))

    def __getitem__(self, rows: np.ndarray) -> "Classes":
        return Classes(self.markers, self.has[rows])

    @property
    def labels(self) -> np.ndarray:
        codes = self.has @ (1 << np.arange(len(self.markers)))
        _, firsts, index = np.unique(codes, return_index=True, return_inverse=True)
        names = ["+".join(np.compress(has, self.markers)) for has in self.has[firsts]]
        return np.array(names, str)[index]

    @property
    def types(self) -> list[str]:
        """Each marker and each pair of them, and the triple where there are three."""
        sizes = (1, 2, 3) if len(self.markers) == 3 else (1, 2)
        return ["+".join(some) for n in sizes for some in combinations(self.markers, n)]

    def of_type(self, wanted: str, name: object = "The table") -> np.ndarray:
        """The cells that have these markers; with "pv only", those that have no other."""
        known, label = [marker.casefold() for marker in self.markers], wanted.removesuffix(ALONE)
        own = list(map(str.casefold, markers_in(label)))
        if not own or set(own) - set(known):
            raise InputError(
                f"{name} has no type {wanted}. It has {listed(self.markers, 10) or 'none'}."
            )
        chosen = np.isin(known, own)
        fits = self.has == chosen if wanted != label else self.has[:, chosen]
        return np.asarray(fits.all(axis=1))
