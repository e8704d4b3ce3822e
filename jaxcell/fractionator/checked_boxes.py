"""The folder of random boxes: `suggest` writes it, the user corrects it, and `count` reads it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import reduce
from operator import add
from pathlib import Path

import numpy as np

from jaxcell._core import Box, Cells, Channels, Findings, ImageLike, InputError, Json, listed, log
from jaxcell._core.cells import USUAL_WIDTH
from jaxcell._core.classes import CLASS
from jaxcell.atlas.counting import Counted, Placed
from jaxcell.atlas.counts import DESCENDANTS, EXCLUDED, Tally, tally
from jaxcell.atlas.drawn import DrawnRegions
from jaxcell.atlas.parcellations import Parcellation
from jaxcell.atlas.searched import Searched
from jaxcell.atlas.slabs import Slab
from jaxcell.fractionator.checked import MIN_BOXES, Draw, corrected, draw_boxes
from jaxcell.io import Output, Reading, Volume, digest, is_path, read_versioned, write_json
from jaxcell.io.annotated import write_labelled
from jaxcell.io.cell_tables import read_record
from jaxcell.io.folders import points_in, stem
from jaxcell.io.formats import is_folder
from jaxcell.io.images import RECORDED
from jaxcell.io.located import read_points
from jaxcell.io.points import as_rank, is_points
from jaxcell.io.suggested import crop_name, note_suggested, with_lower_channels

FORMAT, VERSION, NAME = "jaxcell-sample", 1, "sample.json"
# In diameters, around a box: the cells on its edge can then be seen whole.
MARGIN = 1.0


def read_draws(folder: Path) -> Json:
    return read_versioned(folder / NAME, FORMAT, VERSION) or {}


def _images(slabs: Sequence[Slab]) -> Json:
    return {slab.name if len(slabs) > 1 else "": list(slab.image.shape or ()) for slab in slabs}


def write_boxes(
    slabs: Sequence[Slab], volume_of: Callable[[Slab], Volume], folder: Path, count: int, seed: int
) -> list[Path]:
    """More draws are added to those in the folder. A box that is drawn again is cut out once."""
    earlier, by_name = read_draws(folder), {slab.name: slab for slab in slabs}
    Output(folder / NAME, "sample of boxes", is_unedited=lambda _: bool(earlier))
    if not all(slab.image.shape for slab in slabs):
        raise InputError("Random boxes are drawn from a result of detect, with its record.")
    if earlier and earlier["images"] != _images(slabs):
        raise InputError(f"{folder} holds boxes of other images. Choose another folder.")
    draws, crops = list(earlier.get("draws", [])), []
    size = slabs[0].image.voxel_size
    diameter = slabs[0].image.record.get("diameter") or USUAL_WIDTH * min(size)
    rng = np.random.default_rng([abs(seed), len(draws)])
    for name, box, chance in draw_boxes(slabs, diameter, count, rng):
        slab = by_name[name]
        wide = box.grown(np.ceil(MARGIN * diameter / np.array(size))).clipped(
            slab.image.shape or ()
        )
        path = folder / f"{crop_name(name, wide)}.tif"
        known = next((draw for draw in draws if draw["crop"] == path.name), None)
        if known is None:
            volume, inside = volume_of(slab), wide.contains(slab.points)
            nothing = np.zeros(inside.sum())
            cells = Cells(slab.points[inside] - wide.start, nothing, nothing, nothing, size)
            if slab.classes.markers:
                cells.descriptors[CLASS] = slab.classes[inside].labels
            write_labelled(path, volume.read(wide), size, cells, colour=volume.channels.colour)
            record = slab.image.record
            channels = Channels.of(record.get("channel"), record.get("background_channel"))
            note_suggested(path.with_suffix(".csv"), channels)
            crops.append(path)
        about: Json = {"image": name, "start": box.start, "stop": box.stop, "corner": wide.start}
        sha256 = known["sha256"] if known else digest(path.with_suffix(".csv"))
        draws.append(about | {"crop": path.name, "chance": chance, "sha256": sha256})
    about = {"format": FORMAT, "version": VERSION, "images": _images(slabs)}
    write_json(folder / NAME, about | {"draws": draws})
    log.info("%s: %d boxes to check. Mark every cell in each crop", folder, len(crops))
    return crops


class CheckedBoxes:
    """Each draw, with the true cells of its box. Making one checks them."""

    def __init__(self, folder: Path, slabs: Sequence[Slab]) -> None:
        if not (sample := read_draws(folder)):
            raise InputError(
                f"{folder} has no random boxes. Draw them with jaxcell suggest `random`."
            )
        if sample["images"] != _images(slabs):
            raise InputError(
                f"The boxes of {folder} were drawn from other images than these cells'."
            )
        tables, unchanged = points_in(folder), set()
        self.draws: list[Draw] = []
        self.truth: list[np.ndarray] = []
        self.keys: dict[int, np.ndarray] = {}
        for draw in sample["draws"]:
            if (table := tables.get(stem(Path(draw["crop"])))) is None:
                raise InputError(
                    f"{folder} has no points for {draw['crop']}. Every box has to count."
                )
            if digest(table) == draw["sha256"]:
                unchanged.add(table.name)
            box = Box.of(draw["start"], draw["stop"])
            points = as_rank(read_points(table), len(box.start), table) + draw["corner"]
            self.draws.append(
                Draw(draw["image"] if len(slabs) > 1 else slabs[0].name, box, draw["chance"])
            )
            slab = next(slab for slab in slabs if slab.name == self.draws[-1].image)
            points = points[box.contains(points)]
            if searched := Searched.of(slab.image):
                points = points[[searched.on_lattice(list(p[:, None])).all() for p in points]]
            self.truth.append(points)
        if unchanged:
            log.warning(
                "These are unchanged, and are taken to be right: %s", listed(sorted(unchanged), 6)
            )

    def look_up(self, placed: Placed, regions: Parcellation | DrawnRegions) -> None:
        """The keys of the true cells in this image's boxes."""
        for i, draw in enumerate(self.draws):
            if draw.image == placed.slab.name:
                self.keys[i] = placed.keys_at(self.truth[i], regions)

    def correct(
        self, table: Findings, counted: Sequence[Counted], tabulate: Callable[[Tally], Findings]
    ) -> tuple[Findings, Json]:
        """The table with each row's corrected cells, and the facts of all of them together."""
        by_name = {own.slab.name: own for own in counted}
        whole = reduce(add, (own.tally for own in counted))
        column = f"cells{DESCENDANTS}" if f"cells{DESCENDANTS}" in table.columns else "cells"
        ids, sides = table["region_id"].tolist(), np.zeros((2, len(self.draws), len(table) + 1))
        for i, draw in enumerate(self.draws):
            own = by_name[draw.image]
            for side, keys in enumerate(
                [own.keys[draw.box.contains(own.slab.points)], self.keys[i]]
            ):
                part = tabulate(replace(whole, cells={"": tally(keys)}))
                by_id = dict(zip(part["region_id"].tolist(), part[column].tolist(), strict=True))
                sides[side, i] = (
                    *(by_id.get(number, 0) for number in ids),
                    len(keys) - by_id.get(EXCLUDED, 0),
                )
        totals = [*table[column], table["cells"][table["region_id"] != EXCLUDED].sum()]
        chances = np.array([draw.chance for draw in self.draws])
        *rows, every = (
            corrected(n, sides[0, :, i], sides[1, :, i], chances) for i, n in enumerate(totals)
        )
        if np.isnan(every.cells):
            raise InputError(f"Fewer than {MIN_BOXES} of the checked boxes hold a cell. Draw more.")
        log.info(
            "Corrected by %d boxes, the %d cells are %.0f (95%% interval %.0f to %.0f). About %d "
            "more boxes would halve that interval",
            *(len(chances), totals[-1], *every, 3 * len(chances)),
        )
        names = "cells_corrected", "cells_corrected_low", "cells_corrected_high"
        columns = dict(zip(names, np.array(rows).T.round(1), strict=True))
        facts = every._asdict() | {"boxes": len(chances), "boxes_to_halve": 3 * len(chances)}
        return Findings({**table.columns, **columns}), facts


def holds_cells(given: object) -> bool:
    """As a result of `detect` does, and an image or a folder of them does not."""
    if isinstance(given, Cells | Mapping) or not is_path(given):
        return isinstance(given, Cells | Mapping)
    tables = points_in(Path(given)).values() if is_folder(given) else [Path(given)]
    return any(is_points(table) and read_record(table) for table in tables)


def recorded_volume(given: ImageLike, slab: Slab) -> Volume:
    """The image of these cells, read as it was for them. It is what was `given`, if no file."""
    record = slab.image.record
    if (source := record.get("input") or given) is given and holds_cells(given):
        raise InputError(f"The image of {slab.image.name} is not recorded. Give the image itself.")
    how = Reading.of(slab.image.voxel_size, **{n: record[n] for n in RECORDED if n in record})
    return with_lower_channels(source, how, how.open(source))
