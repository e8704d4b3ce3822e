"""The result of a detection."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from jaxcell.geometry import Lengths

# Candidates down to this share of the threshold count as doubtful.
NEAR_MISS = 0.5
MEASURES = ("score", "radius_um", "intensity", "contrast")


def row_type(ndim: int, descriptors: Sequence[str] = ()) -> np.dtype:
    # A slide's positions in µm need more digits than a float32 has.
    more = [(name, "f8" if name.startswith("centroid") else "f4") for name in descriptors]
    fields = [("positions", "f8", ndim), *((name, "f4") for name in MEASURES), *more]
    return np.dtype(fields + [("id", "i8")] * bool(more), align=True)


@dataclass(frozen=True, eq=False)
class Cells:
    """One row for each cell, sorted by z, then y, then x.

    `positions` are (z, y, x) or (y, x) in voxels of the input. `record` holds the input, model and
    settings, as saved beside the table. `np.asarray(cells)` gives the positions.

    `segment` adds `descriptors`, by column and with each cell's `id`, and may add their `labels`.
    """

    positions: np.ndarray
    score: np.ndarray
    radius_um: np.ndarray
    intensity: np.ndarray
    voxel_size: Lengths
    record: dict[str, Any] = field(default_factory=dict, repr=False)
    descriptors: dict[str, np.ndarray] = field(default_factory=dict, repr=False)
    labels: np.ndarray | None = field(default=None, repr=False)
    contrast: np.ndarray = field(default_factory=lambda: np.empty(0), repr=False)

    def __post_init__(self) -> None:
        if len(self.contrast) != len(self):
            object.__setattr__(self, "contrast", np.full(len(self), np.nan, np.float32))

    @classmethod
    def of(cls, rows: np.ndarray, voxel_size: Lengths, record: dict[str, Any]) -> "Cells":
        """From an array of `row_type`, without a copy."""
        positions, score, radius, intensity, contrast, *more = rows.dtype.names or ()
        columns = rows[positions], rows[score], rows[radius], rows[intensity]
        descriptors = {name: rows[name] for name in more}
        return cls(*columns, voxel_size, record, descriptors, contrast=rows[contrast])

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
        ids = {"id": self.descriptors["id"]} if "id" in self.descriptors else {}
        return ids | axes | {name: getattr(self, name) for name in MEASURES} | self.descriptors
