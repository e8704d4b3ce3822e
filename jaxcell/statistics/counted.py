"""The results of `count` for many animals, as one table of whole regions."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from jaxcell._core import InputError, Json, listed
from jaxcell.atlas.counts import DESCENDANTS
from jaxcell.atlas.ontology import Ontology, RegionsLike, chosen_regions
from jaxcell.io.cell_tables import provenance, read_record
from jaxcell.io.outputs import digest
from jaxcell.io.results import read_result
from jaxcell.io.sheets import Sheet, read_counts
from jaxcell.io.tables import any_column
from jaxcell.statistics.levels import at_depth, divisions_of, summary_regions

SHARE = re.compile(r"share_.+_of_(.+)", re.I)
DENSITIES = ("density_per_mm3", "density_per_mm2")
# Up to so many drawn regions are all compared. More are an atlas, such as ABBA's.
MAX_BY_HAND = 40
SIZES = ("volume_mm3", "area_mm2")


@dataclass(frozen=True)
class Choice:
    """The column and the regions to take, and whether animals may be detected differently."""

    value: str | None = None
    only: RegionsLike | None = None
    depth: int | None = None
    mixed: bool = False

    def __post_init__(self) -> None:
        if self.depth is not None and (self.only is not None or self.depth < 0):
            raise InputError("Give `only`, or a `depth` from 0, and not both.")


class Quantity(NamedTuple):
    """What the values are, in words for an axis, and each region's division of the atlas."""

    label: str = "Value, in the table's unit"
    is_share: bool = False
    divisions: Mapping[str, str] = {}


def _label(value: str) -> str:
    words = value.removesuffix(DESCENDANTS).replace("_", " ")
    words = re.sub(r"density per mm(\d) ?(.*)", r"\2 cells per mm\1", words).strip()
    words = words.replace("mm2", "mm²").replace("mm3", "mm³")
    return words[:1].upper() + words[1:] if words.startswith(("cells", "share")) else words


class Gathered(NamedTuple):
    regions: list[str]
    values: np.ndarray
    sizes: np.ndarray
    quantity: Quantity
    notes: list[str]


def gather(paths: Sequence[Path], animals: np.ndarray, choice: Choice) -> Gathered:
    """`animals` numbers the one of each result. A region that its results lack is missing."""
    tables = list(map(read_counts, paths))
    records = [read_result(path.with_suffix(".json"), "counts") or {} for path in paths]
    notes = _checked(paths, tables, records, choice.mixed)
    value = choice.value or next(filter(tables[0].has, DENSITIES), DENSITIES[0])
    each = [_measured(table, value) for table in tables]
    described = (row for table in tables for row in _described(table))
    tree = Ontology.of_rows(described, f"The counts in {paths[0].name} and the others")
    numbers = np.array([[own.get(n, [np.nan] * 3) for n in tree.names] for own in each], float)
    values, sizes, volumes = _pooled(numbers.transpose(2, 0, 1), animals, value.lower())

    is_by_hand = records[0].get("drawn") and len(tree.names) <= MAX_BY_HAND
    if choice.only is not None:
        chosen = chosen_regions(choice.only, tree)
    elif choice.depth is not None:
        if not tables[0].has("parent_id") or records[0].get("only"):
            raise InputError(f"`depth` needs the whole tree of regions, which {paths[0]} lacks.")
        chosen = at_depth(tree, choice.depth)
    elif records[0].get("only") or value.lower().endswith(DESCENDANTS) or is_by_hand:
        chosen = list(tree.names)
    else:
        largest = np.nan_to_num(volumes).max(axis=0)
        chosen = summary_regions(tree, dict(zip(tree.names, largest, strict=True)))
    place = {region: i for i, region in enumerate(tree.names)}
    if choice.only is None:
        chosen = [n for n in chosen if not np.isnan(values[:, place[n]]).all()]
    kept, repeated = [place[n] for n in chosen], Counter(tree.acronyms[n] for n in chosen)
    names = [
        tree.acronyms[n] + (f" ({n})" if repeated[tree.acronyms[n]] > 1 else "") for n in chosen
    ]
    divisions = dict(zip(names, divisions_of(tree, chosen), strict=True))
    quantity = Quantity(_label(value), bool(SHARE.match(value)), divisions)
    return Gathered(names, values[:, kept], sizes[:, kept], quantity, notes)


