"""Label images: brought to the image's own voxels, tidied, and turned into runs and polygons."""

import itertools
from collections.abc import Sequence

import numpy as np
from scipy import ndimage

from jaxcell._core import Box

# At 1, as in linear interpolation, doubling would only repeat each bin.
VOTE_SLOPE = 0.6


def enlarged(labels: np.ndarray, places: Sequence[np.ndarray]) -> np.ndarray:
    """The labels at fractional `places` along each axis.

    The bins around a place vote, the nearer with more weight, which cuts the corners of stairs.
    """
    choices = []
    for along, length in zip(places, labels.shape, strict=True):
        along = np.clip(np.round(along, 6), 0, length - 1)
        low = np.floor(along).astype(int)
        share = (along - low).astype(np.float32)
        high, share = low + (share > 0), 0.5 + (share - 0.5) * VOTE_SLOPE
        # Steps that weigh the same still differ a little, so that ties do not depend on labels.
        choices.append([(low, 1.0001 - share), (high, share)][: 1 + (high > low).any()])
    corners = list(itertools.product(*choices))
    taken = [labels]
    for axis, options in enumerate(choices):
        taken = [each.take(index, axis) for each in taken for index, _ in options]
    if len(taken) == 1:
        return taken[0]
    mixed = np.nonzero(np.logical_or.reduce([each != taken[0] for each in taken[1:]]))
    rivals = np.array([each[mixed] for each in taken])
    weights = np.array(
        [np.prod([w[at] for (_, w), at in zip(c, mixed, strict=True)], axis=0) for c in corners]
    )
    votes = np.array([weights.sum(axis=0, where=rivals == rival) for rival in rivals])
    taken[0][mixed] = np.take_along_axis(rivals, votes.argmax(axis=0)[None], 0)[0]
    return taken[0]


def in_one_piece(labels: np.ndarray, seeds: np.ndarray, numbers: np.ndarray) -> np.ndarray:
    """Of each of these `numbers`, the piece that holds its seed, with its holes filled.

    Any other cell becomes -1.
    """
    from skimage.measure import label

    labels[tuple(seeds.T)] = numbers
    pieces, count = label(labels, connectivity=1, return_num=True)
    kept = np.full(count + 1, -1, np.int32)
    kept[0], kept[pieces[tuple(seeds.T)]] = 0, numbers
    labels = kept[pieces]

    gaps, count = ndimage.label(labels == 0)
    is_hole = np.arange(count + 1) > 0
    # A stack may be so thin that a hole is open at its first and last planes.
    for axis in -2, -1:
        is_hole[gaps.take([0, -1], axis)] = False
    inner = np.flatnonzero(is_hole[gaps])
    least = np.full(count + 1, np.iinfo(np.int32).max, np.int32)
    most = np.zeros(count + 1, np.int32)
    for stride in np.array(labels.strides) // labels.itemsize:
        for beside in inner - stride, inner + stride:
            is_inside = (beside >= 0) & (beside < labels.size)
            wall = np.where(is_inside, labels.ravel().take(beside, mode="clip"), 0)
            gap = gaps.ravel()[inner[wall != 0]]
            np.minimum.at(least, gap, wall[wall != 0])
            np.maximum.at(most, gap, wall[wall != 0])
    labels.ravel()[inner] = np.where(least == most, most, 0)[gaps.ravel()[inner]]
    return labels


def runs_of(labels: np.ndarray) -> np.ndarray:
    """Rows of a run's first voxel, its length along the last axis, and its label, if above 0.

    >>> runs_of(np.array([[0, 7, 7], [7, 2, 0]])).tolist()
    [[0, 1, 2, 7], [1, 0, 1, 7], [1, 1, 1, 2]]
    """
    starts = np.ones(labels.shape, bool)
    np.not_equal(labels[..., 1:], labels[..., :-1], out=starts[..., 1:])
    first = np.flatnonzero(starts)
    lengths, values = np.diff(first, append=labels.size), labels.ravel()[first]
    kept = values > 0
    return np.column_stack(
        [*np.unravel_index(first[kept], labels.shape), lengths[kept], values[kept]]
    )


def paint_runs(runs: np.ndarray, box: Box, dtype: np.dtype) -> np.ndarray:
    """The labels in a box. Where runs overlap, the higher label wins."""
    first, length, value = runs[:, :-2] - box.start, runs[:, -2], runs[:, -1]
    stop = np.minimum(first[:, -1] + length, box.shape[-1])
    first[:, -1] = np.maximum(first[:, -1], 0)
    kept = ((first >= 0) & (first < box.shape)).all(axis=1) & (stop > first[:, -1])
    kept = np.flatnonzero(kept)[np.argsort(value[kept], kind="stable")]
    length, labels = stop[kept] - first[kept, -1], np.zeros(box.size, dtype)
    before = np.ravel_multi_index(tuple(first[kept].T), box.shape) - (np.cumsum(length) - length)
    labels[np.repeat(before, length) + np.arange(length.sum())] = np.repeat(value[kept], length)
    return labels.reshape(box.shape)


def polygons(labels: np.ndarray, numbers: np.ndarray) -> list[np.ndarray]:
    """The closed outline of each of these labels of a plane, as (y, x) from the outer corner.

    It joins the middles of the pixels' outer sides. All outlines are walked at once.

    >>> polygons(np.array([[0, 5]]), np.array([5]))[0].tolist()
    [[0.0, 1.5], [0.5, 2.0], [1.0, 1.5], [0.5, 1.0], [0.0, 1.5]]
    """
    padded = np.pad(labels, 1)
    flat, width, runs = padded.ravel(), padded.shape[1], runs_of(padded)
    present, first = np.unique(runs[:, -1], return_index=True)
    start = runs[first[np.searchsorted(present, numbers)], :2] @ [width, 1]
    # Clockwise, with the outside on the left: along the top, the right, the bottom and the left.
    ahead = np.array([1, width, -1, -width])
    walker, pixel, heading, trail = np.arange(len(numbers)), start, np.zeros_like(start), []
    while len(walker):
        trail.append(np.stack([walker, pixel, heading]))
        front, left = pixel + ahead[heading], ahead[heading - 1]
        goes_on = flat[front] == numbers[walker]
        turns_left = goes_on & (flat[front + left] == numbers[walker])
        pixel = np.where(goes_on, front + left * turns_left, pixel)
        heading = (heading + ~goes_on - turns_left.astype(int)) % 4
        going = (pixel != start[walker]) | (heading != 0)
        walker, pixel, heading = walker[going], pixel[going], heading[going]
    trail.append(np.stack([np.arange(len(numbers)), start, np.zeros_like(start)]))
    walked = np.concatenate(trail, axis=1)
    walker, pixel, heading = walked[:, np.argsort(walked[0], kind="stable")]
    sides = np.array([[-0.5, 0], [0, 0.5], [0.5, 0], [0, -0.5]])
    points = np.stack(np.divmod(pixel, width), axis=1) - 0.5 + sides[heading]
    is_corner = np.ones(len(points), bool)
    is_corner[1:-1] = np.diff(points, 2, axis=0).any(axis=1) | (walker[:-2] != walker[2:])
    starts = np.flatnonzero(np.diff(walker[is_corner])) + 1
    return np.split(points[is_corner], starts)[: len(numbers)]
