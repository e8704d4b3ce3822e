"""Set labels aside for validation."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from jaxcell._core import Box
from jaxcell.training.labelled import LabelledImage

# With fewer images than this, two of them are too much to lose, and one too little to judge by.
IMAGES_FOR_WHOLE = 6
# More would slow tuning, and no longer steady it.
MAX_VALIDATION_POINTS = 3000
# Tuning holds their maps in memory.
MAX_VALIDATION_BINS, MAX_TRAINING_BINS = 1 << 26, 1 << 24


def hold_out(images: Sequence[LabelledImage], share: float, seed: int) -> dict[str, Box]:
    """By image name, boxes that hold about `share` of all points: whole images, or slabs.

    Whole images show how a model does on another animal, which a part of a training image cannot.
    """
    rng = np.random.default_rng(seed)
    images = [images[i] for i in rng.permutation(len(images)).tolist()]
    counts = np.array([len(image.points) for image in images])
    bins = np.array([math.prod(image.grid.covering(image.volume.shape)) for image in images])
    share = min(share, MAX_VALIDATION_POINTS / counts.sum(), MAX_VALIDATION_BINS / bins.sum())
    wanted = max(1, round(share * counts.sum()))
    if len(images) >= IMAGES_FOR_WHOLE:
        # Evenly from the emptiest to the fullest, because a count has to be right in both.
        ranked = np.argsort(counts / bins, kind="stable")
        apart = len(images) // max(2, round(share * len(images)))
        choices = (ranked[first::apart] for first in rng.permutation(apart))
        chosen = min(choices, key=lambda some: abs(math.log((counts[some].sum() + 0.1) / wanted)))
        if wanted / 3 <= counts[chosen].sum() <= 2.5 * wanted and (
            bins[chosen].sum() <= 2 * MAX_VALIDATION_BINS
        ):
            return {images[i].name: Box.whole(images[i].volume.shape) for i in chosen}
    boxes = {}
    for image, count in zip(images, counts, strict=True):
        if not count:  # a control shows what is counted where there is nothing
            boxes[image.name] = Box.whole(image.volume.shape).cut(image.volume.ndim - 1, share)[0]
        elif (taken := min(wanted, math.ceil(share * count))) > 0:
            boxes[image.name] = _slab(image, taken, rng)
            wanted -= taken
    return {name: box for name, box in boxes.items() if box.size}


def like_held_out(
    images: Sequence[LabelledImage], held_out: Mapping[str, Box]
) -> list[LabelledImage]:
    """Training images with the shape of a held-out one, which therefore compile nothing new.

    The few whole images that are held out can differ from all the others.
    """
    shapes = {i.volume.shape for i in images if held_out.get(i.name) == Box.whole(i.volume.shape)}
    alike = [i for i in images if i.name not in held_out and i.volume.shape in shapes]
    bins = [math.prod(image.grid.covering(image.volume.shape)) for image in alike]
    if len(images) < IMAGES_FOR_WHOLE or not alike or max(bins) > MAX_TRAINING_BINS:
        return []
    return alike[:: math.ceil(sum(bins) / MAX_TRAINING_BINS)]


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
