"""What the web page about a run says and shows."""

import re
import shlex
from collections.abc import Iterator, Mapping
from pathlib import Path, PureWindowsPath
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxcell._core import ImageLike, Json, Lengths, LengthsLike, ratio
from jaxcell._core.cells import NEAR_MISS
from jaxcell._core.classes import Classes, markers_of
from jaxcell._core.types import ManyPoints
from jaxcell.atlas.density import bin_cells
from jaxcell.atlas.searched import Searched, searched_share
from jaxcell.evaluation.scoring import Scoring, pairs_of
from jaxcell.io import is_path
from jaxcell.io.folders import images_in
from jaxcell.io.formats import is_folder
from jaxcell.io.located import read_cells, tables_of
from jaxcell.io.sheets import Sheet
from jaxcell.io.tables import any_column
from jaxcell.metrics import Scores, match_points
from jaxcell.reporting.cell_figures import map_picture
from jaxcell.reporting.fields import class_colours, data_uri
from jaxcell.reporting.outliers import stands_out
from jaxcell.reporting.page import render
from jaxcell.reporting.shown import Marked, Shown
from jaxcell.reporting.style import encoded
from jaxcell.reporting.thresholds import histogram

if TYPE_CHECKING:
    from jaxcell.models import Model, ModelLike

FIELDS, IN_A_GALLERY, MAP_BINS, MAX_ROWS, MAX_TYPES = 3, 24, 80, 3000, 16
# With fewer, a map would be a few blocks of noise.
CELLS_FOR_A_MAP = 2000
# Images' densities differ by at least this share, with nothing wrong.
LEAST_SPREAD = 0.1
# Name, title, the kinds of cells, and whether the highest scores come first.
GALLERIES = (
    ("surest", "The surest cells", ("found", "spurious"), True),
    ("least-sure", "The least sure cells", ("found", "spurious"), False),
    ("rejected", "Just rejected, in the fields shown", ("rejected",), True),
    ("spurious", "Spurious: found, but not in the labels", ("spurious",), True),
    ("missed", "Missed: in the labels, but not found", ("missed",), True),
)
COUNT_COLUMNS = (
    *("acronym", "name", "cells", "volume_mm3", "area_mm2", "density_per_mm3", "density_per_mm2"),
    *("cells_with_descendants", "density_per_mm3_with_descendants"),
)


