"""The part of an image that a run searched and that is no padding. Densities divide by it."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from jaxcell._core import Box, InputError, Json, Lengths
from jaxcell.blockwise import Mask
from jaxcell.io import open_image
from jaxcell.io.located import ImageGeometry

if TYPE_CHECKING:
    from shapely import Geometry

# A grid's voxels are looked at in at most this many points together.
MAX_POINTS = 1 << 23


@dataclass(frozen=True)
class Searched:
    """What all the `masks` hold, from `least` to `most` voxels along each axis.

    `excluded` is an area that was drawn, as x and y from the image's corner.
    """

    image: ImageGeometry
    masks: list[Mask]
    least: np.ndarray
    most: np.ndarray
    excluded: "Geometry | None" = None

    @classmethod
    def of(
        cls, image: ImageGeometry, mask: Mask | None = None, excluded: "Geometry | None" = None
    ) -> "Searched | None":
        """None where that is all of the image. A further `mask` narrows it."""
        record, axes = image.record, "zyx"[-len(image.voxel_size) :]
        if not image.shape:
            return None
        masks = [Mask.decoded(each, image.shape) for each in record.get("searched", [])]
        if "searched" not in record and record.get("mask") not in (None, "auto"):
            if not Path(record["mask"]).exists():
                raise InputError(
                    f"{image.name} was searched within {record['mask']}, which has moved, and "
                    "densities need it. Put it back, or detect again."
                )
            masks.append(Mask.read(open_image(record["mask"]), image.shape))
        masks += [mask] if mask else []
        filters: list[Json] = [{}, *record.get("filters", [])]
        least, most = (
            np.array([pick(_limit(each, side, axis, none) for each in filters) for axis in axes])
            for side, pick, none in (("min", max, -np.inf), ("max", min, np.inf))
        )
        is_part = masks or excluded or np.isfinite(np.r_[least, most]).any()
        return cls(image, masks, least, most, excluded) if is_part else None

    def shares(self, box: Box, step: Lengths, axes: Sequence[int] | None = None) -> np.ndarray:
        """Of each voxel in a box of another grid, whose `step` is in µm.

        Its axes are these `axes` of the image. Along any other, a voxel spans the whole image.
        """
        shape, size = np.array(self.image.shape), np.array(self.image.voxel_size)
        own = list(range(len(shape)) if axes is None else axes)
        start, counts, widths = np.zeros(len(shape)), np.ones(len(shape), int), shape.astype(float)
        start[own], counts[own], widths[own] = box.start, box.shape, np.divide(step, size[own])
        parts = np.ceil(widths - 1e-6).clip(1).astype(int)
        while parts.prod() * counts.prod() > MAX_POINTS and parts.max() > 1:
            parts[parts.argmax()] = -(-parts.max() // 2)
        spans = zip(start, counts, parts, widths, strict=True)
        places = [(a + (np.arange(n * k) + 0.5) / k) * width - 0.5 for a, n, k, width in spans]
        blocks = self.on_lattice(places).reshape(np.c_[counts, parts].ravel().tolist())
        means = blocks.mean(axis=tuple(range(1, blocks.ndim, 2)), dtype=np.float32)
        return means.reshape(box.shape)

    def on_lattice(self, places: Sequence[np.ndarray]) -> np.ndarray:
        """At every combination of these positions along each axis."""
        lows = np.maximum(self.least, -0.5)
        highs = np.minimum(self.most, np.array(self.image.shape) - 0.5)
        within = (
            (p >= low) & (p <= high) for p, low, high in zip(places, lows, highs, strict=True)
        )
        inside = reduce(np.logical_and, np.meshgrid(*within, indexing="ij", sparse=True))
        for mask in self.masks:
            inside = inside & mask.on_lattice(places)
        if self.excluded:
            from shapely import contains_xy

            inside &= ~contains_xy(self.excluded, places[-1] + 0.5, places[-2][:, None] + 0.5)
        return inside

    @property
    def share(self) -> float:
        """Of the whole image."""
        return float(self.shares(Box((), ()), (), []))


def searched_share(image: ImageGeometry) -> float:
    return searched.share if (searched := Searched.of(image)) else 1.0


def _limit(step: Json, side: str, axis: str, otherwise: float) -> float:
    """A filter on a position leaves part of the image out."""
    return next((v for name, v in step.get(side, {}).items() if name.lower() == axis), otherwise)
