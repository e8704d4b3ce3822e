"""Bring a volume to the grid that a model was trained on."""

import itertools
import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from jaxcell._core import Box, Grid, InputError, Lengths, Shape, round_up, times
from jaxcell.io import Volume
from jaxcell.io.views import resampled, transposed, unstretched
from jaxcell.models.card import Card
from jaxcell.models.levels import Levels, estimate_levels
from jaxcell.models.sample import Sample

# Training varies the scale by far more than this ratio, so it is not worth resampling for.
TOLERANCE = 1.05
MAX_ZOOM = 16
# An axis whose voxels are this many times as long as all others' is the optical axis.
OPTICAL_AXIS_RATIO = 1.25


@dataclass(frozen=True)
class Frame:
    """A volume as a model sees it: turned, resampled, and averaged in the bins of a `grid`.

    Axis i of the view is axis `order[i]` of the volume. Where the optics `stretch` cells along z,
    the view takes planes to be that much thinner, so that cells are round again.
    """

    volume: Volume
    grid: Grid
    order: Shape = ()
    stretch: float = 1.0

    def __post_init__(self) -> None:
        object.__setattr__(self, "order", self.order or tuple(range(self.grid.ndim)))

    @classmethod
    def for_cells(
        cls,
        volume: Volume,
        card: Card | None,
        diameter: float | None = None,
        stretch: float | None = None,
    ) -> "Frame":
        """For a model, or for none. Reads no voxels."""
        stretch = stretch or (card.stretch if card else 1.0)
        seen = unstretched(volume, stretch)
        if card is not None:
            grid = card.grid if diameter is None else card.grid.for_diameter(diameter)
            Grid.for_cells(seen.known_voxel_size, grid.diameter)  # refuses sizes in the wrong unit
            frame = cls.of(seen, grid, card.tolerance)
        elif diameter is not None:
            frame = cls.of(seen, Grid.for_cells(seen.known_voxel_size, diameter))
        else:
            raise InputError("`model='none'` needs the cells' size: give `diameter` in µm.")
        return replace(frame, volume=volume, stretch=stretch)

    @classmethod
    def of(cls, volume: Volume, wanted: Grid, tolerance: Lengths = (TOLERANCE,)) -> "Frame":
        """Bin along the axes where that comes within `tolerance` of `wanted`; resample the rest."""
        if volume.ndim != wanted.ndim:
            raise InputError(
                f"{volume.name} is {volume.ndim}D and the model is {wanted.ndim}D. "
                "Train a model on such images, or check `axes`."
            )
        order = _axis_order(np.array(volume.known_voxel_size), wanted.voxel_size)
        own = np.take(volume.known_voxel_size, order)
        ratio = wanted.spacing / own
        if ratio.min() < 1 / MAX_ZOOM:
            raise InputError(
                f"{volume.name} has voxels of {times(own)} µm and the model needs "
                f"{times(wanted.spacing)}: over {MAX_ZOOM} times finer. Check that "
                "`voxel_size` and `diameter` are in µm."
            )
        bins = np.floor(np.sqrt(ratio**2 + 0.25) + 0.5)  # the nearest whole number, by ratio
        fits = _alike(bins, ratio, tolerance)
        size = tuple(np.where(fits, own, wanted.voxel_size).tolist())
        binning = tuple(np.where(fits, bins, wanted.binning).astype(int).tolist())
        return cls(volume, Grid(size, wanted.diameter, binning), order)

    @property
    def apparent_size(self) -> Lengths:
        """Of the volume's voxels, as measured against a cell."""
        return unstretched(self.volume, self.stretch).known_voxel_size

    @cached_property
    def turned(self) -> Volume:
        return transposed(unstretched(self.volume, self.stretch), self.order)

    @cached_property
    def view(self) -> Volume:
        return resampled(self.turned, self.grid.voxel_size)

    @cached_property
    def factors(self) -> np.ndarray:
        """How many times as long the view's voxels are as the volume's."""
        return np.divide(self.grid.voxel_size, self.turned.known_voxel_size)

    @property
    def sample_grid(self) -> Grid:
        """A sample is taken before resampling, whose interpolation would hide the noise."""
        binning = round_up(np.maximum(np.rint(self.voxels_per_bin), 1), 1)
        return Grid(self.turned.known_voxel_size, self.grid.diameter, binning)

    @cached_property
    def sample(self) -> Sample:
        return Sample.of(self.turned, self.sample_grid)

    def levels(self, dark: bool, offset: int | None = None) -> Levels:
        camera = self.sample.camera(offset, dark)
        levels = self.levels_of(self.sample.tiles, dark)
        return levels._replace(black=float(camera.black), least=float(camera.least))

    def levels_of(self, tiles: np.ndarray, dark: bool) -> Levels:
        """Of the sample's grey tiles, without the camera's."""
        levels = estimate_levels(-tiles if dark else tiles, self.sample_grid.cell)
        louder = math.sqrt(math.prod(self.sample_grid.spacing) / math.prod(self.grid.spacing))
        return levels._replace(noise=louder * levels.noise, grain=louder * levels.grain)

    @property
    def voxels_per_bin(self) -> np.ndarray:
        return self.factors * self.grid.binning

    @property
    def bins(self) -> Shape:
        """The shape of the grid."""
        return self.grid.covering(self.view.shape)

    def bins_over(self, box: Box) -> Box:
        """The bins that cover a box of the volume's voxels."""
        start, stop = np.take([box.start, box.stop], self.order, axis=1) / self.voxels_per_bin
        # Resampling rounds the view's length, so its last bin answers for all that is left.
        start = np.minimum(np.floor(start), np.subtract(self.bins, 1))
        return Box.of(start, np.ceil(stop)).clipped(self.bins)

    def voxels_under(self, bins: Box) -> Box:
        ends = np.array([bins.start, bins.stop]) * self.voxels_per_bin
        return self.unturned(Box.of(np.floor(ends[0]), np.ceil(ends[1])).clipped(self.turned.shape))

    def unturned(self, box: Box) -> Box:
        return Box.of(*np.take([box.start, box.stop], np.argsort(self.order), axis=1))

    def to_view(self, points: np.ndarray) -> np.ndarray:
        return (points[:, self.order] + 0.5) / self.factors - 0.5

    def from_view(self, points: Any) -> Any:
        return ((points + 0.5) * self.factors - 0.5)[:, np.argsort(self.order)]


def _axis_order(own: np.ndarray, wanted: Lengths) -> Shape:
    """The order in which the voxel sizes agree, or else that which puts the optical axis first."""
    orders = list(itertools.permutations(range(len(own))))
    same = (o for o in orders if _alike(own[list(o)], wanted, TOLERANCE).all())
    optical = (
        o
        for o in orders
        if len(o) == 3
        and own[o[0]] > OPTICAL_AXIS_RATIO * own[list(o[1:])].max()
        and wanted[0] >= max(wanted)
    )
    return next(itertools.chain(same, optical, orders))


def _alike(a: np.ndarray, b: np.ndarray | Lengths, tolerance: float | Lengths) -> np.ndarray:
    return np.abs(np.log(a / b)) <= np.log(tolerance)
