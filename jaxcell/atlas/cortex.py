"""A slab of cortex seen along one axis: its cells by layer and by depth."""

from collections import Counter
from dataclasses import dataclass
from typing import Any

import numpy as np

from jaxcell._core import Box, Findings, InputError, Json, LengthsLike, positive
from jaxcell._core.findings import summarise
from jaxcell._core.geometry import reach_of
from jaxcell._core.types import Names
from jaxcell.atlas import depths
from jaxcell.atlas.counts import NO_REGION
from jaxcell.atlas.searched import Searched
from jaxcell.atlas.slabs import Slab, SlabRegions
from jaxcell.atlas.warps import centres
from jaxcell.io.labels import values_at

MAX_LAYERS = 100
MAX_BINS = 2000
# Depth is measured on a copy of the mask with at most this many pixels.
DEPTH_PIXELS = 1_000_000


@dataclass(frozen=True, eq=False)
class CortexSlab:
    """A slab seen along the axis of projection. `thickness` is in mm, and None in 2D."""

    slab: Slab
    axes: list[int]
    mask: SlabRegions | None
    thickness: float | None

    @classmethod
    def of(
        cls,
        slab: Slab,
        regions: Any,
        size: LengthsLike | None,
        through: str,
        thickness: float | None,
    ) -> "CortexSlab":
        image, ndim = slab.image, len(slab.image.voxel_size)
        if through not in ("z", "y", "x")[: 3 if ndim == 3 else 1]:
            raise InputError(f"`through` is z, or in a volume y or x, not {through}.")
        axis = "zyx".index(through)
        if thickness is not None:
            thickness = positive(thickness, "`thickness`") / 1000
        elif ndim == 3 and image.shape:
            thickness = image.shape[axis] * image.voxel_size[axis] / 1000
        elif ndim == 3:
            raise InputError(f"Nothing records how thick {image.name} is. Give `thickness` in µm.")
        mask = None if regions is None else slab.regions(regions, size, axis)
        if mask and mask.labels.ndim == 3:
            raise InputError(f"{mask.labels.name} is a volume. For those, use jaxcell count.")
        return cls(slab, [a for a in range(ndim) if a != axis or ndim == 2], mask, thickness)

    def by_layer(self, names: Names | None) -> Json:
        assert self.mask
        areas, found = self.mask.sizes(), Counter(self.mask.ids_at(self.slab.points).tolist())
        if len(areas) > MAX_LAYERS:
            raise InputError(
                f"{self.mask.labels.name} has {len(areas)} values, and a mask up to {MAX_LAYERS} "
                "layers. Give each layer one whole number, and save it without loss."
            )
        words = names.split(",") if isinstance(names, str) else names
        if words and max(areas) > len(words):
            raise InputError(f"`names` has no name for layer {max(areas)} of {self.slab.name}.")
        ids = [*areas, 0, -1]
        named = [NO_REGION.get(n) or str(words[n - 1] if words else n).strip() for n in ids]
        room = np.array([areas.get(n, np.nan) for n in ids]) * (self.thickness or 1)
        cells = [found[n] for n in ids]
        return {
            "slab": self.slab.name,
            "layer_id": ids,
            "layer": named,
            "cells": cells,
            "room": room,
        }

    def _coarse(self) -> tuple[np.ndarray, np.ndarray]:
        """The layers on a grid that is small enough for distances, and its step."""
        image = self.slab.image.along(self.axes)
        if self.mask:
            shape, size = self.mask.labels.shape, self.mask.labels.known_voxel_size
        else:
            shape = image.shape or reach_of(self.slab.points[:, self.axes])
            size = image.voxel_size
        zoom = max(1, np.sqrt(np.prod(shape, dtype=float) / DEPTH_PIXELS))
        small = tuple(np.ceil(np.divide(shape, zoom)).astype(int).tolist())
        ids, factors = np.ones(small, int), np.divide(shape, small)
        if self.mask:
            pixels = centres(Box.whole(small), factors).astype(int).reshape(-1, 2)
            ids = values_at(self.mask.labels, pixels).reshape(small)
        return ids, factors * size

    def by_depth(self, along: str | None, width: float, layers: int | None) -> tuple[Json, Json]:
        """The profile, and the borders. Cells and area are binned by the same pixels."""
        ids, step = self._coarse()
        tissue, name = ids > 0, self.slab.name
        drawn = np.unique(ids[tissue], return_counts=True)[1]
        letters = ["zyx"[-len(self.slab.image.voxel_size) :][axis] for axis in self.axes]
        if along is None and len(drawn) < 2:
            raise InputError(f"The mask of {name} has one layer. Give `depth_axis`.")
        if along is None:
            depth = depths.depth_between_surfaces(ids, tuple(step))
        elif (letter := along.lower().lstrip("+-")) in letters:
            depth = depths.depth_along(tissue, tuple(step), letters.index(letter), along[0] == "-")
        else:
            raise InputError(
                f"`depth_axis` is {' or '.join(letters)}, or with a minus, not {along}."
            )
        bins = (depth / width).astype(int)
        if bins[tissue].max() >= MAX_BINS:
            raise InputError(f"`bin_size` {width:g} makes more than {MAX_BINS} bins. It is in µm.")
        places = ((self.slab.points + 0.5) * self.slab.image.voxel_size)[:, self.axes]
        pixels = np.floor(places / step).astype(int)
        index = tuple(pixels[((pixels >= 0) & (pixels < ids.shape)).all(axis=1)].T)
        shares = None
        if searched := Searched.of(self.slab.image):
            shares = searched.shares(Box.whole(ids.shape), tuple(step), self.axes)[tissue]
        room = np.bincount(bins[tissue], shares) * step.prod() / 1e6 * (self.thickness or 1)
        kept = np.flatnonzero(room)
        cells = np.bincount(bins[index][tissue[index]], minlength=len(room))[kept]
        count = layers or (len(drawn) if len(drawn) > 1 else None)
        proposed = kept[depths.propose_borders(cells, room[kept], count)] * float(width)
        beside = np.full(len(proposed), np.nan)
        if len(drawn) == len(proposed) + 1:
            beside = np.quantile(depth[tissue], drawn.cumsum()[:-1] / drawn.sum())
        return (
            {"slab": name, "depth_um": (kept + 0.5) * width, "cells": cells, "room": room[kept]},
            {"slab": name, "border": np.arange(1, len(proposed) + 1), "depth_um": proposed}
            | {"drawn_depth_um": beside},
        )


def summary_by_layer(table: Findings, density: str) -> Findings:
    rows = []
    for number in np.unique(table["layer_id"][table["layer_id"] > 0]):
        own = table.where(table["layer_id"] == number)
        slabs, mean, sd = summarise(own[density])
        named = {"layer_id": number, "layer": own["layer"][0], "slabs": slabs}
        rows.append(named | {"cells": own["cells"].sum(), "mean": mean, "sd": sd})
    return Findings.of(rows)
