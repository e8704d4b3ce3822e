"""Choose the next parts of an image that are worth labelling."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from jaxcell._core import Box, Cells, ImageLike, Shape, log
from jaxcell._core.cells import NEAR_MISS
from jaxcell.detection.search import search_volume
from jaxcell.io import Reading, Volume, is_path
from jaxcell.io.annotated import write_labelled
from jaxcell.io.boxes import read_regions
from jaxcell.io.folders import regions_beside, stem
from jaxcell.io.suggested import crop_name, note_suggested, with_lower_channels
from jaxcell.models import CellSettings, Detector, Model

# By rank, a crop's side in diameters: some dozens of cells in dense tissue.
CROP_CELLS = {2: 12, 3: 5}
# A score within about this log ratio of the threshold is in doubt.
DOUBT_WIDTH = 0.4
SURE_CELL_WORTH = 0.02


def choose_crops(
    cells: Cells, shape: Shape, threshold: float, count: int, done: Sequence[Box] = ()
) -> list[Box]:
    """Up to `count` boxes with many doubtful cells, unlike each other and clear of `done`.

    `cells` should include those that score somewhat below `threshold`.
    """
    side = CROP_CELLS[len(shape)] * cells.record["diameter"] / np.array(cells.voxel_size)
    side[0] *= cells.record.get("stretch", 1)
    counts = np.maximum(np.rint(shape / np.maximum(side, 5)), 1).astype(int)
    side = np.ceil(shape / counts).astype(int)
    tiles, member = np.unique(
        np.rint(cells.positions).astype(int) // side, axis=0, return_inverse=True
    )
    starts, stops = tiles * side, np.minimum((tiles + 1) * side, shape)
    if not len(tiles):
        return []

    doubt = np.exp(-((np.log(cells.score / threshold) / DOUBT_WIDTH) ** 2))
    worth = np.bincount(member, doubt + SURE_CELL_WORTH)
    number = np.bincount(member)
    means = (np.bincount(member, column) / number for column in (cells.intensity, cells.radius_um))
    looks = np.column_stack([np.log(number), *means])
    traits = np.column_stack([looks, tiles / np.sqrt(len(shape))])
    traits /= np.maximum(np.column_stack([looks, tiles]).std(axis=0), 1e-9)

    free, novelty = np.ones(len(tiles), bool), np.full(len(tiles), 3.0)

    def take(box: Box) -> None:
        touched = ((starts < box.stop) & (stops > box.start)).all(axis=1)
        free[touched] = False
        if touched.any():
            distance = np.linalg.norm(traits - traits[touched].mean(axis=0), axis=1)
            np.minimum(novelty, distance, out=novelty)

    for box in done:
        take(box)
    chosen: list[Box] = []
    while free.any() and len(chosen) < count:
        best = np.argmax(np.where(free, worth * novelty, -1))
        chosen.append(Box.of(starts[best], stops[best]))
        take(chosen[-1])
    return chosen


def crops_in(folder: Path, name: str) -> list[Box]:
    """A crop's name says where it came from."""
    pattern = re.compile(re.escape(name) + r"((?:_[zyx]\d+-\d+){2,3})")
    matches = (pattern.fullmatch(stem(path)) for path in folder.glob("*"))
    spans = (np.array(re.findall(r"(\d+)-(\d+)", m[1]), int) for m in matches if m)
    return [Box.of(*span.T) for span in spans]


def cut_crops(
    image: ImageLike,
    volume: Volume,
    how: Reading,
    folder: Path,
    model: Model,
    cells: CellSettings,
    count: int,
) -> list[Path]:
    """Save some, each with the cells that are found in it."""
    name = stem(Path(image)) if is_path(image) else "image"
    name += "" if how.series is None else f"_series{how.series}"
    done = crops_in(folder, name)
    if is_path(image) and (marked := regions_beside(Path(image))):
        done += read_regions(marked, volume.ndim, volume.shape).boxes
    threshold = Detector.of(volume, model, cells).config.threshold
    stored, channels = with_lower_channels(image, how, volume), volume.channels
    doubtful = search_volume(volume, model, replace(cells, threshold=NEAR_MISS * threshold))
    found, crops = doubtful[doubtful.score > threshold], []
    for box in choose_crops(doubtful, volume.shape, threshold, count, done):
        crops.append(folder / f"{crop_name(name, box)}.tif")
        own = found[box.contains(found.positions)]
        own = replace(own, positions=own.positions - box.start)
        write_labelled(
            crops[-1], stored.read(box), volume.known_voxel_size, own, colour=channels.colour
        )
        note_suggested(crops[-1].with_suffix(".csv"), channels)
        log.info("%s: %d cells to check", crops[-1], len(own))
    return crops
