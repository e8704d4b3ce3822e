"""The result of a detection."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxcell._core.geometry import Lengths, times
from jaxcell._core.types import ImageLike, Json, PathLike

if TYPE_CHECKING:
    import pandas
    from matplotlib.axes import Axes

# Candidates down to this share of the threshold count as doubtful.
NEAR_MISS = 0.5
# For a table that says nothing of its cells' size, in the finest voxels.
USUAL_WIDTH = 12
MEASURES = ("score", "radius_um", "intensity", "contrast")


def row_type(ndim: int, more: Sequence[tuple[str, Any]] = ()) -> np.dtype:
    """`more` has the names and types of further columns."""
    return np.dtype([("positions", "f8", ndim), *((n, "f4") for n in MEASURES), *more], align=True)


@dataclass(frozen=True, eq=False, repr=False)
class Cells:
    """One row for each cell, sorted by z, then y, then x.

    `positions` are (z, y, x) or (y, x) in voxels of the input. `record` holds the input, model and
    settings, as saved beside the table. `np.asarray(cells)` gives the positions.

    `descriptors` are further columns: the `class`, measured channels, and from `segment` each
    cell's `id` and shape. `segment` may also add their `labels`.

    >>> cells = Cells(np.eye(2), np.array([0.3, 0.8]), np.ones(2), np.ones(2), (0.5, 0.5))
    >>> cells[cells.score > 0.5].to_pandas()[["y", "x", "score"]].values.tolist()
    [[0.0, 1.0, 0.8]]
    """

    positions: np.ndarray
    score: np.ndarray
    radius_um: np.ndarray
    intensity: np.ndarray
    voxel_size: Lengths
    record: dict[str, Any] = field(default_factory=dict)
    descriptors: dict[str, np.ndarray] = field(default_factory=dict)
    labels: np.ndarray | None = None
    contrast: np.ndarray = field(default_factory=lambda: np.empty(0))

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

    def __repr__(self) -> str:
        others = ", ".join(self.columns)
        return f"Cells({len(self):,} in voxels of {times(self.voxel_size)} µm; columns {others})"

    def __getitem__(self, rows: Any) -> Any:
        """The cells that a mask, a slice or some indices choose; or a column, by its name."""
        if isinstance(rows, str):
            return self.columns[rows]
        rows = rows if isinstance(rows, slice) else np.atleast_1d(np.arange(len(self))[rows])
        return self.subset(rows, {"indexed": True})

    def subset(self, rows: np.ndarray | slice, reason: Json) -> "Cells":
        """Its record says how many were dropped, and for what `reason`."""
        measures = {name: getattr(self, name)[rows] for name in ("positions", *MEASURES)}
        others = {name: values[rows] for name, values in self.descriptors.items()}
        count = len(measures["positions"])
        filters = [*self.record.get("filters", []), reason | {"dropped": len(self) - count}]
        record: Json = self.record | {"cells": count, "filters": filters}
        if "outlines" in record:  # the label image still shows the dropped cells
            record["outlines"] = record["outlines"] | {"labels": None}
        return replace(self, **measures, descriptors=others, record=record, labels=None)

    def to_pandas(self) -> "pandas.DataFrame":
        """A data frame with the columns of `cells.csv`."""
        import pandas

        return pandas.DataFrame(self.columns)

    def save(self, path: PathLike) -> None:
        """Write a .csv or .parquet table, with its record beside it."""
        from jaxcell.io.cell_tables import TableOutput

        TableOutput(Path(path)).write(self)

    def plot(
        self, image: ImageLike | None = None, z: int | None = None, ax: "Axes | None" = None
    ) -> "Axes":
        """Draw the cells over their `image`, by default the one that they record.

        Of a stack, the plane `z` is shown, by default the middle one. Without an image, all cells
        are drawn. `ax` is Matplotlib's axes to draw in.
        """
        from jaxcell.reporting.cell_figures import plot_cells

        return plot_cells(self, image, z, ax)

    @property
    def positions_um(self) -> np.ndarray:
        """In the file's physical space, which is the same at every level of a pyramid."""
        return (self.positions + self.record.get("origin", 0)) * self.voxel_size

    @property
    def columns(self) -> dict[str, np.ndarray]:
        """The columns of `cells.csv`, by name."""
        axes = dict(zip("zyx"[-len(self.voxel_size) :], self.positions.T, strict=True))
        ids = {"id": self.descriptors["id"]} if "id" in self.descriptors else {}
        return ids | axes | {name: getattr(self, name) for name in MEASURES} | self.descriptors
