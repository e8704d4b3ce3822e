"""What the public functions take."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Protocol

import numpy as np


class Sliceable(Protocol):
    """An array of NumPy, JAX, dask, Zarr or h5py, or anything else that is sliced like one."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    def __getitem__(self, index: Any) -> Any: ...


class DataFrame(Protocol):
    """That of pandas, which is slow to import."""

    @property
    def index(self) -> Any: ...

    def to_csv(self, *, index: bool) -> str: ...


class HasPositions(Protocol):
    """`Cells`, or an array with a row for each point."""

    def __array__(self) -> np.ndarray: ...


PathLike = str | Path
ImageLike = PathLike | Sliceable
TableLike = PathLike | DataFrame
PointsLike = TableLike | HasPositions | Sequence[Sequence[float]]
# One, or those of several images: a folder, or a dict by stem.
ManyPoints = PointsLike | Mapping[str, PointsLike]
# In µm: one for all axes or one for each, also as text such as "2,0.65,0.65".
LengthsLike = float | str | Sequence[float] | np.ndarray
ChannelsLike = int | str | Sequence[int]
# Also as text with commas.
Names = str | Sequence[str]
Json = dict[str, Any]
