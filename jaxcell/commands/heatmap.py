"""`jaxcell heatmap`."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from jaxcell._core import Findings, LengthsLike, PathLike, log, positive
from jaxcell._core.types import TableLike
from jaxcell.atlas.atlas_maps import AtlasGrid
from jaxcell.atlas.reference import Atlas
from jaxcell.io import local_paths, recorded_name
from jaxcell.io.cell_tables import provenance
from jaxcell.io.drawings import tiff_bytes
from jaxcell.io.results import ResultFiles
from jaxcell.io.tables import find_column, table_source
from jaxcell.reporting.plates import Backdrop, comparison_plates, density_plates
from jaxcell.reporting.style import encoded, suffix_for
from jaxcell.statistics.analysis import levels_of
from jaxcell.statistics.brains import check_same_atlas, placed_brain, read_brains
from jaxcell.statistics.comparisons import SIGNIFICANT
from jaxcell.statistics.counted import check_alike
from jaxcell.statistics.heatmaps import Contrast, GroupMaps


def heatmap(
    sheet: TableLike,
    output: PathLike | None = None,
    *,
    group: str,
    control: str | None = None,
    type: str | None = None,
    resolution: float | None = None,
    smoothing: float | None = None,
    atlas: Any = None,
    voxel_size: LengthsLike | None = None,
    mixed: bool = False,
    resamples: int = 2000,
    figures: str = "png",
    seed: int = 0,
) -> dict[str, Findings | np.ndarray]:
    """Map each animal's and each group's density in the atlas, and find where groups differ.

    Other keywords are those of `cohort`.

    Args:
        sheet: A row for each brain, with its group and its `counts`; or else with its `cells` and
            its `registration`.
        output: A folder for the maps, the plates and `clusters.csv`.
        type: Only the cells with these markers, as for `filter`.
        resolution: Of the maps, in µm. For the mouse it is 100 by default.
        smoothing: The σ of a Gaussian, in µm. By default one and a half voxels.
        atlas: That of the registrations, unless `register` recorded it and it has not moved.
        resamples: The most permutations. Where there are fewer in all, each is made.

    Returns:
        The table `clusters`, and each map by the name of its file.
    """
    suffix, source = suffix_for(figures), table_source(sheet)
    most, brains = int(positive(resamples, "`resamples`")), read_brains(source, group)
    groups = levels_of(brain.group for brain in brains)
    control = control and groups[find_column(groups, control, source, "group")]
    placed = {brain: placed_brain(brain, atlas, voxel_size, type) for brain in brains}
    check_same_atlas(placed)
    notes = check_alike(
        {b.cells: provenance(p.slab.image.record) for b, p in placed.items()}, mixed
    )
    inputs = [path for b, own in placed.items() for path in (b.cells.resolve(), *own.inputs)]
    saved = output and ResultFiles.in_folder(output, "heatmap", local_paths(sheet) + inputs)
    reference = Atlas.open(placed[brains[0]].facts["atlas"])
    grid = AtlasGrid.of(reference, resolution, smoothing, len(brains))

    maps = GroupMaps.of(placed, grid, reference.regions)
    comparisons = maps.compare(control, most, np.random.default_rng(abs(seed)))
    table, volumes = maps.cluster_table(comparisons), maps.by_file(comparisons)
    notes += [
        f"{each.a} and {each.b} have too few animals for any cluster to be significant"
        for each in comparisons
        if each.found.least_p >= SIGNIFICANT
    ]
    for note in notes:
        log.warning("%s.", note)
    message = "%d clusters differ between groups, at a family-wise p below %g"
    log.info(message, len(table), SIGNIFICANT)
    if saved:
        backdrop = Backdrop(grid.template(reference), maps.regions, grid.step)
        files: dict[str, Findings | bytes] = {"clusters.csv": table, **maps.points}
        for name, values in (volumes | {"template": backdrop.template}).items():
            files[f"{name}.tif"] = tiff_bytes(values, (grid.step,) * 3)
        files |= {n + suffix: encoded(p, suffix) for n, p in _plates(maps, comparisons, backdrop)}
        facts = {"sheet": recorded_name(sheet), "group": group, "control": control, "type": type}
        sizes = {"resolution": grid.step, "smoothing": grid.smoothing}
        saved.save(files, {**facts, **sizes, "resamples": resamples, "seed": seed, "notes": notes})
    return {"clusters": table, **volumes}


def _plates(
    maps: GroupMaps, comparisons: list[Contrast], backdrop: Backdrop
) -> Iterator[tuple[str, Figure]]:
    for group, plate in density_plates(maps.means, backdrop):
        yield f"mean_{maps.stems[group]}", plate
    for each in comparisons:
        two = {group: maps.means[group] for group in (each.a, each.b)}
        for kind, plate in comparison_plates(two, each.significant, backdrop):
            yield f"{kind}_{each.stem}", plate
