"""Bring a volume to the steps that a model was trained at."""

import itertools
import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from jaxcell.camera import Camera, estimate_camera
from jaxcell.detection.model import Card
from jaxcell.detection.sample import Sample
from jaxcell.errors import InputError
from jaxcell.geometry import Box, Grid, Lengths, Shape, times
from jaxcell.intensity import Levels, estimate_levels
from jaxcell.io import Volume
from jaxcell.io.views import resampled, transposed

# Training varies the scale by far more than this ratio, so it is not worth resampling for.
TOLERANCE = 1.05
MAX_ZOOM = 16
# An axis whose voxels are this many times as long as all others' is the optical axis.
OPTICAL_AXIS_RATIO = 1.25


@dataclass(frozen=True)
class Frame:
    """A view of a volume, and the grid to work on there.

    The view's axis i is the volume's axis `order[i]`, with voxels `factors[i]` times as long.
    `turned` is the view before resampling.
    """

    turned: Volume
    view: Volume
    grid: Grid
    order: Shape
    factors: np.ndarray

    @classmethod
    def of(cls, volume: Volume, wanted: Grid, tolerance: Lengths = (TOLERANCE,)) -> "Frame":
        """Bin along the axes where that comes within `tolerance` of `wanted`; resample the rest."""
        if volume.ndim != wanted.ndim:
            raise InputError(
                f"{volume.name} is {volume.ndim}D and the model is {wanted.ndim}D. "
                "Train a model on such images, or check --axes."
            )
        order = _axis_order(np.array(volume.known_voxel_size), wanted.voxel_size)
        turned = transposed(volume, order)
        own = np.array(turned.known_voxel_size)
        ratio = wanted.spacing / own
        if ratio.min() < 1 / MAX_ZOOM:
            raise InputError(
                f"{volume.name} has voxels of {times(own)} µm and the model needs "
                f"{times(wanted.spacing)}: over {MAX_ZOOM} times finer. Check that "
                "--voxel-size and --diameter are in µm."
            )
        bins = np.floor(np.sqrt(ratio**2 + 0.25) + 0.5)  # the nearest whole number, by ratio
        fits = _alike(bins, ratio, tolerance)
        size = tuple(np.where(fits, own, wanted.voxel_size).tolist())
        binning = tuple(np.where(fits, bins, wanted.binning).astype(int).tolist())
        grid = Grid(size, wanted.diameter, binning)
        return cls(turned, resampled(turned, size), grid, order, size / own)

    @cached_property
    def sample(self) -> Sample:
        """Taken before resampling, whose interpolation would hide the noise."""
        binning = tuple(np.maximum(np.rint(self.voxels_per_step), 1).astype(int).tolist())
        return Sample.of(
            self.turned, Grid(self.turned.known_voxel_size, self.grid.diameter, binning)
        )

    def camera(self, offset: int | None = None, dark: bool = False) -> Camera:
        """An `offset` of None is guessed. Pictures in colour or in 8 bits have none."""
        sample = self.sample
        if self.view.channels.colour or self.turned.dtype.base.itemsize == 1:
            offset = offset or 0
        each = (
            estimate_camera(own, sample.grid, sample.step, offset, dark) for own in sample.channels
        )
        return Camera(*map(min, zip(*each, strict=True)))

    def levels(self, dark: bool, offset: int | None = None) -> Levels:
        own, (_, black, least) = self.sample.grid, self.camera(offset, dark)
        levels = estimate_levels((-tile if dark else tile for tile in self.sample.tiles), own.cell)
        louder = math.sqrt(math.prod(own.spacing) / math.prod(self.grid.spacing))
        noise, grain = louder * levels.noise, louder * levels.grain
        return levels._replace(noise=noise, grain=grain, black=black, least=least)

    @property
    def voxels_per_step(self) -> np.ndarray:
        return self.factors * self.grid.binning

    @property
    def steps(self) -> Shape:
        """The shape of the grid."""
        return self.grid.covering(self.view.shape)

    def steps_over(self, box: Box) -> Box:
        """The steps that cover a box of the volume's voxels."""
        start, stop = np.take([box.start, box.stop], self.order, axis=1) / self.voxels_per_step
        # Resampling rounds the view's length, so its last step answers for all that is left.
        start = np.minimum(np.floor(start), np.subtract(self.steps, 1))
        return Box.of(start, np.ceil(stop)).clipped(self.steps)

    def voxels_under(self, steps: Box) -> Box:
        ends = np.array([steps.start, steps.stop]) * self.voxels_per_step
        return self.unturned(Box.of(np.floor(ends[0]), np.ceil(ends[1])).clipped(self.turned.shape))

    def unturned(self, box: Box) -> Box:
        return Box.of(*np.take([box.start, box.stop], np.argsort(self.order), axis=1))

    def to_view(self, points: np.ndarray) -> np.ndarray:
        return (points[:, self.order] + 0.5) / self.factors - 0.5

    def from_view(self, points: np.ndarray) -> np.ndarray:
        return ((points + 0.5) * self.factors - 0.5)[:, np.argsort(self.order)]


def place(volume: Volume, card: Card | None, diameter: float | None = None) -> Frame:
    """The view and grid to work on, for a model or for none. Reads no voxels."""
    voxel_size = volume.known_voxel_size
    if card is None:
        if diameter is None:
            raise InputError("--model none needs the cells' size: give --diameter in µm.")
        return Frame.of(volume, Grid.for_cells(voxel_size, diameter))
    grid = card.grid if diameter is None else card.grid.for_diameter(diameter)
    Grid.for_cells(voxel_size, grid.diameter)  # refuses sizes in the wrong unit
    return Frame.of(volume, grid, card.tolerance)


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
