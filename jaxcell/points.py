"""The result of a detection."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from jaxcell.geometry import Lengths


def row_type(ndim: int) -> np.dtype:
    measures = [(name, "f4") for name in ("score", "radius_um", "intensity")]
    return np.dtype([("positions", "f8", ndim), *measures], align=True)


@dataclass(frozen=True, eq=False)
class Cells:
    """One row for each cell, sorted by z, then y, then x.

    `positions` are (z, y, x) or (y, x) in voxels of the input. `record` holds the input, model and
    settings, as saved beside the table. `np.asarray(cells)` gives the positions.
    """

    positions: np.ndarray
    score: np.ndarray
    radius_um: np.ndarray
    intensity: np.ndarray
    voxel_size: Lengths
    record: dict[str, Any] = field(default_factory=dict, repr=False)

    @classmethod
    def of(cls, rows: np.ndarray, voxel_size: Lengths, record: dict[str, Any]) -> "Cells":
        """From an array of `row_type`, without a copy."""
        columns = rows["positions"], rows["score"], rows["radius_um"], rows["intensity"]
        return cls(*columns, voxel_size, record)

    def __len__(self) -> int:
        return len(self.positions)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self.positions, dtype, copy=copy)

    @property
    def positions_um(self) -> np.ndarray:
        """In the file's physical space, which is the same at every level of a pyramid."""
        return (self.positions + self.record.get("origin", 0)) * self.voxel_size

    @property
    def columns(self) -> dict[str, np.ndarray]:
        """The columns of `cells.csv`; `pandas.DataFrame(cells.columns)` makes a table of them."""
        axes = dict(zip("zyx"[-len(self.voxel_size) :], self.positions.T, strict=True))
        return axes | {
            "score": self.score,
            "radius_um": self.radius_um,
            "intensity": self.intensity,
        }
