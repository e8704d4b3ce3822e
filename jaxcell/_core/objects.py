"""The objects of a label image."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from jaxcell._core.geometry import Box


class Objects(NamedTuple):
    """The labels of an image in order, with their numbers of voxels and their centres."""

    ids: np.ndarray
    sizes: np.ndarray
    centres: np.ndarray

    @classmethod
    def of(cls, tiles: Iterable[tuple[Box, np.ndarray]]) -> "Objects":
        parts = []
        for box, labels in tiles:
            where = np.nonzero(labels)
            voxels = np.column_stack([np.ones(len(where[0])), np.transpose(where) + box.start])
            parts.append(_totals(labels[where], voxels))
        ids, sums = _totals(*map(np.concatenate, zip(*parts, strict=True)))
        return cls(ids, sums[:, 0], sums[:, 1:] / sums[:, :1])


def _totals(keys: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    ids, index = np.unique(keys, return_inverse=True)
    return ids, np.stack([np.bincount(index, column, len(ids)) for column in rows.T], axis=1)
