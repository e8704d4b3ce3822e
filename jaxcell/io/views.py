"""Cropped, transposed and resampled views of a volume. They too are read box by box."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse

from jaxcell._core import Box, InputError, Lengths, Shape
from jaxcell.io.cache import ChunkCache, aligned
from jaxcell.io.images import Volume


def _view(
    volume: Volume, shape: Shape, voxel_size: Lengths | None, read: Callable[[Box], np.ndarray]
) -> Volume:
    return Volume(volume.name, shape, volume.dtype, voxel_size, read, channels=volume.channels)


def cropped(volume: Volume, box: Box) -> Volume:
    def read(part: Box) -> np.ndarray:
        return volume.read(part.shifted(box.start))

    return _view(volume, box.shape, volume.voxel_size, read)


def read_mirrored(volume: Volume, box: Box) -> np.ndarray:
    """The box may overhang the volume."""
    there = box.clipped(volume.shape)
    if there == box:
        return volume.read(box)
    inner = there.within(box)
    if not isinstance(volume.read, ChunkCache):
        voxels = volume.read(there)
        missing = [*zip(inner.start, np.subtract(box.stop, there.stop), strict=True)]
        missing += [(0, 0)] * (voxels.ndim - volume.ndim)
        return voxels.__array_namespace__().pad(voxels, missing, "symmetric")
    # In place: nearly every block of a small volume meets a face, and a copy costs a fifth of it.
    voxels = aligned(box.shape, volume.dtype)
    volume.read.fill(voxels[inner.slices], there)
    for axis in reversed(range(volume.ndim)):
        rows = np.moveaxis(voxels[inner.slices[:axis]], axis, 0)
        start, stop = inner.start[axis], inner.stop[axis]
        _mirror_before(rows, start, stop)
        _mirror_before(rows[::-1], len(rows) - stop, len(rows) - start)
    return voxels


def _mirror_before(rows: np.ndarray, start: int, stop: int) -> None:
    """Fill the rows before `start` from those up to `stop`, in several goes if they are few."""
    while start:
        count = min(start, stop - start)
        rows[start - count : start] = rows[start : start + count][::-1]
        start -= count


def transposed(volume: Volume, order: Shape) -> Volume:
    """Axis i of the view is axis `order[i]` of the volume."""
    back = np.argsort(order)
    if order == tuple(range(volume.ndim)):
        return _view(volume, volume.shape, volume.known_voxel_size, volume.read)

    def read(box: Box) -> np.ndarray:
        values = volume.read(Box.of(np.take(box.start, back), np.take(box.stop, back)))
        return values.transpose(*order, *range(len(order), values.ndim))

    shape = tuple(volume.shape[axis] for axis in order)
    voxel_size = tuple(volume.known_voxel_size[axis] for axis in order)
    return _view(volume, shape, voxel_size, read)


def unstretched(volume: Volume, stretch: float) -> Volume:
    """With planes that count as `stretch` times thinner."""
    if stretch == 1:
        return volume
    if volume.ndim != 3:
        raise InputError(f"{volume.name} is 2D, and has no z. Leave out `stretch`.")
    depth, *across = volume.known_voxel_size
    return replace(volume, voxel_size=(depth / stretch, *across))


def coarsest(volume: Volume, levels: Iterable[Volume], step: float) -> Volume:
    """The last of a pyramid's coarser `levels` whose voxels are within `step` µm, or `volume`."""
    extent = volume.extent
    for level in levels:
        if level.ndim != volume.ndim or (size := extent / level.shape).max() > step:
            break
        volume = replace(level, voxel_size=tuple(size))
    return volume


def resampled(volume: Volume, voxel_size: Lengths) -> Volume:
    """Linear interpolation, widened to an average where the new voxels are larger.

    The two grids share the outer corner of their first voxel.
    """
    factors = np.divide(voxel_size, volume.known_voxel_size)
    if (factors == 1).all():
        return volume

    def read(box: Box) -> np.ndarray:
        spans = zip(box.slices, factors, volume.shape, strict=True)
        taps, weights = zip(*(_interpolation(*span) for span in spans), strict=True)
        old = Box.of((each.min() for each in taps), (each.max() + 1 for each in taps))
        values = volume.read(old).astype(np.float32)
        for axis in np.argsort(-factors, kind="stable").tolist():  # shrink first, to move less
            if factors[axis] != 1:
                values = _mixed(values, axis, taps[axis] - old.start[axis], weights[axis])
        return values

    shape = tuple(max(1, round(n / f)) for n, f in zip(volume.shape, factors, strict=True))
    dtype = np.dtype((np.float32, volume.dtype.shape))
    return replace(_view(volume, shape, tuple(voxel_size), read), dtype=dtype)


def _interpolation(span: slice, factor: float, length: int) -> tuple[np.ndarray, np.ndarray]:
    """For each voxel in a `span` of the new axis, the old ones that make it, with weights."""
    centres = (np.arange(span.start, span.stop)[:, None] + 0.5) * factor - 0.5
    half = int(np.ceil(factor / 2 + 0.5))
    taps = np.rint(centres).astype(int) + np.arange(-half, half + 1)
    weights = np.clip((max(factor, 1) + 1) / 2 - np.abs(taps - centres), 0, 1)
    weights /= weights.sum(axis=1, keepdims=True)
    used = taps[weights > 0].clip(0, length - 1)
    return taps.clip(used.min(), used.max()), weights.astype(np.float32)


def _mixed(values: Any, axis: int, taps: np.ndarray, weights: np.ndarray) -> Any:
    xp = values.__array_namespace__()
    moved = xp.moveaxis(values, axis, 0)
    rows = moved.reshape(len(moved), -1)
    if xp is np:  # a sparse product makes no copy for each tap
        used = weights > 0
        entries = weights[used], taps[used], np.r_[0, used.sum(axis=1).cumsum()]
        product = sparse.csr_array(entries, (len(taps), len(rows))) @ rows
    else:
        product = (weights[..., None] * rows[taps]).sum(axis=1)
    return xp.moveaxis(product.reshape(-1, *moved.shape[1:]), 0, axis)
