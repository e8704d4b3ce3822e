"""`jaxcell layers`."""

from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from jaxcell import figures as pictures
from jaxcell.anatomy import depths
from jaxcell.anatomy.counts import NO_REGION, size_names
from jaxcell.anatomy.warps import centres
from jaxcell.errors import InputError
from jaxcell.figures.anatomy import layers_picture, profile_picture
from jaxcell.figures.style import suffix_for
from jaxcell.geometry import Box, positive, reach_of
from jaxcell.io.labels import values_at
from jaxcell.io.places import local_paths, recorded_name
from jaxcell.io.results import ResultFiles
from jaxcell.results import Findings, ratio, summarise
from jaxcell.workflows.slabs import Slab, SlabRegions, open_slabs

MAX_LAYERS = 100
MAX_BINS = 2000
# Depth is measured on a copy of the mask with at most this many pixels.
DEPTH_PIXELS = 1_000_000


def layers(
    cells: Any,
    output: str | Path | None = None,
    *,
    regions: Any = None,
    names: Any = None,
    through: str = "z",
    depth_axis: str | None = None,
    bin_size: float = 25,
    propose: int | None = None,
    thickness: float | None = None,
    voxel_size: Any = None,
    regions_voxel_size: Any = None,
    figures: str = "png",
    marker_origin: int | None = None,
) -> dict[str, Findings]:
    """The tables `layers`, `summary`, `profile` and `borders`, also saved in the folder `output`.

    `cells` are one slab's, or a folder or dict of slabs. `regions` is a 2D mask numbered from the
    surface, or one for each slab, and is projected `through` an axis. Depth runs from its first
    layer to its last, or along `depth_axis`, which needs no mask.
    """
    if regions is None and depth_axis is None:
        raise InputError("Give a mask of the layers with --regions, or --depth-axis.")
    if propose is not None and not 1 <= propose <= MAX_LAYERS:
        raise InputError(f"--propose is a number of layers from 1 to {MAX_LAYERS}.")
    suffix, width = suffix_for(figures), positive(bin_size, "--bin")
    slabs = open_slabs(cells, voxel_size, marker_origin)
    planes = [_Plane.of(s, regions, regions_voxel_size, through.lower(), thickness) for s in slabs]
    inputs = local_paths(*(source for s in slabs for source in (s.source, s.own(regions))))
    saved = output and ResultFiles.in_folder(output, "layers", inputs)
    rank = 2 if planes[0].thickness is None else 3
    (size, density), unit = size_names(rank), "mm³" if rank == 3 else "mm²"

    def densities(parts: list[dict[str, Any]]) -> Findings:
        table = dict(Findings.stacked(parts).columns)
        table[size] = table.pop("room")
        return Findings(table | {density: ratio(table["cells"], table[size])})

    tables: dict[str, Findings] = {}
    if regions is not None:
        tables["layers"] = table = densities([plane.by_layer(names) for plane in planes])
        tables["summary"] = _summary(table, density)
    profiles, borders = zip(*(p.by_depth(depth_axis, width, propose) for p in planes), strict=True)
    tables |= {"profile": densities(list(profiles)), "borders": Findings.stacked(borders)}
    if saved:
        named = [slab.name for slab in slabs]
        drawn = {
            "profile": profile_picture(tables["profile"], tables["borders"], named, density, unit)
        }
        if regions is not None:
            drawn["layers"] = layers_picture(table, tables["summary"], density, unit)
        files = {name + suffix: pictures.encoded(each, suffix) for name, each in drawn.items()}
        facts: dict[str, Any] = {"cells": recorded_name(cells), "regions": recorded_name(regions)}
        facts |= {"through": through, "depth_axis": depth_axis, "bin": width}
        saved.save({f"{name}.csv": each for name, each in tables.items()} | files, facts)
    return tables


@dataclass(frozen=True, eq=False)
class _Plane:
    """A slab seen along the axis of projection. `thickness` is in mm, and None in 2D."""

    slab: Slab
    axes: list[int]
    mask: SlabRegions | None
    thickness: float | None

    @classmethod
    def of(cls, slab: Slab, regions: Any, size: Any, through: str, thickness: Any) -> "_Plane":
        image, ndim = slab.image, len(slab.image.voxel_size)
        if through not in ("z", "y", "x")[: 3 if ndim == 3 else 1]:
            raise InputError(f"--through is z, or in a volume y or x, not {through}.")
        axis = "zyx".index(through)
        if thickness is not None:
            thickness = positive(thickness, "--thickness") / 1000
        elif ndim == 3 and image.shape:
            thickness = image.shape[axis] * image.voxel_size[axis] / 1000
        elif ndim == 3:
            raise InputError(f"Nothing records how thick {image.name} is. Give --thickness in µm.")
        mask = None if regions is None else slab.regions(regions, size, axis)
        if mask and mask.labels.ndim == 3:
            raise InputError(f"{mask.labels.name} is a volume. For those, use jaxcell count.")
        return cls(slab, [a for a in range(ndim) if a != axis or ndim == 2], mask, thickness)

    def by_layer(self, names: Any) -> dict[str, Any]:
        assert self.mask
        areas, found = self.mask.sizes(), Counter(self.mask.ids_at(self.slab.points).tolist())
        if len(areas) > MAX_LAYERS:
            raise InputError(
                f"{self.mask.labels.name} has {len(areas)} values, and a mask up to {MAX_LAYERS} "
                "layers. Give each layer one whole number, and save it without loss."
            )
        words = names.split(",") if isinstance(names, str) else names
        if words and max(areas) > len(words):
            raise InputError(f"--names has no name for layer {max(areas)} of {self.slab.name}.")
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

    def by_depth(
        self, along: str | None, width: float, layers: int | None
    ) -> tuple[dict[str, Any], dict[str, Any]]:
        """The profile, and the borders. Cells and area are binned by the same pixels."""
        ids, step = self._coarse()
        tissue, name = ids > 0, self.slab.name
        drawn = np.unique(ids[tissue], return_counts=True)[1]
        letters = ["zyx"[-len(self.slab.image.voxel_size) :][axis] for axis in self.axes]
        if along is None and len(drawn) < 2:
            raise InputError(f"The mask of {name} has one layer. Give --depth-axis.")
        if along is None:
            depth = depths.depth_between_surfaces(ids, tuple(step))
        elif (letter := along.lower().lstrip("+-")) in letters:
            depth = depths.depth_along(tissue, tuple(step), letters.index(letter), along[0] == "-")
        else:
            raise InputError(
                f"--depth-axis is {' or '.join(letters)}, or with a minus, not {along}."
            )
        bins = (depth / width).astype(int)
        if bins[tissue].max() >= MAX_BINS:
            raise InputError(f"--bin {width:g} makes more than {MAX_BINS} bins. It is in µm.")
        places = (self.slab.points[:, self.axes] + 0.5) * self.slab.image.along(
            self.axes
        ).voxel_size
        pixels = np.floor(places / step).astype(int)
        index = tuple(pixels[((pixels >= 0) & (pixels < ids.shape)).all(axis=1)].T)
        room = np.bincount(bins[tissue]) * step.prod() / 1e6 * (self.thickness or 1)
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


def _summary(table: Findings, density: str) -> Findings:
    rows = []
    for number in np.unique(table["layer_id"][table["layer_id"] > 0]):
        own = table.where(table["layer_id"] == number)
        slabs, mean, sd = summarise(own[density])
        named = {"layer_id": number, "layer": own["layer"][0], "slabs": slabs}
        rows.append(named | {"cells": own["cells"].sum(), "mean": mean, "sd": sd})
    return Findings.of(rows)
