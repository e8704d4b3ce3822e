"""An image as its file stores it, before axes and channels are sorted out."""

import math
import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from jaxcell._core import Box, InputError, Lengths, Shape, listed
from jaxcell._core.progress import counted

# Larger chunks of an array are sliced as needed, and not taken whole.
MAX_ARRAY_CHUNK = 1 << 26
MICROMETRES = {
    **dict.fromkeys(["µm", "μm", "um", "\\u00b5m", "micron", "microns", "micrometer"], 1.0),
    **dict.fromkeys(["nm", "nanometer"], 1e-3),
    **dict.fromkeys(["mm", "millimeter"], 1e3),
    **dict.fromkeys(["cm", "centimeter"], 1e4),
    **dict.fromkeys(["m", "meter"], 1e6),
    **dict.fromkeys(["å", "angstrom"], 1e-4),
}


@dataclass(frozen=True)
class Source:
    """`axes` has a letter for each dimension, or is None if the file does not say.

    The letters are z, y, x, c (channels), s (red, green and blue) and t. `spacing` holds µm for
    the axes that are calibrated. `read` takes a box of all dimensions, and is thread-safe.
    `squeezed` says that the format leaves out axes of length 1.

    `chunks` is the shape of what is decoded at once, or None if any part is as cheap to read as
    its size. A `sequential` file is decoded from its start. `origin` is the physical position of
    the first voxel's centre, in voxels. `levels` counts the resolutions that the file holds.
    `unitless` is the spacing of a file that names no unit. `corner` is where on the stage
    the image starts, in µm. `imagej` has the length of a pixel in the unit that ImageJ shows, and
    the pixel at which it counts 0. `indices` are the values behind a palette's colours.
    """

    shape: Shape
    dtype: np.dtype
    read: Callable[[Box], np.ndarray]
    axes: str | None = None
    spacing: dict[str, float] = field(default_factory=dict)
    squeezed: bool = False
    chunks: Shape | None = None
    sequential: bool = False
    origin: dict[str, float] = field(default_factory=dict)
    levels: int = 1
    corner: dict[str, float] = field(default_factory=dict)
    unitless: dict[str, float] = field(default_factory=dict)
    imagej: dict[str, tuple[float, float]] = field(default_factory=dict)
    indices: "Source | None" = None

    @property
    def sizes(self) -> dict[str, int]:
        """By the letter of each axis."""
        return dict(zip(self.axes or "zyx"[-len(self.shape) :], self.shape, strict=False))

    @property
    def space_shape(self) -> Shape:
        """Along z, y and x, without a z of one plane."""
        return tuple(self.sizes[axis] for axis in ("zyx" if self.sizes.get("z", 1) > 1 else "yx"))

    @property
    def voxel_size(self) -> Lengths | None:
        return self.voxel_size_along("zyx"[-len(self.space_shape) :])

    def voxel_size_along(self, axes: str) -> Lengths | None:
        return tuple(self.spacing[a] for a in axes) if self.spacing.keys() >= set(axes) else None

    def coarser(self, factors: Mapping[str, float]) -> "Source":
        """Calibrate a level whose voxels each average `factors` voxels of the finest."""
        spacing = {axis: length * factors.get(axis, 1) for axis, length in self.spacing.items()}
        origin = {axis: 0.5 - 0.5 / factor for axis, factor in factors.items()}
        return replace(self, spacing=spacing, origin=origin)


def from_array(array: Any, axes: str | None = None) -> Source:
    """Any object with `shape`, `dtype` and slicing. Zarr, HDF5 and dask arrays have chunks."""
    chunks = getattr(array, "chunks", None)
    sizes = tuple(int(np.max(sizes)) for sizes in chunks) if isinstance(chunks, tuple) else None
    # An object of an unknown kind may have one file position for all threads.
    lock = nullcontext() if sizes or isinstance(array, np.ndarray) else threading.Lock()

    def read(box: Box) -> np.ndarray:
        with lock:
            return np.asarray(array[box.slices]).reshape(box.shape)  # some drop axes of 1

    if sizes and math.prod(sizes) > MAX_ARRAY_CHUNK:
        sizes = None
    return Source(tuple(map(int, array.shape)), np.dtype(array.dtype), read, axes, chunks=sizes)


def stacked(like: Source, axes: str, counts: Shape, read: Callable[..., np.ndarray]) -> Source:
    """Parts `like` this one along new leading `axes`. `read(box, *index)` reads from one."""
    rank = len(counts)

    def read_all(box: Box) -> np.ndarray:
        values, inner = np.empty(box.shape, like.dtype), Box(box.start[rank:], box.stop[rank:])
        for index in np.ndindex(box.shape[:rank]):
            values[index] = read(inner, *np.add(index, box.start[:rank]).tolist())
        return values

    return replace(
        like,
        shape=(*counts, *like.shape),
        read=read_all,
        axes=axes + (like.axes or "yx"),
        chunks=like.chunks and (1,) * rank + like.chunks,
    )


def choose_level[Level](levels: Sequence[Level], level: int, name: object) -> Level:
    if not 0 <= level < len(levels):
        raise InputError(
            f"{name} has {counted(len(levels), 'level')}. "
            f"Choose one with `level`, from 0 to {len(levels) - 1}."
        )
    return levels[level]


def choose_series(names: Sequence[str], series: int | None, name: object) -> int:
    """Of a file's images, which are not to be dropped in silence."""
    if (series is None and len(names) > 1) or not 0 <= (series or 0) < len(names):
        each = [f"{i} ({title})" if title else i for i, title in enumerate(names)]
        holds = f"{name} holds {counted(len(names), 'image')}"
        raise InputError(f"{holds}. Choose one with `series`: {listed(each, 12)}.")
    return series or 0


def truncated(path: object) -> InputError:
    return InputError(f"{path} is truncated: the file ends before its image does. Copy it again.")


def calibrated(lengths: Mapping[str, tuple[object, object]]) -> dict[str, float]:
    """µm for each axis whose (length, unit) is a real length."""
    spacing = {}
    for axis, (length, unit) in lengths.items():
        factor = MICROMETRES.get(str(unit).lower().replace("metre", "meter"))
        if factor and length and 0 < float(str(length)) < np.inf:
            spacing[axis] = float(str(length)) * factor
    return spacing
