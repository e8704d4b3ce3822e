"""`jaxcell layers`."""

from typing import Any

from jaxcell._core import Findings, InputError, Json, LengthsLike, PathLike, positive, ratio
from jaxcell._core.types import ManyPoints, Names
from jaxcell.atlas.cortex import MAX_LAYERS, CortexSlab, summary_by_layer
from jaxcell.atlas.counts import size_names
from jaxcell.atlas.slabs import open_slabs
from jaxcell.io import local_paths, recorded_name
from jaxcell.io.results import ResultFiles
from jaxcell.reporting.atlas_figures import layers_picture, profile_picture
from jaxcell.reporting.style import encoded, suffix_for


def layers(
    cells: ManyPoints,
    output: PathLike | None = None,
    *,
    regions: Any = None,
    type: str | None = None,
    names: Names | None = None,
    through: str = "z",
    depth_axis: str | None = None,
    bin_size: float = 25,
    propose: int | None = None,
    thickness: float | None = None,
    voxel_size: LengthsLike | None = None,
    regions_voxel_size: LengthsLike | None = None,
    figures: str = "png",
    marker_origin: int | None = None,
) -> dict[str, Findings]:
    """Densities by cortical layer and over depth, with proposed borders.

    Args:
        cells: Those of one slab, or a folder or dict of slabs.
        output: A folder for the tables and figures.
        regions: A 2D mask numbered from the surface, or one for each slab.
        type: Only the cells with these markers, as for `filter`.
        names: Of the layers 1, 2 and so on.
        through: The axis along which the mask is projected.
        depth_axis: "x", "y" or "z", or with a minus. By default from the first layer to the last.
        bin_size: Of the profile, in µm.
        propose: How many layers to find borders for. By default the mask's.
        thickness: In µm. By default the image's.
        figures: "png", "pdf" or "svg".

    Returns:
        The tables `layers`, `summary`, `profile` and `borders`.
    """
    if regions is None and depth_axis is None:
        raise InputError("Give a mask of the layers with `regions`, or `depth_axis`.")
    if propose is not None and not 1 <= propose <= MAX_LAYERS:
        raise InputError(f"`propose` is a number of layers from 1 to {MAX_LAYERS}.")
    suffix, width = suffix_for(figures), positive(bin_size, "`bin_size`")
    slabs = open_slabs(cells, voxel_size, marker_origin)
    slabs = slabs if type is None else [slab.of_type(type) for slab in slabs]
    planes = [
        CortexSlab.of(s, regions, regions_voxel_size, through.lower(), thickness) for s in slabs
    ]
    inputs = local_paths(*(source for s in slabs for source in (s.source, s.own(regions))))
    saved = output and ResultFiles.in_folder(output, "layers", inputs)
    rank = 2 if planes[0].thickness is None else 3
    (size, density), unit = size_names(rank), "mm³" if rank == 3 else "mm²"

    def densities(parts: list[Json]) -> Findings:
        table = dict(Findings.stacked(parts).columns)
        table[size] = table.pop("room")
        return Findings(table | {density: ratio(table["cells"], table[size])})

    tables: dict[str, Findings] = {}
    if regions is not None:
        tables["layers"] = table = densities([plane.by_layer(names) for plane in planes])
        tables["summary"] = summary_by_layer(table, density)
    profiles, borders = zip(*(p.by_depth(depth_axis, width, propose) for p in planes), strict=True)
    tables |= {"profile": densities(list(profiles)), "borders": Findings.stacked(borders)}
    if saved:
        named = [slab.name for slab in slabs]
        drawn = {
            "profile": profile_picture(tables["profile"], tables["borders"], named, density, unit)
        }
        if regions is not None:
            drawn["layers"] = layers_picture(table, tables["summary"], density, unit)
        files = {name + suffix: encoded(each, suffix) for name, each in drawn.items()}
        facts: Json = {"cells": recorded_name(cells), "regions": recorded_name(regions)}
        facts |= {"type": type, "through": through, "depth_axis": depth_axis, "bin": width}
        saved.save({f"{name}.csv": each for name, each in tables.items()} | files, facts)
    return tables
