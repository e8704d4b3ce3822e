"""Boxes, and the one place where sizes in µm become sizes in voxels."""

import itertools
import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import reduce
from operator import add, sub
from typing import Any

import numpy as np

from jaxcell._core.errors import InputError, positive

Shape = tuple[int, ...]
Lengths = tuple[float, ...]

# By rank. Finer grids cost time and gained no F1 in validation; a plane can afford more bins.
BINS_PER_CELL = {2: 15.0, 3: 6.5}
EXTENT_TOLERANCE = 0.05
MIN_CELL_VOXELS = 2
MAX_CELL_VOXELS = 500


@dataclass(frozen=True)
class Box:
    """The voxels from `start` up to but not including `stop`."""

    start: Shape
    stop: Shape

    @classmethod
    def of(cls, start: Iterable[Any], stop: Iterable[Any]) -> "Box":
        return cls(tuple(map(int, start)), tuple(map(int, stop)))

    @classmethod
    def whole(cls, shape: Shape) -> "Box":
        return cls.of([0] * len(shape), shape)

    @property
    def shape(self) -> Shape:
        return tuple(b - a for a, b in zip(self.start, self.stop, strict=True))

    @property
    def slices(self) -> tuple[slice, ...]:
        return tuple(map(slice, self.start, self.stop))

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def __and__(self, other: "Box") -> "Box":
        """What both hold. Its size is 0 if they do not meet."""
        start = tuple(map(max, self.start, other.start))
        return Box(start, tuple(map(max, start, map(min, self.stop, other.stop))))

    def within(self, other: "Box") -> "Box":
        """Counted from the start of `other`."""
        return Box(*(tuple(map(sub, end, other.start)) for end in (self.start, self.stop)))

    def corners(self, tile: Shape) -> list[Shape]:
        """The first voxel of each tile that the box meets, on a grid from 0."""
        spans = zip(self.start, self.stop, tile, strict=True)
        return list(itertools.product(*(range(a - a % n, b, n) for a, b, n in spans)))

    def cut(self, axis: int, share: float = 0.5) -> tuple["Box", "Box"]:
        """Two boxes, of which the first has this share of the length along `axis`."""
        place = self.start[axis] + int(share * self.shape[axis])
        stop, start = ((*end[:axis], place, *end[axis + 1 :]) for end in (self.stop, self.start))
        return Box(self.start, stop), Box(start, self.stop)

    def clipped(self, shape: Shape) -> "Box":
        start, stop = (
            (min(max(at, 0), n) for at, n in zip(end, shape, strict=True))
            for end in (self.start, self.stop)
        )
        return Box.of(start, stop)

    def grown(self, margin: Any) -> "Box":
        return Box.of(np.subtract(self.start, margin), np.add(self.stop, margin))

    def shifted(self, offset: Any) -> "Box":
        return Box.of(np.add(self.start, offset), np.add(self.stop, offset))

    def scaled(self, factors: Shape) -> "Box":
        return Box.of(np.multiply(self.start, factors), np.multiply(self.stop, factors))

    def contains(self, points: np.ndarray) -> np.ndarray:
        """Which points lie in the box's voxels; a voxel reaches 0.5 from its centre."""
        return ((points + 0.5 >= self.start) & (points + 0.5 < self.stop)).all(axis=-1)

    def covers(self, voxels: Iterable[np.ndarray]) -> np.ndarray:
        """Which voxels lie in the box, from an array of indices for each axis. They broadcast."""
        mask = np.ones((), bool)
        for along, start, stop in zip(voxels, self.start, self.stop, strict=True):
            mask = mask & (along >= start) & (along < stop)
        return mask

    def __str__(self) -> str:
        return "[" + ", ".join(f"{s.start}:{s.stop}" for s in self.slices) + "]"


