"""Scores by class, and which classes are taken for which."""

from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from jaxcell._core import InputError, Json, listed
from jaxcell._core.classes import MAX_MARKERS, Classes, check_few, markers_of
from jaxcell.metrics import Comparison, Scores, match_points

MISSED, SPURIOUS, UNCLASSIFIED = "(missed)", "(no cell)", "(unclassified)"


class Classified(NamedTuple):
    """One image's points, with the classes of the found and of the true ones."""

    comparison: Comparison
    found: np.ndarray
    truth: np.ndarray


def class_scores(images: Sequence[Classified], known: Sequence[str], distance: float) -> Json:
    """A marker's scores are of all the cells that have it. `known` are those of the model."""
    ours = markers_of([known, *(i.found for i in images)])
    theirs = markers_of(i.truth for i in images)
    if not ours or not theirs:
        return {}
    markers = markers_of([ours, theirs])
    check_few(markers, "The truth")
    strange = [name for name in theirs if name.casefold() not in map(str.casefold, ours)]
    if strange and known:
        raise InputError(
            f"The truth has the class {strange[0]}, and the model knows only "
            f"{listed(ours, MAX_MARKERS)}. Spell it alike, or take it out with jaxcell filter."
        )
    each = [
        (i.comparison, Classes.of(i.found, markers), Classes.of(i.truth, markers)) for i in images
    ]

    def scores(masks: Callable[[Classes], np.ndarray]) -> Scores:
        parts = (all_.of_some(masks(found), masks(true)) for all_, found, true in each)
        return sum((part.scores(distance) for part in parts), Scores())

    labels = sorted(
        {label for _, *sides in each for side in sides for label in side.labels.tolist()}
    )
    exact = sum((scores(lambda c, own=label: c.labels == own) for label in labels), Scores())  # type: ignore[misc]
    types = dict.fromkeys([*markers, *filter(None, labels)])
    confusion = Counter[tuple[str, str]]()
    for comparison, found, true in each:
        confusion.update(_confused(comparison, found.labels, true.labels, distance))
    return {
        "f1_with_class": exact.f1,
        "classes": {
            name: scores(partial(Classes.of_type, wanted=name)).as_dict() for name in types
        },
        "confusion": {
            row or UNCLASSIFIED: {c or UNCLASSIFIED: confusion[row, c] for c in (*labels, MISSED)}
            for row in (*labels, SPURIOUS)
        },
    }


def _confused(
    comparison: Comparison, found: np.ndarray, truth: np.ndarray, distance: float
) -> list[tuple[str, str]]:
    """The true and the found class of each cell."""
    if not len(found) + len(truth):
        return []
    ours, theirs = match_points(comparison.found, comparison.truth, distance).T
    taken, spurious = np.full(len(truth), MISSED, object), comparison.counted.copy()
    taken[theirs], spurious[ours] = found[ours], False
    pairs = zip(truth[comparison.wanted].tolist(), taken[comparison.wanted], strict=True)
    return [*pairs, *((SPURIOUS, label) for label in found[spurious].tolist())]
