"""The animals of a heat map, and what two groups' maps show."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from jaxcell._core import Findings, InputError, Json, LengthsLike, ratio
from jaxcell._core.geometry import differ
from jaxcell.atlas.atlas_maps import AtlasGrid
from jaxcell.atlas.counting import Placed
from jaxcell.atlas.counts import describe_regions
from jaxcell.atlas.ontology import Ontology
from jaxcell.atlas.placing import Placing
from jaxcell.atlas.sections import are_sections
from jaxcell.io.groups import check_spellings
from jaxcell.io.results import read_result
from jaxcell.io.sheets import Sheet
from jaxcell.io.tables import TableSource
from jaxcell.statistics.clusters import Clusters
from jaxcell.statistics.levels import summary_regions
from jaxcell.statistics.table_parts import animal_rows, group_names

SIGNIFICANT, REGIONS_NAMED = 0.05, 5
CLUSTER_COLUMNS = (
    *("group_a", "group_b", "cluster", "p", "higher_in", "volume_mm3", "peak_t", "ratio"),
    *("from_anterior_um", "from_superior_um", "from_right_um", "regions"),
)


class Brain(NamedTuple):
    name: str
    group: str
    cells: Path
    registration: Path
    exclude: Path | None = None


def read_brains(source: TableSource, group: str) -> list[Brain]:
    """From the columns cells and registration, or else from the records of the column counts."""
    sheet = Sheet.with_column(source, group, totals=True)
    sheet = animal_rows(sheet, column := sheet.column(group))
    sheet = sheet.rows(np.flatnonzero(group_names(sheet, column) != ""))
    check_spellings(groups := group_names(sheet, column), source)

    def paths(name: str) -> list[Path]:
        return [sheet.file(cell) for cell in sheet.words(sheet.column(name))]

    if sheet.has("cells") and sheet.has("registration"):
        files: list[tuple] = list(zip(paths("cells"), paths("registration"), strict=True))
    elif sheet.has("counts"):
        files = list(map(_behind, paths("counts")))
    else:
        raise InputError(
            f"{source} needs the column counts, or the columns cells and registration."
        )
    named = sheet.animal_column(
        [column, *(sheet.column(n) for n in ("cells", "registration", "counts") if sheet.has(n))]
    )
    names = [own[0].stem for own in files] if named is None else sheet.words(named)
    if len(set(names)) < len(names) or len({own[0].resolve() for own in files}) < len(files):
        raise InputError(
            f"{source} needs one row, one name and one table of cells for each animal."
        )
    return [Brain(name, own, *paths) for name, own, paths in zip(names, groups, files, strict=True)]


def _behind(counts: Path) -> tuple[Path, Path, Path | None]:
    record = read_result(counts.with_suffix(".json"), "counts") or {}
    if not (isinstance(record.get("cells"), str) and record.get("registration")):
        raise InputError(
            f"{counts} has no record of a registered brain. Count it with `registration`, or give "
            "the sheet the columns cells and registration."
        )
    return (
        Path(record["cells"]),
        Path(record["registration"]),
        record.get("exclude") and Path(record["exclude"]),
    )


def whole_regions(grid: AtlasGrid, tree: Ontology | None) -> np.ndarray:
    """For each voxel, the region that `cohort` would compare, or else its own."""
    present, index, voxels = np.unique(grid.ids, return_inverse=True, return_counts=True)
    if tree is None:
        return grid.ids
    sizes = dict.fromkeys(tree.names, 0)
    for number, count in zip(present.tolist(), voxels.tolist(), strict=True):
        for region in tree.lineage(number) if number in sizes else ():
            sizes[region] += count
    chosen = set(summary_regions(tree, sizes))
    own = [next((r for r in tree.lineage(n) if r in chosen), n) for n in present.tolist()]
    return np.array(own)[index].reshape(grid.shape)


def cluster_rows(
    found: Clusters,
    means: dict[str, np.ndarray],
    regions: np.ndarray,
    tree: Ontology | None,
    step: float,
) -> Iterator[Json]:
    """Those that are significant, between the two groups that have these `means`."""
    (a, first), (b, second) = means.items()
    for number in (1 + np.flatnonzero(found.p < SIGNIFICANT)).tolist():
        inside = found.labels == number
        t, (ids, voxels) = found.t[inside], np.unique(regions[inside], return_counts=True)
        words = describe_regions(ids, tree)["acronym" if tree else "name"]
        most = np.argsort(-voxels)[:REGIONS_NAMED]
        centre = np.average((np.argwhere(inside) + 0.5) * step, axis=0, weights=np.abs(t))
        values = (
            *(a, b, number, found.p[number - 1], b if t[0] > 0 else a),
            *(len(t) * (step / 1000) ** 3, t[np.abs(t).argmax()]),
            *(float(ratio(second[inside].mean(), first[inside].mean())), *centre.round()),
            "; ".join(f"{words[i]} {voxels[i] / len(t):.0%}" for i in most),
        )
        yield dict(zip(CLUSTER_COLUMNS, values, strict=True))


def cluster_table(rows: list[Json]) -> Findings:
    return Findings.of(rows) if rows else Findings(dict.fromkeys(CLUSTER_COLUMNS, np.empty(0)))


def effects_by_region(first: np.ndarray, second: np.ndarray, regions: np.ndarray) -> np.ndarray:
    """For each voxel, the binary logarithm of the ratio of its region's mean densities."""
    index = np.unique(regions, return_inverse=True)[1].reshape(regions.shape)
    both = ~np.isnan(first + second)
    a, b = (np.bincount(index[both], each[both], index.max() + 1) for each in (first, second))
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.where(both, np.log2(b / a)[index], np.nan)


def placed_brain(
    brain: Brain, atlas: Any, voxel_size: LengthsLike | None, kind: str | None
) -> Placed:
    if are_sections(brain.registration):
        raise InputError(
            f"{brain.registration} places sections, and a heat map needs whole volumes."
        )
    placing = Placing(brain.cells, voxel_size, None, brain.exclude, None)
    (placed,) = placing.in_brain(
        brain.registration, atlas, {"voxel_size": None}, None, is_one_of_many=True
    )
    if not placed.facts["atlas"]:
        raise InputError(f"Give the `atlas` that {brain.registration} is to.")
    return placed if kind is None else replace(placed, slab=placed.slab.of_type(kind))


def check_same_atlas(brains: list[Brain], placed: list[Placed]) -> None:
    for brain, own in zip(brains, placed, strict=True):
        if differ(own.facts["atlas"]["extent"], placed[0].facts["atlas"]["extent"], 0):
            raise InputError(
                f"{brain.name} and {brains[0].name} are registered to different atlases."
            )
