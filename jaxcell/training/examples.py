"""Labelled images made ready for drawing patches: in memory, or on disk where they do not fit."""

import math
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import IO

import numpy as np
from scipy import ndimage
from scipy.spatial import KDTree

from jaxcell.config import Normalisation, TrainingConfig
from jaxcell.detection.labelled import LabelledImage, Voxels
from jaxcell.geometry import Box, Grid, Shape, round_up, tiles_of
from jaxcell.io import Volume
from jaxcell.io.outputs import writing
from jaxcell.training.targets import adaptive_sigmas

# On disk, a patch meets a few chunks of 64 kB, not a page for each of its rows.
CHUNK = {2: (128, 128), 3: (16, 32, 32)}
TILE_VOXELS = 1 << 23
BYTES_PER_VOXEL = 4


@dataclass(frozen=True, eq=False)
class Example:
    """An image in the model's frame, with its points.

    `bins` gives the normalised mean of the bin at each voxel. A turned or scaled patch picks the
    nearest, and so keeps the image's own noise and sharpness, which interpolation would not.
    `black` is what a stored 0 becomes, and `span` the range of the bins. The loss sees only what
    is `known`. With a `mask`, that is what is learned, and not the centres.
    """

    shape: Shape
    bins: Callable[[Voxels], np.ndarray]
    known: Callable[[Voxels], np.ndarray]
    points: np.ndarray
    sigmas: np.ndarray
    grid: Grid
    black: float
    span: tuple[float, float]
    mask: Callable[[Voxels], np.ndarray] | None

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

    def __init__(self, config: TrainingConfig, folder: Path | None = None) -> None:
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
        unit = image.levels.unit(Normalisation())
        black, extremes = -image.levels.background / unit, []

        def normalised() -> Iterator[tuple[Box, np.ndarray]]:
            for tile, bins in _bins(image.volume, grid):
                bins /= -unit if image.dark else unit
                bins += black
                extremes.extend([float(bins.min()), float(bins.max())])
                yield tile, bins

        def known(voxels: Voxels) -> np.ndarray:
            searched = image.covers(voxels)
            return searched if box is None else searched & (box.covers(voxels) == inside)

        keep = partial(self._on_disk, self.file) if self.file else _in_memory
        bins = keep(shape, normalised())
        mask = keep(shape, _bins(image.mask, grid)) if image.mask else None
        sigma, voxels = self.config.sigma(grid), bool(self.config.target_voxels)
        sigmas = adaptive_sigmas(image.points * grid.voxel_size, sigma, 0 if voxels else sigma / 2)
        span = min(extremes), max(extremes)
        return Example(shape, bins, known, image.points, sigmas, grid, black, span, mask)

    def _on_disk(
        self, file: IO[bytes], shape: Shape, tiles: Iterator[tuple[Box, np.ndarray]]
    ) -> Callable[[Voxels], np.ndarray]:
        chunk, offset, ndim = CHUNK[len(shape)], file.seek(0, 2), len(shape)
        for tile, bins in tiles:
            whole = round_up(tile.shape, chunk)
            bins = np.pad(bins, [(0, n) for n in np.subtract(whole, tile.shape)])
            split = bins.reshape(
                [n for w, c in zip(whole, chunk, strict=True) for n in (w // c, c)]
            )
            with writing(self.folder):
                file.write(
                    split.transpose(*range(0, 2 * ndim, 2), *range(1, 2 * ndim, 2)).tobytes()
                )
                file.flush()
        layout = (*np.floor_divide(round_up(shape, chunk), chunk).tolist(), *chunk)

        def read(voxels: Voxels) -> np.ndarray:
            # Mapped anew each time, so that the pages read do not pile up in this process.
            stored = np.memmap(file, np.float32, "r", offset, layout)
            chunks, within = zip(*map(np.divmod, voxels, chunk), strict=True)
            return np.asarray(stored[(*chunks, *within)])

        return read


def _bins(volume: Volume, grid: Grid) -> Iterator[tuple[Box, np.ndarray]]:
    """The mean of the bin at each voxel, by whole rows of chunks in the order of their storage."""
    shape, chunk = volume.shape, CHUNK[volume.ndim]
    rows = chunk[-2] * max(1, TILE_VOXELS // (math.prod(chunk[:-1]) * shape[-1]))
    for tile in tiles_of(shape, (*chunk[:-2], rows, shape[-1])):
        wide = tile.grown(np.floor_divide(grid.binning, 2)).clipped(shape)
        bins = volume.read(wide).astype(np.float32, order="C")
        ndimage.uniform_filter(bins, grid.binning, output=bins, mode="nearest")
        yield tile, bins[tile.within(wide).slices]


def _in_memory(
    shape: Shape, tiles: Iterator[tuple[Box, np.ndarray]]
) -> Callable[[Voxels], np.ndarray]:
    whole = np.empty(shape, np.float32)
    for tile, bins in tiles:
        whole[tile.slices] = bins
    return lambda voxels: whole.ravel()[np.ravel_multi_index(voxels, shape)]
