"""Set labels aside for validation."""

import math
from collections.abc import Sequence

import numpy as np

from jaxcell.detection.labelled import LabelledImage
from jaxcell.geometry import Box

# With fewer images than this, one of them is too much to lose and too little to judge by.
IMAGES_FOR_WHOLE = 8
# More would slow tuning, and no longer steady it.
MAX_VALIDATION_POINTS = 3000
# Tuning holds their maps in memory.
MAX_VALIDATION_STEPS = 1 << 26


def hold_out(images: Sequence[LabelledImage], share: float, seed: int) -> dict[str, Box]:
    """By image name, boxes that hold about `share` of all points: whole images, or slabs."""
    rng = np.random.default_rng(seed)
    labelled = [images[i] for i in rng.permutation(len(images)) if len(images[i].points)]
    total = sum(len(image.points) for image in labelled)
    steps = sum(math.prod(image.grid.covering(image.volume.shape)) for image in labelled)
    share = min(share, MAX_VALIDATION_POINTS / total, MAX_VALIDATION_STEPS / steps)
    boxes, wanted = {}, max(1, round(share * total))
    for image in labelled:
        count = len(image.points)
        if len(labelled) < IMAGES_FOR_WHOLE:
            taken = min(wanted, int(np.ceil(share * count)))
        else:
            taken = count if count <= 1.5 * wanted else wanted
        if taken > 0:
            boxes[image.name] = _slab(image, taken, rng)
            wanted -= taken
    return boxes


def _slab(image: LabelledImage, count: int, rng: np.random.Generator) -> Box:
    """A slab with `count` points, at one end of the axis along which they spread the most."""
    start, stop = np.zeros(image.volume.ndim), np.array(image.volume.shape)
    if count < len(image.points):
        axis = np.argmax(image.points.std(axis=0) * image.volume.known_voxel_size)
        along = np.sort(image.points[:, axis])
        if rng.random() < 0.5:
            stop[axis] = np.floor(along[count - 1 : count + 1].mean() + 1.5)
        else:
            start[axis] = np.floor(along[::-1][count - 1 : count + 1].mean() + 0.5)
    return Box.of(start, stop).clipped(image.volume.shape)
