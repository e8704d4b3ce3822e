"""Images whose values name regions."""

from dataclasses import replace

import numpy as np

from jaxcell._core import Box, ImageLike, InputError, LengthsLike
from jaxcell.io.cache import tile_for
from jaxcell.io.images import Reading, Stack, Volume

MAX_REGION_ID = 1 << 53
# Atlases often name no unit. Their voxels are from 5 to 500 µm, so these can be only one thing.
UNITLESS_MICROMETRES, UNITLESS_MILLIMETRES = (5, 500), (0.005, 0.5)


def open_stack(image: ImageLike, voxel_size: LengthsLike | None = None, level: int = 0) -> Stack:
    """An image of an atlas, or of labels that came from one."""
    stack = Stack.open(image, Reading.of(voxel_size, level=level))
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
        values = stored.read(box)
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
