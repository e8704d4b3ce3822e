"""Labelled images made ready for drawing patches: in memory, or on disk where they do not fit."""

import math
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import chain
from pathlib import Path
from typing import IO

import numpy as np
from scipy import ndimage
from scipy.spatial import KDTree

from jaxcell._core import Box, Channels, Grid, Shape, round_up, tiles_of
from jaxcell.io import Volume
from jaxcell.io.outputs import writing
from jaxcell.io.views import read_mirrored
from jaxcell.models import Normalisation
from jaxcell.models.contrast import (
    INPUT_GAIN,
    Pooling,
    floor_of,
    level_under,
    log_contrast,
    measure_tissue,
    spread,
)
from jaxcell.training.config import TrainingConfig
from jaxcell.training.labelled import LabelledImage, Voxels
from jaxcell.training.targets import adaptive_sigmas

# On disk, a patch meets a few chunks of 64 kB, not a page for each of its rows.
CHUNK = {2: (128, 128), 3: (16, 32, 32)}
TILE_VOXELS = 1 << 22
BYTES_PER_VOXEL = 4


@dataclass(frozen=True, eq=False)
class Example:
    """An image in the model's frame, with its points.

    `bins` gives each channel's contrast in the bin at each voxel, and `span` is their range. A
    turned or scaled patch picks the nearest, and so keeps the image's own noise and sharpness,
    which interpolation would not. The loss sees only what is `known`. With a `mask`, that is what
    is learned, and not the centres. `weight` and `markers` are those of its `LabelledImage`.
    """

    shape: Shape
    bins: Callable[[Voxels], np.ndarray]
    known: Callable[[Voxels], np.ndarray]
    points: np.ndarray
    sigmas: np.ndarray
    grid: Grid
    channels: Channels
    sign: int
    span: tuple[float, float]
    mask: Callable[[Voxels], np.ndarray] | None
    weight: float | None
    markers: np.ndarray | None = None

    @cached_property
    def tree(self) -> KDTree:
        return KDTree(self.points * self.grid.voxel_size)

    @property
    def known_voxels(self) -> float:
        """Estimated from a lattice."""
        lattice = np.ix_(*(np.linspace(0, n - 1, min(n, 64)).astype(int) for n in self.shape))
        return float(self.known(lattice).mean()) * math.prod(self.shape)


