"""Images whose values name regions."""

import math
from dataclasses import replace
from functools import lru_cache

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from jaxcell._core import Box, ImageLike, InputError, LengthsLike, tiles_of
from jaxcell.io.cache import tile_for
from jaxcell.io.images import Reading, Stack, Volume

MAX_REGION_ID = 1 << 53
SLAB_VOXELS = 1 << 24
# Atlases often name no unit. Their voxels are from 5 to 500 µm, so these can be only one thing.
UNITLESS_MICROMETRES, UNITLESS_MILLIMETRES = (5, 500), (0.005, 0.5)


def open_stack(image: ImageLike, voxel_size: LengthsLike | None = None, level: int = 0) -> Stack:
    """An image of an atlas, or of labels that came from one."""
    stack = Stack.open(image, Reading.of(voxel_size, level=level))
    if stack.source.indices:
        stack = replace(stack, source=stack.source.indices, axes="yx")
    if stack.size("s") * stack.size("c") * stack.size("t") > 1:
        raise InputError(f"{stack.name} has colours or channels. Give one value for each voxel.")
    sizes = np.array([stack.source.unitless.get(axis, 0) for axis in stack.space])
    for (least, most), unit in (UNITLESS_MICROMETRES, 1), (UNITLESS_MILLIMETRES, 1000):
        if stack.voxel_size is None and least * 0.999 <= sizes.min() and sizes.max() <= most:
            return replace(stack, voxel_size=tuple((sizes * unit).round(4).tolist()))
    return stack


def open_labels(image: ImageLike, voxel_size: LengthsLike | None = None, level: int = 0) -> Volume:
    """Whole numbers from 0, which never pass through a float on our side."""
    stored = open_stack(image, voxel_size, level).volume()
    if stored.dtype.kind == "u" and stored.dtype.itemsize <= 4:
        return stored
    is_float = stored.dtype.kind == "f"
    exact = 2 ** (np.finfo(stored.dtype).nmant + 1) if is_float else MAX_REGION_ID

    def read(box: Box) -> np.ndarray:
        values = np.nan_to_num(stored.read(box))
        if not values.min() >= 0 or (is_float and (values != np.rint(values)).any()):
            raise InputError(
                f"{stored.name} holds values that are not whole numbers from 0, so they are no "
                "labels. Resample labels by the nearest neighbour."
            )
        if values.max().item() > exact:
            raise InputError(
                f"{stored.name} holds ids past {exact} as {stored.dtype}, in which neighbouring "
                "ids are one number. Make it again with 32-bit integers."
            )
        return values.astype(np.int64)

    return replace(stored, dtype=np.dtype(np.int64), read=read)


def values_at(volume: Volume, voxels: np.ndarray) -> np.ndarray:
    """Reads only around these voxels, in the order of storage."""
    tile, values = tile_for(volume), np.zeros(len(voxels), volume.dtype)
    counts = -(-np.array(volume.shape) // tile)
    index = np.ravel_multi_index(tuple((voxels // tile).T), counts)
    order = np.argsort(index.astype(np.min_scalar_type(counts.prod())), kind="stable")
    for rows in np.split(order, np.flatnonzero(np.diff(index[order])) + 1) if len(order) else []:
        own = voxels[rows]
        box = Box.of(own.min(axis=0), own.max(axis=0) + 1)
        values[rows] = volume.read(box)[tuple((own - box.start).T)]
    return values


def separated(labels: Volume) -> Volume:
    """With an id of its own for each connected object, where several share one."""
    from skimage.measure import label

    depth = max(1, SLAB_VOXELS // math.prod(labels.shape[1:]))
    slabs = list(tiles_of(labels.shape, (depth, *labels.shape[1:])))

    @lru_cache(maxsize=2)
    def pieces(index: int) -> np.ndarray:
        """Each slab also takes the last plane of the one before."""
        start = (max(slabs[index].start[0] - 1, 0), *slabs[index].start[1:])
        return label(labels.read(Box(start, slabs[index].stop)))

    firsts, links = [0], [np.zeros((2, 0), int)]
    for index in range(len(slabs)):
        firsts.append(firsts[-1] + int(pieces(index).max()))
        if index:
            above, below = pieces(index - 1)[-1], pieces(index)[0]
            pairs = above[above > 0] + firsts[-3], below[above > 0] + firsts[-2]
            links.append(np.unique(pairs, axis=1))
    edges, count = np.concatenate(links, axis=1), firsts[-1] + 1
    graph = sparse.coo_array((np.ones(edges.shape[1]), tuple(edges)), (count, count))
    ids = csgraph.connected_components(graph, directed=False)[1]

    def read(box: Box) -> np.ndarray:
        values = np.zeros(box.shape, ids.dtype)
        for index in range(box.start[0] // depth, -(-box.stop[0] // depth)):
            part = slabs[index] & box
            own = pieces(index)[-slabs[index].shape[0] :][part.within(slabs[index]).slices]
            values[part.within(box).slices] = np.where(own > 0, ids[own + firsts[index]], 0)
        return values

    return replace(labels, dtype=ids.dtype, read=read, chunks=slabs[0].shape)
