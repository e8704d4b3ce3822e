"""From the blocks' candidates to cells, band by band, so that memory does not grow with them."""

from collections.abc import Iterable, Iterator
from itertools import chain
from tempfile import TemporaryFile

import numpy as np

from jaxcell._core import Box, Shape, round_up
from jaxcell._core.classes import CLASS, Classes
from jaxcell.blockwise import Budget, Results, Threads, run_blocks
from jaxcell.io.outputs import writing
from jaxcell.models import Detector
from jaxcell.peaks import prune_overlaps
from jaxcell.peaks.overlap import pruning_reach
from jaxcell.peaks.profiles import ray_offsets

# A candidate in packed tissue, with its tree and its pairs.
CANDIDATE_BYTES = 1200
BAND_ROWS = (50_000, 1_000_000)
MAX_THREADS = 16
# The share of the budget above which the finished cells stay on disk.
SPOOLED_ABOVE = 0.02


def pruning_margin(detector: Detector) -> Shape:
    """How many of the volume's voxels away a candidate can lie, and still drop another."""
    grid, size = detector.grid, np.array(detector.frame.apparent_size)
    longest = np.linalg.norm(
        ray_offsets(grid.diameter / 2, grid.spacing) * grid.spacing, axis=-1
    ).max()
    return round_up(longest * pruning_reach(detector.config.overlap) / size + 1, 1)


def merged_rows(
    results: Results, detector: Detector, budget: Budget, dtype: np.dtype
) -> Iterator[np.ndarray]:
    """Arrays of a `row_type`, sorted by z, y and x of the nearest voxel."""
    frame, volume, overlap = detector.frame, detector.frame.volume, detector.config.overlap
    margin, ndim = pruning_margin(detector), volume.ndim
    cores = min(budget.cores, MAX_THREADS)
    threads = Threads(1 + cores // 4, cores)
    affordable = budget.memory / 2 / CANDIDATE_BYTES / sum(threads)
    even = results.headers["rows"].sum() / (2 * threads.computing)
    most = np.clip(min(affordable, even), *BAND_ROWS)

    def near(band: Box) -> Box:
        # A block lists peaks up to a bin and a half beyond its box.
        return frame.bins_over(band.grown(margin)).grown(2)

    def bands(box: Box, some: Results) -> Iterator[tuple[Box, Results]]:
        some = some.meeting(near(box))
        expected = some.expected_rows(frame.bins_over(box))
        if expected <= most or box.size == 1:
            if some.headers["rows"].any():
                yield box, some
            return
        axis = next(axis for axis, length in enumerate(box.shape) if length > 1)
        for half in box.cut(axis):
            yield from bands(half, some)

    def with_contrast(rows: np.ndarray) -> np.ndarray:
        """A run of version 1 did not measure it."""
        return rows if rows.shape[1] > ndim + 4 else np.c_[rows, np.full(len(rows), np.nan)]

    def gather(band: tuple[Box, Results]) -> np.ndarray:
        wide = band[0].grown(margin)
        # Positions can overhang the volume, and belong to the band at that face.
        low = np.where(np.array(band[0].start) > 0, wide.start, -np.inf)
        high = np.where(np.less(band[0].stop, volume.shape), wide.stop, np.inf)
        return np.concatenate(
            [
                rows[((rows[:, 1:ndim] >= low[1:]) & (rows[:, 1:ndim] < high[1:])).all(axis=1)]
                for rows in map(with_contrast, band[1].rows(low[0], high[0]))
            ]
        )

    def prune(band: tuple[Box, Results], rows: np.ndarray) -> np.ndarray:
        ends = np.cumsum([ndim, 5, len(detector.markers)])
        positions, measures, markers, measured = np.split(rows, ends, axis=1)
        score, radius, intensity, inside, contrast = measures.T
        kept = prune_overlaps(positions * frame.apparent_size, radius, score, overlap)
        positions = np.clip(positions, 0, np.subtract(volume.shape, 1))
        voxels = np.rint(positions).astype(np.int64)
        chosen = np.flatnonzero(kept & (inside > 0) & band[0].covers(voxels.T))
        chosen = chosen[np.argsort(np.ravel_multi_index(tuple(voxels[chosen].T), volume.shape))]
        cells = np.zeros(len(chosen), dtype)
        cells["positions"], cells["score"] = positions[chosen], score[chosen]
        cells["radius_um"], cells["intensity"] = radius[chosen], intensity[chosen]
        cells["contrast"] = contrast[chosen]
        if detector.markers:
            cells[CLASS] = Classes.likeliest(markers[chosen], detector.markers).labels
        for name, column in zip((dtype.names or ())[::-1], measured[chosen].T[::-1], strict=False):
            cells[name] = column
        return cells

    return run_blocks(bands(Box.whole(volume.shape), results), gather, prune, threads)


def spooled(pieces: Iterable[np.ndarray], dtype: np.dtype, budget: Budget) -> np.ndarray:
    """The pieces as one array. A large one maps a nameless file, and takes no memory until used."""
    pieces = iter(pieces)
    held, size = [np.empty(0, np.uint8)], 0
    for piece in pieces:
        held.append(piece.view(np.uint8))
        if (size := size + piece.nbytes) > SPOOLED_ABOVE * budget.memory:
            with (
                writing(budget.scratch or "scratch data"),
                TemporaryFile(dir=budget.scratch) as file,
            ):
                for part in chain(held, pieces):
                    file.write(part.view(np.uint8).data)
                return np.memmap(file, dtype, "c")
    return np.concatenate(held).view(dtype)