def _pooled(numbers: np.ndarray, animals: np.ndarray, value: str) -> np.ndarray:
    """Over each animal's sections, cells add up and so does what they are divided by."""
    if len(animals) == animals.max() + 1:
        return numbers
    values, sizes, volumes = numbers
    known, members = ~np.isnan(values), np.eye(animals.max() + 1)[animals].T

    def total(each: np.ndarray) -> np.ndarray:
        return np.where(members @ known, members @ np.where(known, each, 0), np.nan)

    if value.startswith(DENSITIES) or SHARE.match(value):
        if np.isnan(sizes[known]).any():
            raise InputError(
                f"To pool an animal's sections, their counts need the area beside {value}."
            )
        return np.array([total(values * sizes) / total(sizes), total(sizes), total(volumes)])
    return np.array(
        [total(values), np.fmax.reduce(sizes.ravel()) + 0 * total(values), total(volumes)]
    )


def _ids(table: Sheet) -> list[int]:
    """0 for a row that is no region."""
    words = table.words(any_column(table.header, ["region_id"]) or 0)
    return [int(word) if word.isdecimal() else 0 for word in words]


def _described(table: Sheet) -> list[tuple[int, int | None, str, str]]:
    def words(*names: str) -> list[str]:
        return table.words(any_column(table.header, [*names, "region_id"]) or 0)

    parents = [int(word) if word.isdecimal() else None for word in words("parent_id")]
    rows = zip(_ids(table), parents, words("acronym", "name"), words("name"), strict=True)
    return [row for row in rows if row[0]]


def _measured(table: Sheet, value: str) -> dict[int, np.ndarray]:
    """By region: the value, what it is multiplied by to give cells, and the volume or area."""

    def whole(name: str) -> np.ndarray:
        name = name + DESCENDANTS if table.has(name + DESCENDANTS) else name
        return table.numbers([table.column(name)])[:, 0]

    values, name = whole(value), value.lower().removesuffix(DESCENDANTS)
    side = next((end for end in ("_left", "_right") if name.endswith(end)), "")
    room = next((whole(size + side) for size in SIZES if table.has(size + side)), None)
    volumes = np.full(len(values), np.nan) if room is None else room
    unit = volumes if name.startswith(DENSITIES) else 1 if name.startswith("cells") else np.nan
    if share := SHARE.match(name):
        unit = whole(f"cells_{share[1]}")
    # A count of 0 in a region that was not imaged is no measurement.
    columns = np.where(volumes == 0, np.nan, values), np.broadcast_to(unit, len(values)), volumes
    return dict(zip(_ids(table), np.column_stack(columns), strict=True))


def _checked(
    paths: Sequence[Path], tables: list[Sheet], records: list[Json], mixed: bool
) -> list[str]:
    """Notes on what the records know. A difference that settings would make is refused."""
    notes, edited, settings = [], [], {}
    for path, table, record in zip(paths, tables, records, strict=True):
        detection = _detection(record)
        if record and digest(path) != record["files"].get(path.name, digest(path)):
            if "-1" not in table.words(any_column(table.header, ["region_id"]) or 0):
                raise InputError(f"{path} lacks its last rows, as if cut short. Count again.")
            edited.append(path.name)
        elif detection.get("edited"):
            edited.append(path.name)
        if record.get("warning"):
            notes.append(f"The registration behind {path.name} is in doubt: {record['warning']}")
        if record:
            detection |= {"`only` list": sorted(record["only"])}
        settings[path] = detection
    if edited:
        notes.append(f"The cells or the counts were edited for {listed(edited, 20)}")

    return [note.rstrip(".") for note in notes] + check_alike(settings, mixed)


def check_alike(settings: Mapping[Path, Json], mixed: bool) -> list[str]:
    """Of how the cells behind each table were found. Gives notes, where they may be `mixed`."""
    first: dict[str, tuple[Path, object]] = {}
    notes: dict[str, str] = {}
    for path, own in settings.items():
        for name, used in own.items():
            if used is None or name == "edited":
                continue
            if (other := first.setdefault(name, (path, used)))[1] == used:
                continue
            if name == "`only` list":
                raise InputError(f"{path} and {other[0]} were counted with different `only` lists.")
            differs = f"The {name} was {other[1]} for {other[0].name} and {used} for {path.name}"
            if not mixed:
                raise InputError(
                    f"{differs}, which would show as a difference between animals. Detect them "
                    "alike, or give `mixed` if this is meant."
                )
            notes.setdefault(name, differs)
    unknown = [path.name for path, own in settings.items() if "filter" not in own]
    if 0 < len(unknown) < len(settings):
        notes[""] = f"No record says how the cells were found for {listed(unknown, 20)}"
    return list(notes.values())


def _detection(record: Json) -> Json:
    """Counts of 0.4 name only their table of cells, whose own record knows."""
    if "detection" in record or not isinstance(record.get("cells"), str):
        return dict(record.get("detection", {}))
    return provenance(read_record(Path(record["cells"])) or {})
