"""`jaxcell heatmap`."""

import io
from collections.abc import Iterable, Sequence
from itertools import combinations
from typing import Any

import numpy as np

from jaxcell._core import Findings, Json, LengthsLike, PathLike, Progress, log, positive
from jaxcell._core.findings import summarise
from jaxcell._core.types import TableLike
from jaxcell.atlas.atlas_maps import AtlasGrid
from jaxcell.atlas.counting import Placed
from jaxcell.atlas.reference import Atlas
from jaxcell.io import local_paths, recorded_name
from jaxcell.io.cell_tables import provenance
from jaxcell.io.drawings import tiff_bytes
from jaxcell.io.places import file_names
from jaxcell.io.results import ResultFiles
from jaxcell.io.tables import find_column, table_source
from jaxcell.reporting.plates import Backdrop, comparison_plates, density_plates
from jaxcell.reporting.style import encoded, suffix_for
from jaxcell.statistics.analysis import levels_of
from jaxcell.statistics.clusters import find_clusters
from jaxcell.statistics.counted import check_alike
from jaxcell.statistics.heatmaps import (
    SIGNIFICANT,
    check_same_atlas,
    cluster_rows,
    cluster_table,
    placed_brain,
    read_brains,
    whole_regions,
)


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
    most = int(positive(resamples, "`resamples`"))
    brains = read_brains(source, group)
    groups = levels_of(brain.group for brain in brains)
    control = control and groups[find_column(groups, control, source, "group")]
    pairs = (
        [(control, b) for b in groups if b != control] if control else list(combinations(groups, 2))
    )
    placed = [placed_brain(brain, atlas, voxel_size, type) for brain in brains]
    check_same_atlas(brains, placed)
    notes = check_alike(
        {b.cells: provenance(p.slab.image.record) for b, p in zip(brains, placed, strict=True)},
        mixed,
    )
    inputs = local_paths(sheet) + [
        path
        for b, own in zip(brains, placed, strict=True)
        for path in (b.cells.resolve(), *own.inputs)
    ]
    saved = output and ResultFiles.in_folder(output, "heatmap", inputs)
    reference = Atlas.open(placed[0].facts["atlas"])
    grid = AtlasGrid.of(reference, resolution, smoothing, len(brains))

    maps, files = _animals(file_names([brain.name for brain in brains]).values(), placed, grid)
    each, member = np.stack(list(maps.values())), np.array([brain.group for brain in brains])
    means, safe = {name: summarise(each[member == name])[1] for name in groups}, file_names(groups)
    maps |= {f"mean_{safe[name]}": mean for name, mean in means.items()}
    backdrop = Backdrop(grid.template(reference), whole_regions(grid, reference.regions), grid.step)
    drawn = density_plates(means, backdrop) if saved else ()
    plates = {f"mean_{safe[name]}": plate for name, plate in drawn}

    rows, rng = list[Json](), np.random.default_rng(abs(seed))
    for a, b in pairs:
        both, two = np.isin(member, (a, b)), {a: means[a], b: means[b]}
        found = find_clusters(np.cbrt(each[both]), member[both] == b, most, rng)
        found = found._replace(p=(found.p * len(pairs)).clip(max=1))
        if found.least_p * len(pairs) >= SIGNIFICANT:
            notes.append(f"{a} and {b} have too few animals for any cluster to be significant")
        rows += cluster_rows(found, two, backdrop.regions, reference.regions, grid.step)
        clusters = found.labels * (found.labels <= (found.p < SIGNIFICANT).sum())
        results = {"difference": means[b] - means[a], "t": found.t, "clusters": clusters}
        drawn = comparison_plates(two, clusters, backdrop) if saved else ()
        maps |= {f"{kind}_{safe[b]}_vs_{safe[a]}": values for kind, values in results.items()}
        plates |= {f"{kind}_{safe[b]}_vs_{safe[a]}": plate for kind, plate in drawn}
    table = cluster_table(rows)
    for note in notes:
        log.warning("%s.", note)
    log.info(
        "%d clusters differ between groups, at a family-wise p below %g", len(rows), SIGNIFICANT
    )
    if saved:
        for name, values in (maps | {"template": backdrop.template}).items():
            files[f"{name}.tif"] = tiff_bytes(values, (grid.step,) * 3)
        files |= {name + suffix: encoded(plate, suffix) for name, plate in plates.items()}
        facts = {"sheet": recorded_name(sheet), "group": group, "control": control, "type": type}
        settings = {
            "resolution": grid.step,
            "smoothing": grid.smoothing,
            "resamples": resamples,
            "seed": seed,
        }
        saved.save(files | {"clusters.csv": table}, {**facts, **settings, "notes": notes})
    return {"clusters": table, **maps}


def _animals(
    names: Iterable[str], placed: Sequence[Placed], grid: AtlasGrid
) -> tuple[dict[str, np.ndarray], dict[str, Findings | bytes]]:
    """Each one's map, and the file of its cells' places in the atlas."""
    maps, files, progress = {}, dict[str, Findings | bytes](), Progress("Mapping")
    for number, (name, own) in enumerate(zip(names, placed, strict=True), 1):
        maps[f"animals/{name}"], cells = grid.density(own)
        np.save(points := io.BytesIO(), cells.astype(np.float32))
        files[f"animals/{name}.npy"] = points.getvalue()
        progress.update(number / len(placed), name)
    return maps, files
