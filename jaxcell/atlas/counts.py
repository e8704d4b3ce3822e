"""Cells and volume by region. A key is one integer for a region and a hemisphere."""

from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from jaxcell._core import Findings, ratio
from jaxcell._core.classes import markers_in
from jaxcell.atlas.ontology import Ontology

UNLABELLED, OUTSIDE, OTHER, EXCLUDED = 0, -1, -2, -3
NO_REGION = {
    EXCLUDED: "excluded",
    OTHER: "other regions",
    UNLABELLED: "unlabelled",
    OUTSIDE: "outside",
}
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
        counts: np.ndarray = np.bincount(index, np.diff(starts, append=flat.size)).astype(np.int64)
    else:
        counts = np.bincount(index, np.add.reduceat(shares.ravel(), starts, dtype=float))
    return Counter(dict(zip(values.tolist(), counts.tolist(), strict=True)))


def size_names(ndim: int) -> tuple[str, str]:
    """The columns of a region's size and of its density."""
    return ("volume_mm3", "density_per_mm3") if ndim == 3 else ("area_mm2", "density_per_mm2")


@dataclass(frozen=True)
class Tally:
    """By key, the mm² or mm³ and the `cells` of each type, where "" is all. Tallies add up.

    The id in a key is a region, or else stands for one of the `lines` of regions.
    """

    cells: dict[str, Counter[int]]
    sizes: Counter[int]
    ndim: int
    has_sides: bool = False
    lines: dict[int, list[int]] = field(default_factory=dict)

    def __add__(self, other: "Tally") -> "Tally":
        types, sizes = self.cells | other.cells, self.sizes.copy()
        cells = {n: self.cells.get(n, Counter()) + other.cells.get(n, Counter()) for n in types}
        sizes.update(other.sizes)
        return Tally(
            cells, sizes, self.ndim, self.has_sides or other.has_sides, self.lines | other.lines
        )


def share_name(marker: str, among: str) -> str:
    return f"share_{marker}_of_{among}"


def count_table(
    found: Tally, ontology: Ontology | None = None, chosen: Collection[int] = ()
) -> Findings:
    """Every cell is in the `cells` of one row: with `chosen` regions, its nearest among them."""
    lineage = ontology.lineage if ontology else lambda number: [number]
    present = {ids_and_sides(key)[0] for key in (*found.cells[""], *found.sizes)}
    lines = {n: found.lines.get(n) or lineage(n) for n in present - NO_REGION.keys()}
    if chosen:
        lines = {n: [a for a in line if a in chosen] or [OTHER] for n, line in lines.items()}
        regions = [*chosen, OTHER]
    else:
        wanted = {ancestor for line in lines.values() for ancestor in line}
        known = [number for number in (ontology.names if ontology else ()) if number in wanted]
        regions = known + sorted(wanted.difference(known))
    regions += [*present & {EXCLUDED}, UNLABELLED, OUTSIDE]
    row_of = {number: row for row, number in enumerate(regions)}

    # By row, direct or with descendants, the size or a type of cells, and side.
    totals = np.zeros((len(row_of), 2, 1 + len(found.cells), len(SIDES)))
    for measure, counts in enumerate([found.sizes, *found.cells.values()]):
        for key, count in counts.items():
            number, side = ids_and_sides(key)
            rows = [row_of[region] for region in lines.get(number, [number])]
            totals[rows[0], 0, measure, side] += count
            totals[rows, 1, measure, side] += count
    totals[..., 0] = totals.sum(axis=-1)
    ids = np.array(regions)
    totals[np.isin(ids, [OUTSIDE, EXCLUDED]), :, 0] = np.nan

    columns = {"region_id": ids, **describe_regions(ids, ontology)}
    for side, side_name in enumerate(SIDES if found.has_sides else SIDES[:1]):
        for scope, ending in enumerate(["", DESCENDANTS] if ontology else [""]):
            ending = (f"_{side_name}" if side else "") + ending
            room, *cells = totals[:, scope, :, side].T
            own = _measures(dict(zip(found.cells, cells, strict=True)), room, found.ndim)
            columns |= {name + ending: values for name, values in own.items()}
    return Findings(columns)


def _measures(cells: dict[str, np.ndarray], room: np.ndarray, ndim: int) -> dict[str, np.ndarray]:
    (size, density), columns = size_names(ndim), dict[str, np.ndarray]()
    for name, found in cells.items():
        ending = name and f"_{name}"
        columns |= {f"cells{ending}": found.astype(np.int64), size: room}
        columns[density + ending] = ratio(found, room)
        if len(pair := markers_in(name)) == 2:
            for marker, among in pair, pair[::-1]:
                columns[share_name(marker, among)] = ratio(found, cells[among])
    return columns


def describe_regions(ids: np.ndarray, ontology: Ontology | None) -> dict[str, np.ndarray]:
    """A region that no ontology lists is named by its id."""

    def words(known: Mapping[int, str]) -> np.ndarray:
        return np.array([NO_REGION.get(n) or known.get(n, str(n)) for n in ids.tolist()], str)

    if ontology is None:
        return {"name": words({})}
    parents = np.array([ontology.parents.get(number) for number in ids.tolist()], object)
    names = {"acronym": words(ontology.acronyms), "name": words(ontology.names)}
    return names | {"parent_id": parents}
