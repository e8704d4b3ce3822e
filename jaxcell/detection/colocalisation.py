"""Two detections in the same tissue, as one table of single and double positive cells."""

from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree

from jaxcell._core import Cells, InputError, Json, log, times
from jaxcell._core.cells import MEASURES
from jaxcell._core.classes import CLASS
from jaxcell._core.geometry import differ
from jaxcell.io.cell_tables import provenance
from jaxcell.metrics import match_points

# So many cells show the channels' shift and the chance of a pair well enough.
PROBES = 20_000
# A shift is taken out if it shows in this many pairs, and is this many times its standard error.
MIN_PAIRS, CLEAR = 20, 4
# For the pairs by chance, cells move within their plane by this many times the pairs' distance.
AWAY, DIRECTIONS = 4, 8


class Side(NamedTuple):
    marker: str
    name: str
    cells: Cells


def check_same_tissue(first: Side, second: Side) -> None:
    sizes = [side.cells.voxel_size for side in (first, second)]
    if len(sizes[0]) != len(sizes[1]):
        raise InputError(f"{first.name} and {second.name} are not both 2D or both 3D.")
    shapes = [side.cells.record.get("shape") for side in (first, second)]
    spans = [np.multiply(shape, size) for shape, size in zip(shapes, sizes, strict=True) if shape]
    if len(spans) == 2 and differ(spans[0], spans[1], np.max(sizes, axis=0)):
        raise InputError(
            f"The image of {first.name} spans {times(spans[0])} µm, and that of {second.name} "
            f"{times(spans[1])}. Give the cells of two channels of one image."
        )


def colocalised(first: Side, second: Side, distance: float) -> Cells:
    """A pair keeps the row of its `first` cell."""
    a, b = ((side.cells.positions + 0.5) * side.cells.voxel_size for side in (first, second))
    shift, by_chance = _shift_and_chance(a, b, distance)
    ours, theirs = match_points(a, b - shift, distance).T
    alone = np.ones(len(b), bool)
    alone[theirs] = False
    kinds = np.repeat([0, 1], [len(a), int(alone.sum())])
    kinds[ours] = 2
    size, shape = first.cells.voxel_size, first.cells.record.get("shape")
    positions = np.concatenate([first.cells.positions, b[alone] / size - 0.5])
    positions = positions.clip(0, np.subtract(shape, 1)) if shape else positions
    order = np.lexsort(np.rint(positions).T[::-1])
    others = second.cells.columns
    columns = {
        name: np.concatenate([values, others[name][alone]])[order]
        for name, values in first.cells.columns.items()
        if name in others and name not in (*"zyx", "id", CLASS)
    }
    labels = np.array([first.marker, second.marker, f"{first.marker}+{second.marker}"])
    log.info(
        "%s: %d %s, %d %s, %d with both; %.1f are expected by chance",
        *(first.name, len(a), first.marker, len(b), second.marker, len(ours), by_chance),
    )
    if shift.any():
        lengths = ", ".join(map(str, shift.round(2)))
        log.info("%s lies %s µm off, which was allowed for", second.name, lengths)
    paired = {
        "max_distance": distance,
        "both": len(ours),
        "by_chance": by_chance,
        "shift": shift.tolist(),
    }
    score, radius, intensity, contrast = (columns.pop(name) for name in MEASURES)
    record, more = _record(first, second, paired), {CLASS: labels[kinds[order]]} | columns
    return Cells(positions[order], score, radius, intensity, size, record, more, contrast=contrast)


def _shift_and_chance(a: np.ndarray, b: np.ndarray, distance: float) -> tuple[np.ndarray, float]:
    """How far `b` lies from `a`, and the pairs that remain when the two are moved apart.

    A short move keeps each cell in its neighbourhood, so dense regions weigh as they should.
    """
    shift = np.zeros(a.shape[1])
    if not len(a) or not len(b):
        return shift, 0.0
    (few, many), sign = ((a, b), 1) if len(a) < len(b) else ((b, a), -1)
    tree, probes = KDTree(many, balanced_tree=False), few[:: -(-len(few) // PROBES)]

    def offsets(move: np.ndarray) -> np.ndarray:
        nearest = tree.query(probes + move, distance_upper_bound=distance)[1]
        is_near = nearest < len(many)
        return many[nearest[is_near]] - probes[is_near]

    angles = np.arange(DIRECTIONS) * 2 * np.pi / DIRECTIONS
    moves = np.pad(
        AWAY * distance * np.c_[np.sin(angles), np.cos(angles)], [(0, 0), (len(shift) - 2, 0)]
    )
    by_chance = np.mean([len(offsets(move)) for move in moves])
    for _ in range(4):
        if len(near := offsets(shift)) < max(MIN_PAIRS, 1.5 * by_chance):
            break
        middle, error = np.median(near, axis=0), 1.25 * near.std(axis=0) / np.sqrt(len(near))
        shift = np.where(np.abs(middle) > CLEAR * error, middle, 0)
    return sign * shift + 0.0, float(by_chance * len(few) / len(probes))


def _record(first: Side, second: Side, paired: Json) -> Json:
    """The first's image, and what both have searched."""
    ours, theirs = first.cells.record, second.cells.record
    extents = [_extent(each) for each in (ours, theirs)]
    kept = "jaxcell input axes level finest_shape time series shape origin diameter colour channel"
    record = {name: ours[name] for name in kept.split() if name in ours}
    channels: list = [each.get("channel") for each in (ours, theirs)]
    if ours.get("input") == theirs.get("input") and None not in channels:
        record["channel"] = list(dict.fromkeys(np.hstack(channels).tolist()))
    if extents[0] != extents[1]:
        raise InputError(
            f"{first.name} and {second.name} were searched in different parts of the image, so a "
            "cell could lack its partner. Give both the same `mask` and limits of position."
        )
    record["searched"] = [*ours.get("searched", []), *theirs.get("searched", [])]
    record["filters"] = extents[0][1]
    detections = {side.marker: provenance(side.cells.record) for side in (first, second)}
    return record | {"classes": [*detections], "colocalised": paired | {"detections": detections}}


def _extent(record: Json) -> tuple[str | None, list[Json]]:
    """The mask that was drawn for a run, and its filters on position."""
    steps = [
        {side: limits}
        for step in record.get("filters", [])
        for side in ("min", "max")
        if (limits := {a: v for a, v in step.get(side, {}).items() if a.lower() in ("z", "y", "x")})
    ]
    return None if record.get("mask") == "auto" else record.get("mask"), steps