def page_about(
    cells: ManyPoints,
    every: dict[str, Shown],
    shown: list[Shown],
    model: "ModelLike",
    errors: Json | None,
    counts: Sheet | None,
) -> bytes:
    """Of `every` image, those that are `shown` have been opened."""
    ranked, regions = list(every.values()), counts and _counts_table(counts)
    record, notes = shown[0].cells.record, []
    pictured = [each for each in shown if each.volume]
    if not pictured:
        notes.append("The image is not recorded. Name it, to see the cells over it.")
    for each in pictured:
        each.read_fields(FIELDS // len(pictured))
    network, is_known = _network(model, record, shown[0].cells.voxel_size, notes)
    seen = sum(each.search_again(network) for each in pictured) if is_known else None
    total = sum(len(each.cells) for each in ranked)
    rooms = np.array(
        [(each.extent / 1000).prod() * searched_share(each.geometry) for each in ranked]
    )
    room, labels = rooms.sum(), [Marked.of(each.cells).label for each in ranked]
    markers = tuple(record.get("classes") or markers_of(labels))
    classes = [Classes.of(own, markers) for own in labels]
    unit = "mm³" if len(shown[0].extent) == 3 else "mm²"
    share = 1 / max(sum(len(each.fields) for each in pictured), 1)
    curve = network and network.attachments.get("loss.png")
    return render(
        title=Path(cells).absolute().name if is_path(cells) else "Cells",
        facts={"cells": total, f"per {unit} searched": total / room if room else None}
        | ({"F1": errors["f1"]} if errors else {}),
        notes=notes,
        data={
            "fields": [stack for each in pictured for stack in each.stacks(share)],
            "histogram": _histogram(ranked, pictured, seen),
            "command": _filter_command(cells),
            "colours": class_colours(classes[0]),
        },
        maps=[
            (each.name, _density_map(each)) for each in shown if len(each.cells) >= CELLS_FOR_A_MAP
        ],
        galleries=[
            {"id": name, "title": title, "cells": _gallery(pictured, kinds, highest)}
            for name, title, kinds, highest in GALLERIES
        ],
        errors=errors,
        images=_by_image(ranked, classes, rooms, unit) if len(ranked) > 1 or markers else None,
        counts=regions,
        training=curve and data_uri(curve),
        settings=list(
            _settings(record | ({"validation": network.card.validation} if network else {}))
        ),
    )


def _by_image(every: list[Shown], classes: list[Classes], rooms: np.ndarray, unit: str) -> Json:
    types = classes[0].types[:MAX_TYPES]
    counts = np.array([[len(c.has), *(c.of_type(name).sum() for name in types)] for c in classes])
    levels = np.log((counts + 1) / np.maximum(rooms, 1e-30)[:, None])
    # Small counts differ by chance.
    spreads = np.hypot(LEAST_SPREAD, 1 / np.sqrt(np.median(counts, axis=0) + 1))
    sides, rows = np.transpose(list(map(stands_out, levels.T, spreads))), []
    for each, own, room, side in zip(every, counts.tolist(), rooms, sides, strict=True):
        named = zip(["cells", *types], side, strict=True)
        remark = ", ".join(f"{'many' if s > 0 else 'few'} {name}" for name, s in named if s)
        rows.append((each.name, own[0], float(ratio(own[0], room)), *own[1:], remark))
    columns = ["image", "cells", f"per {unit}", *types, "stands out"]
    return {"columns": columns, "rows": sorted(rows, key=lambda row: not row[-1])}


def open_shown(
    cells: ManyPoints,
    image: ImageLike | None,
    voxel_size: LengthsLike | None,
    marker_origin: int | None,
) -> dict[str, Shown]:
    """By stem, or by "" for a single table."""
    tables = tables_of(cells)
    images: Any = (
        {"": image} if "" in tables else images_in(Path(image)) if is_path(image) else image or {}
    )
    opened = {}
    for key, table in tables.items():
        found = read_cells(table, voxel_size=voxel_size, marker_origin=marker_origin)
        name = Path(table).name if is_path(table) else key or "Cells"
        opened[key] = Shown(name, found, images.get(key), {"found": Marked.of(found)})
    return opened


def mark_errors(
    every: dict[str, Shown], cells: ManyPoints, truth: ManyPoints, scoring: Scoring
) -> Scores:
    total = Scores()
    for key, (_, labels) in pairs_of(cells, truth).items():
        own, found = every[key], every[key].marked["found"]
        comparison = scoring.compare((own.cells, labels))[0]
        total += comparison.scores(scoring.distance)
        if not len(comparison.found) + len(comparison.truth):
            continue
        pairs = match_points(comparison.found, comparison.truth, scoring.distance)
        spurious, missed = comparison.counted.copy(), comparison.wanted.copy()
        spurious[pairs[:, 0]] = missed[pairs[:, 1]] = False
        own.labels = comparison.truth / own.cells.voxel_size
        unknown = np.full(missed.sum(), np.nan)
        own.marked = {"found": found.where(~spurious), "spurious": found.where(spurious)}
        own.marked["missed"] = Marked(
            own.labels[missed], unknown, unknown, np.full(len(unknown), "")
        )
    return total


def _network(
    model: Any, record: Json, voxel_size: Lengths, notes: list[str]
) -> "tuple[Model | None, bool]":
    """The run's model, and whether the run can be repeated with it."""
    if "detector" not in record and model is None:
        return None, False
    from jaxcell.models import open_model, suited

    recorded = record.get("model")
    if model is None and recorded and recorded["path"] != "bundled":
        if not (recorded["path"] and Path(recorded["path"], "card.json").exists()):
            notes.append("The model was not found. Name it, to see what it just rejected.")
            return None, False
        model = recorded["path"]
    network = open_model(model, len(voxel_size)) if recorded or model is not None else None
    if network:
        size = (voxel_size[0] / record.get("stretch", 1), *voxel_size[1:])
        cells = record.get("diameter"), bool(record.get("dark"))
        network = suited(network, size, *cells, record.get("shape") or ())
    if "detector" not in record:
        return network, False
    if not recorded and "colour" not in record:  # of 0.4, whose scores were in grey levels
        return None, False
    facts = ("steps", "seed")
    theirs = recorded and [recorded[name] for name in facts]
    if theirs != (network and [network.card.training[name] for name in facts]):
        notes.append("The model is no longer that of the run, so what it rejected is not shown.")
        return None, False
    return network, True


def _filter_command(cells: ManyPoints) -> str:
    """Up to the threshold. It is to be run where the cells lie."""
    name = Path(cells).absolute().name if is_path(cells) else "cells.csv"
    kept = "kept" if is_folder(cells) else "kept.csv"
    kept = f"more-{kept}" if name == kept else kept
    name = f"./{name}" if name.startswith("-") else name
    return f"jaxcell filter {shlex.quote(name)} -o {kept} --threshold"


def _histogram(every: list[Shown], pictured: list[Shown], seen: int | None) -> Any:
    scores = np.concatenate([each.cells.score for each in every])
    scores = scores[np.isfinite(scores)]
    recorded = [each.cells.record.get("detector", {}).get("threshold") for each in every]
    if not len(scores) and not any(recorded):
        return None
    threshold = min([*filter(None, recorded), *scores[[scores.argmin()] if len(scores) else []]])
    if seen is None or not pictured:
        return histogram(scores, float(threshold), scores[:0], 0, float(threshold))
    rejected = np.concatenate([each.marked["rejected"].score for each in pictured])
    weight = len(scores) / seen if seen else 1
    return histogram(scores, float(threshold), rejected, weight, NEAR_MISS * float(threshold))


def _gallery(pictured: list[Shown], kinds: tuple[str, ...], highest: bool) -> list[Json]:
    picks = []
    for each in pictured:
        for marked in filter(None, map(each.marked.get, kinds)):
            if kinds == ("missed",):
                ranks = np.random.default_rng(0).random(len(marked.score))
            else:
                ranks = -marked.score if highest else marked.score
            best = (i for i in np.argsort(ranks)[:IN_A_GALLERY] if not np.isnan(ranks[i]))
            picks += [(ranks[i], each, marked.positions[i], marked.score[i]) for i in best]
    picks.sort(key=lambda pick: pick[0])
    return [each.thumbnail(point, score) for _, each, point, score in picks[:IN_A_GALLERY]]


def _density_map(shown: Shown) -> str:
    extent, cells = tuple(shown.extent.tolist()), shown.cells
    # Bins that hold a few cells each, so that the map shows more than noise.
    side = max(max(extent[-2:]) / MAP_BINS, np.sqrt(8 * np.prod(extent[-2:]) / len(cells)))
    positions = (cells.positions + 0.5) * cells.voxel_size
    bins = (*extent[:-2], *(length / np.ceil(length / side) for length in extent[-2:]))
    return data_uri(
        encoded(
            map_picture(
                bin_cells(positions, extent, bins, "density", searched=Searched.of(shown.geometry)),
                None,
            )
        )
    )


def _counts_table(sheet: Sheet) -> Json:
    names = [name for name in COUNT_COLUMNS if any_column(sheet.header, [name]) is not None]
    by_type = (n for n in sheet.header if re.fullmatch("(cells|share)_(?!left|right).*", n))
    names = [
        "region_id",
        *names,
        *(n for n in by_type if not re.search("_(left|right|with_desc)", n)),
    ]
    columns = [
        sheet.words(i)
        if name in ("region_id", "acronym", "name")
        else sheet.numbers([i])[:, 0].tolist()
        for name, i in zip(names, map(sheet.column, names), strict=True)
    ]
    rows = list(zip(*columns, strict=True))
    more = [(f"and {len(rows) - MAX_ROWS} more",)] if len(rows) > MAX_ROWS else []
    return {"columns": names, "rows": rows[:MAX_ROWS] + more}


def _settings(record: Mapping[str, Any], above: str = "") -> Iterator[tuple[str, str]]:
    """Files go by their names alone, because reports get passed on."""
    for name, value in sorted(record.items(), key=lambda item: isinstance(item[1], Mapping)):
        if name == "made":
            yield "date", value["date"]
        elif isinstance(value, Mapping):
            yield from _settings(value, f"{above}{name}: ")
        elif name == "filters":
            yield from _settings({f"filter {i}": step for i, step in enumerate(value, 1)})
        elif isinstance(value, str) and name in ("input", "mask", "path", "labels"):
            yield above + name, PureWindowsPath(value).name
        elif value not in (None, "", [], ()) and name not in ("sha256", "searched", "landmarks"):
            parts = value if isinstance(value, list | tuple) else [value]
            yield (
                above + name,
                ", ".join(f"{v:.4g}" if isinstance(v, float) else str(v) for v in parts),
            )