@dataclass(frozen=True)
class Grid:
    """The working grid: voxels averaged in bins, so that work is spent by the cell.

    >>> Grid.for_cells((4, 0.75, 0.75), diameter=10).binning
    (1, 2, 2)
    """

    voxel_size: Lengths
    diameter: float
    binning: Shape

    @classmethod
    def for_cells(cls, voxel_size: Lengths, diameter: float, binned: bool = True) -> "Grid":
        widths = [positive(diameter, "`diameter`") / size for size in voxel_size]
        if not MIN_CELL_VOXELS <= max(widths) <= MAX_CELL_VOXELS:
            raise InputError(
                f"A cell of {diameter:g} µm is {max(widths):.3g} voxels wide at a voxel size of "
                f"{times(voxel_size)} µm, and jaxcell takes {MIN_CELL_VOXELS} to "
                f"{MAX_CELL_VOXELS}. Check that `diameter` and `voxel_size` are both in µm."
            )
        bins = BINS_PER_CELL[len(widths)]
        binning = tuple(max(1, round(width / bins)) if binned else 1 for width in widths)
        return cls(tuple(voxel_size), float(diameter), binning)

    @property
    def ndim(self) -> int:
        return len(self.binning)

    @property
    def spacing(self) -> Lengths:
        """The length of one bin of the grid, in µm."""
        return tuple(v * b for v, b in zip(self.voxel_size, self.binning, strict=True))

    @property
    def cell(self) -> Lengths:
        """A cell's diameter in bins."""
        return tuple(self.diameter / step for step in self.spacing)

    def for_diameter(self, diameter: float) -> "Grid":
        """The grid on which cells of this diameter are as many bins wide."""
        zoom = positive(diameter, "`diameter`") / self.diameter
        return Grid(tuple(zoom * size for size in self.voxel_size), float(diameter), self.binning)

    def covering(self, shape: Shape) -> Shape:
        """The number of bins that cover an image."""
        return tuple(-(-n // b) for n, b in zip(shape, self.binning, strict=True))

    def to_voxels(self, bins: Any) -> Any:
        return (bins + 0.5) * np.array(self.binning) - 0.5


def copy_overlap(source: np.ndarray, source_box: Box, target: np.ndarray, target_box: Box) -> None:
    """Copy the voxels that two arrays share, given the box that each holds."""
    both = source_box & target_box
    target[both.within(target_box).slices] = source[both.within(source_box).slices]


def tiles_of(shape: Shape, tile: Shape) -> Iterator[Box]:
    """Boxes that fill a shape in the order of its storage."""
    return (Box.of(c, np.add(c, tile)).clipped(shape) for c in Box.whole(shape).corners(tile))


def outside(points: np.ndarray, shape: Any) -> np.ndarray:
    """Viewers that count from a pixel's corner put a click on the last pixel up to its size."""
    return ((points < -0.5) | (points > shape)).any(axis=1)


def reach_of(points: np.ndarray) -> Shape:
    """The least shape that holds every point."""
    return tuple(np.floor(points.max(axis=0, initial=0) + 1.5).astype(int).tolist())


def differ(extent: Any, wanted: Any, step: Any) -> bool:
    """Whether two extents are further apart than downsampling to voxels of `step` explains."""
    slack = np.maximum(EXTENT_TOLERANCE * np.asarray(wanted), 2 * np.asarray(step))
    return bool((np.abs(np.subtract(extent, wanted)) > slack).any())


def round_up(values: Any, multiples: Any) -> Shape:
    return tuple(int(n) for n in np.ceil(np.divide(values, multiples)) * multiples)


def parse_lengths(value: Any, option: str = "`voxel_size`") -> Lengths:
    """From a number, a sequence or text such as "2,0.65,0.65"."""
    parts = value.split(",") if isinstance(value, str) else np.ravel(value).tolist()
    return tuple(positive(part, f"Each length in {option}") for part in parts)


def as_voxel_size(value: Any, ndim: int, name: str) -> Lengths:
    """A voxel size from one length, or from one for each axis."""
    sizes = parse_lengths(value)
    if len(sizes) not in (1, ndim):
        raise InputError(
            f"{name} is {ndim}D, but the voxel size has {len(sizes)} values. "
            f"Give `voxel_size` as {','.join('zyx'[-ndim:])} in µm, or check `axes`."
        )
    return sizes * (ndim // len(sizes))


def times(values: Iterable[float]) -> str:
    """A shape or voxel size for a message."""
    return " x ".join(f"{v}" if isinstance(v, int) else f"{v:.4g}" for v in values)


def bin_voxels(image: Any, binning: Shape) -> Any:
    """The mean of each bin, for a NumPy or JAX array whose shape is a multiple of `binning`."""
    image = image.astype("float32")
    for axis, size in enumerate(binning):
        if size > 1:
            lead = (slice(None),) * axis
            image = reduce(add, (image[(*lead, slice(i, None, size))] for i in range(size))) / size
    return image
