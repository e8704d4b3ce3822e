"""What the readers and writers of points share."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import numpy as np

from jaxcell._core import InputError, Lengths, LengthsLike, Shape
from jaxcell._core.classes import CLASS
from jaxcell._core.geometry import as_voxel_size, parse_lengths, reach_of
from jaxcell.io.source import Source

Columns = Mapping[str, np.ndarray]
UNCLASSIFIED = ("unclassified", "outline", "na", "n/a", "nan", "none")


@dataclass(frozen=True)
class Context:
    """What a points file may not say itself: options, and the `image` that it was marked on.

    `states_size` says that the voxel size was given for this very file, which is then in µm.
    """

    marker_origin: int | None = None
    voxel_size: LengthsLike | None = None
    unit: str | None = None
    corner: Sequence[float] | None = None
    image: Callable[[], Source | None] = lambda: None
    states_size: bool = False

    def sizes(self, path: object, ndim: int) -> np.ndarray:
        """Of the voxels along the last `ndim` axes, for a file that is in µm."""
        image = self.image() if self.voxel_size is None else None
        if (size := image.voxel_size if image else self.voxel_size) is None:
            raise InputError(f"{path} is in µm. Give the image's `voxel_size`.")
        lengths = parse_lengths(size)
        return np.array(as_voxel_size(lengths[-ndim:], ndim, str(path)))

    def planes_and_times(self, slices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """ImageJ numbers the pages of a hyperstack from 1: channels, then planes, then frames."""
        image = self.image()
        sizes = image.sizes if image else {}
        planes = (np.maximum(slices, 1) - 1) // sizes.get("c", 1)
        if sizes.get("t", 1) == 1:
            return planes, np.zeros_like(planes)
        return planes % sizes.get("z", 1), planes // sizes.get("z", 1)


class Others(NamedTuple):
    """A table's further columns. `read` gives those that it is asked for as numbers, or all."""

    names: list[str]
    read: Callable[..., Columns]


@dataclass(frozen=True, eq=False)
class Marks:
    """`positions` are (z, y, x) or (y, x) in voxels, from the first voxel's centre.

    `kinds` are the file's own classes, of which those `unwanted` are not cells. `times` count
    from 0. `names` are what some kinds are called; that of an unclassified cell is "".
    """

    positions: np.ndarray
    kinds: np.ndarray | None = None
    unwanted: tuple[str, ...] = ()
    times: np.ndarray | None = None
    others: Others | None = None
    names: Mapping[str, str] = field(default_factory=dict)

    @property
    def classes(self) -> np.ndarray:
        if self.kinds is None:
            return np.full(len(self.positions), "")
        distinct, index = np.unique(self.kinds, return_inverse=True)
        named = (self.names.get(kind, kind) for kind in distinct.tolist())
        return np.array(["" if n.lower() in UNCLASSIFIED else n for n in named], str)[index]

    def where(self, kept: np.ndarray) -> "Marks":
        def read(others: Others, *names: str) -> Columns:
            return {name: values[kept] for name, values in others.read(*names).items()}

        others = self.others and self.others._replace(read=partial(read, self.others))
        kinds = None if self.kinds is None else self.kinds[kept]
        return Marks(self.positions[kept], kinds, others=others, names=self.names)


@dataclass(frozen=True, eq=False)
class Export:
    """Points on their way to a file, with what is known of their image."""

    positions: np.ndarray
    columns: Columns = field(default_factory=dict)
    voxel_size: Lengths | None = None
    shape: Shape | None = None
    image_name: str = ""
    image: Source | None = None

    @property
    def by_class(self) -> Iterator[tuple[str, np.ndarray]]:
        """Each class with a mask of its points. Without classes, all points have the empty one."""
        labels = self.columns.get(CLASS, np.full(len(self.positions), ""))
        return ((label, labels == label) for label in np.unique(labels).tolist() or [""])

    @property
    def slices(self) -> np.ndarray:
        """The page of each point in ImageJ, from 1."""
        channels = self.image.sizes.get("c", 1) if self.image else 1
        return np.floor(self.zyx[:, 0] + 0.5).clip(0) * channels + 1

    @property
    def zyx(self) -> np.ndarray:
        """A 2D image is the plane z = 0."""
        return np.pad(self.positions, [(0, 0), (3 - self.positions.shape[1], 0)])

    @property
    def sizes(self) -> np.ndarray:
        """Along z, y and x. A 2D image is as thick as a pixel."""
        if self.voxel_size is None:
            raise InputError("This format is calibrated. Give the image's `voxel_size` in µm.")
        return np.array((self.voxel_size[0], *self.voxel_size)[-3:])

    @property
    def reach(self) -> Shape:
        """The image's shape, or else the least that holds every point."""
        return self.shape or reach_of(self.positions)


def formatted(row: str, values: np.ndarray) -> Iterator[str]:
    """`row` has a % field for each column."""
    for start in range(0, len(values), 1 << 16):
        part = values[start : start + (1 << 16)]
        yield row * len(part) % tuple(part.ravel().tolist())


def write_rows(path: Path, header: str, row: str, values: np.ndarray, footer: str = "") -> None:
    with path.open("w", encoding="utf-8", newline="") as file:
        file.writelines(chain([header], formatted(row, values), [footer]))


def centroid(ring: np.ndarray) -> tuple[np.ndarray, float]:
    """Of a polygon, with its area.

    >>> centroid(np.array([[0, 0], [0, 3], [6, 0]]))
    (array([2., 1.]), 9.0)
    """
    own = ring - ring[0]
    following = np.roll(own, -1, axis=0)
    twice = own[:, 0] * following[:, 1] - own[:, 1] * following[:, 0]
    if not twice.sum():
        return ring.mean(axis=0), 0.0
    return ring[0] + twice @ (own + following) / (3 * twice.sum()), float(abs(twice.sum()) / 2)