class Store:
    """Makes examples. With a `folder`, their bins go to a nameless file there."""

    def __init__(
        self,
        config: TrainingConfig,
        folder: Path | None = None,
        normalisation: Normalisation = Normalisation(),
    ) -> None:
        self.normalisation = normalisation
        self.config, self.folder = config, folder
        self.file: IO[bytes] | None = None

    def __enter__(self) -> "Store":
        if self.folder:
            self.file = tempfile.TemporaryFile(dir=self.folder)
        return self

    def __exit__(self, *_: object) -> None:
        if self.file:
            self.file.close()

    def example(
        self, image: LabelledImage, box: Box | None = None, inside: bool = False
    ) -> Example:
        """Only what is `inside` the box, or else only what is outside it, counts as known."""
        grid, shape = image.grid, image.volume.shape
        extremes: list[float] = []

        def normalised() -> Iterator[tuple[Box, np.ndarray]]:
            for tile in _tiles(shape):
                bins = _contrast(image, tile, self.normalisation)
                extremes.extend([float(bins.min()), float(bins.max())])
                yield tile, bins

        def known(voxels: Voxels) -> np.ndarray:
            searched = image.covers(voxels)
            return searched if box is None else searched & (box.covers(voxels) == inside)

        keep = partial(self._on_disk, self.file) if self.file else _in_memory
        bins, drawn = keep(shape, normalised()), image.mask
        mask = keep(shape, ((t, _bins(drawn, grid, t)) for t in _tiles(shape))) if drawn else None
        sigma, voxels = self.config.sigma(grid), bool(self.config.target_voxels)
        sigmas = adaptive_sigmas(image.points * grid.voxel_size, sigma, 0 if voxels else sigma / 2)
        span = min(extremes), max(extremes)
        seen = grid, image.volume.channels, -1 if image.dark else 1
        return Example(
            shape, bins, known, image.points, sigmas, *seen, span, mask, image.weight, image.markers
        )

    def _on_disk(
        self, file: IO[bytes], shape: Shape, tiles: Iterator[tuple[Box, np.ndarray]]
    ) -> Callable[[Voxels], np.ndarray]:
        chunk, offset, ndim = CHUNK[len(shape)], file.seek(0, 2), len(shape)
        for tile, bins in tiles:
            whole = round_up(tile.shape, chunk)
            bins = np.pad(bins, [(0, 0), *((0, n) for n in np.subtract(whole, tile.shape))])
            sizes = (n for w, c in zip(whole, chunk, strict=True) for n in (w // c, c))
            order = *range(1, 2 * ndim, 2), *range(2, 2 * ndim + 1, 2), 0
            with writing(self.folder):
                file.write(bins.reshape(len(bins), *sizes).transpose(order).tobytes())
                file.flush()
        layout = (*np.floor_divide(round_up(shape, chunk), chunk).tolist(), *chunk, len(bins))

        def read(voxels: Voxels) -> np.ndarray:
            # Mapped anew each time, so that the pages read do not pile up in this process.
            stored = np.memmap(file, np.float32, "r", offset, layout)
            chunks, within = zip(*map(np.divmod, voxels, chunk), strict=True)
            return np.moveaxis(np.asarray(stored[(*chunks, *within)]), -1, 0)

        return read


def _tiles(shape: Shape) -> Iterator[Box]:
    """Whole rows of chunks, in the order of their storage."""
    chunk = CHUNK[len(shape)]
    rows = chunk[-2] * max(1, TILE_VOXELS // (math.prod(chunk[:-1]) * shape[-1]))
    return tiles_of(shape, (*chunk[:-2], rows, shape[-1]))


def _bins(volume: Volume, grid: Grid, box: Box) -> np.ndarray:
    """For each channel, the mean of the bin at each voxel."""
    wide = box.grown(np.floor_divide(grid.binning, 2))
    bins = volume.by_channel(read_mirrored(volume, wide)).astype(np.float32, order="C")
    ndimage.uniform_filter(bins, (1, *grid.binning), output=bins)
    return bins[(slice(None), *box.within(wide).slices)]


def _contrast(image: LabelledImage, box: Box, rule: Normalisation) -> np.ndarray:
    """What `detect` computes for each bin, for the bin at each voxel."""
    pooling, levels = Pooling.of(image.grid, voxels=True), image.levels
    sign = -1 if image.dark else 1
    if rule.method == "global":
        above = sign * _bins(image.volume, image.grid, box) - levels.background
        return np.arcsinh(above / levels.unit(rule)) / INPUT_GAIN
    wide = _bins(image.volume, image.grid, pooling.around(box)) - np.float32(levels.black)
    tissue = measure_tissue(wide, pooling)
    floor = floor_of(tissue, levels.least, sign, image.volume.channels)
    light, floor = pooling.inner(wide), spread(floor, pooling)
    level = level_under(light, floor, partial(spread, tissue.level, pooling))
    contrast = log_contrast(light, level, floor, sign)
    (y, x), (height, width) = pooling.phase(box), box.shape[-2:]
    return np.asarray(contrast[..., y : y + height, x : x + width])


def _in_memory(
    shape: Shape, tiles: Iterator[tuple[Box, np.ndarray]]
) -> Callable[[Voxels], np.ndarray]:
    first = next(tiles)
    whole = np.empty((len(first[1]), *shape), np.float32)
    for tile, bins in chain([first], tiles):
        whole[(slice(None), *tile.slices)] = bins
    flat = whole.reshape(len(whole), -1)
    return lambda voxels: flat.take(np.ravel_multi_index(voxels, shape), axis=1)
