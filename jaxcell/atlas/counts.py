"""Cells and volume by region. A key is one integer for a region and a hemisphere."""

from collections import Counter
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from jaxcell._core import Findings, Lengths, ratio
from jaxcell.atlas.ontology import Ontology

UNLABELLED, OUTSIDE, OTHER = 0, -1, -2
NO_REGION = {OTHER: "other regions", UNLABELLED: "unlabelled", OUTSIDE: "outside"}
# As BrainGlobe numbers them. 0 is neither.
LEFT, RIGHT = 1, 2
SIDES = ("", "left", "right")
DESCENDANTS = "_with_descendants"


def keys_of(ids: Any, sides: Any = 0) -> np.ndarray:
    return np.asarray(ids, np.int64) * len(SIDES) + sides


def ids_and_sides(keys: Any) -> tuple[Any, Any]:
    return divmod(keys, len(SIDES))


def tally(keys: np.ndarray, shares: np.ndarray | None = None) -> Counter[int]:
    """Counted by runs, of which a label image has far fewer than voxels. `shares` weigh each."""
    flat = keys.ravel()
    starts = np.flatnonzero(np.r_[flat.size > 0, flat[1:] != flat[:-1]])
    values, index = np.unique(flat[starts], return_inverse=True)
    if shares is None:
        counts = np.bincount(index, np.diff(starts, append=flat.size)).astype(np.int64)
    else:
        counts = np.bincount(index, np.add.reduceat(shares.ravel(), starts, dtype=float))
    return Counter(dict(zip(values.tolist(), counts.tolist(), strict=True)))


def size_names(ndim: int) -> tuple[str, str]:
    """The columns of a region's size and of its density."""
    return ("volume_mm3", "density_per_mm3") if ndim == 3 else ("area_mm2", "density_per_mm2")


def count_table(
    cells: Mapping[int, int],
    voxels: Mapping[int, int],
    voxel_size: Lengths,
    ontology: Ontology | None = None,
    chosen: Collection[int] = (),
    has_sides: bool = False,
) -> Findings:
    """From the numbers of cells and voxels by key. Every cell is in the `cells` of one row.

    With `chosen` regions, that row is its nearest ancestor among them.
    """
    lineage = ontology.lineage if ontology else lambda number: [number]
    present = {ids_and_sides(key)[0] for key in (*cells, *voxels)} - NO_REGION.keys()
    lines = {number: lineage(number) for number in present}
    if chosen:
        lines = {n: [a for a in line if a in chosen] or [OTHER] for n, line in lines.items()}
        regions = [*chosen, OTHER]
    else:
        wanted = {ancestor for line in lines.values() for ancestor in line}
        known = [number for number in (ontology.names if ontology else ()) if number in wanted]
        regions = known + sorted(wanted.difference(known))
    row_of = {number: row for row, number in enumerate([*regions, UNLABELLED, OUTSIDE])}

    # By row, direct or with descendants, cells or voxels, and side.
    totals = np.zeros((len(row_of), 2, 2, len(SIDES)))
    for measure, counts in enumerate([cells, voxels]):
        for key, count in counts.items():
            number, side = ids_and_sides(key)
            rows = [row_of[region] for region in lines.get(number, [number])]
            totals[rows[0], 0, measure, side] += count
            totals[rows, 1, measure, side] += count
    totals[..., 0] = totals.sum(axis=-1)

    ids = np.array(list(row_of))
    columns = {"region_id": ids, **describe_regions(ids, ontology)}
    size, density = size_names(len(voxel_size))
    voxel = np.prod(np.divide(voxel_size, 1000))
    for side, side_name in enumerate(SIDES if has_sides else SIDES[:1]):
        for scope, ending in enumerate(["", DESCENDANTS] if ontology else [""]):
            ending = (f"_{side_name}" if side else "") + ending
            found, room = totals[:, scope, :, side].T
            room = np.where(ids == OUTSIDE, np.nan, room * voxel)
            columns |= {f"cells{ending}": found.astype(np.int64), size + ending: room}
            columns[density + ending] = ratio(found, room)
    return Findings(columns)


def describe_regions(ids: np.ndarray, ontology: Ontology | None) -> dict[str, np.ndarray]:
    """A region that no ontology lists is named by its id."""

    def words(known: Mapping[int, str]) -> np.ndarray:
        return np.array([NO_REGION.get(n) or known.get(n, str(n)) for n in ids.tolist()], str)

    if ontology is None:
        return {"name": words({})}
    parents = np.array([ontology.parents.get(number) for number in ids.tolist()], object)
    names = {"acronym": words(ontology.acronyms), "name": words(ontology.names)}
    return names | {"parent_id": parents}
