"""`jaxcell suggest`."""

import re
from pathlib import Path
from typing import Any

import numpy as np

from jaxcell.channels import Channels
from jaxcell.detection import Model
from jaxcell.detection.frame import place
from jaxcell.detection.model import suited
from jaxcell.errors import InputError
from jaxcell.geometry import Box, positive
from jaxcell.io import Volume
from jaxcell.io.cache import cached
from jaxcell.io.folders import regions_beside, stem
from jaxcell.io.images import open_channels
from jaxcell.io.labelled import write_labelled
from jaxcell.io.outputs import check_writable
from jaxcell.io.places import is_path
from jaxcell.io.regions import read_regions
from jaxcell.io.suggested import check_folder, note_suggested
from jaxcell.points import NEAR_MISS
from jaxcell.progress import log
from jaxcell.suggestions import choose_crops
from jaxcell.workflows.channel_choice import ChannelChoice
from jaxcell.workflows.detection import detect
from jaxcell.workflows.models import choose_diameter, choose_polarity, named_model, open_model


def suggest(
    image: Any,
    output: str | Path,
    *,
    count: int = 4,
    model: str | Path | Model | None = None,
    voxel_size: Any = None,
    diameter: float | None = None,
    dark: bool | None = None,
    axes: str | None = None,
    channel: Any = None,
    background_channel: int | None = None,
) -> list[Path]:
    """Cut out the crops most worth labelling, each with its detections as points to correct.

    Once they are corrected, `output` can be trained on. Crops that it already holds, and the
    image's labelled regions, are left alone and not chosen again.
    """
    positive(count, "--count")
    named = named_model(model)
    choice = ChannelChoice.of(channel, background_channel, named)
    volume = choice.open(image, voxel_size, axes)
    name, folder = stem(Path(image)) if is_path(image) else "image", Path(output)
    check_writable(folder / f"{name}.tif")
    check_folder(folder)
    done = _crops_in(folder, name)
    if is_path(image) and (marked := regions_beside(Path(image))):
        done += read_regions(marked, volume.ndim, volume.shape).boxes
    network = open_model(named or model, volume.ndim)
    if network is None:
        raise InputError("Suggestions come from a network's doubt. Leave out --model none.")

    diameter = choose_diameter([volume], network, diameter, dark)
    dark = choose_polarity([place(cached(volume), network.card, diameter)], network, dark)
    network = suited(network, volume.known_voxel_size, diameter, dark, volume.shape)
    threshold = network.card.finder.threshold
    stored, channels = volume, volume.channels
    if channels.signal and channels.count > 1 and not isinstance(image, Volume):
        # With those between them, so that each channel keeps its number.
        every = Channels(tuple(range(max(channels.indices) + 1)))
        stored = open_channels(image, voxel_size, axes, every)
    cells: Any = detect(
        volume, model=network, diameter=diameter, dark=dark, threshold=NEAR_MISS * threshold
    )
    found, crops = cells.positions[cells.score > threshold], []
    for box in choose_crops(cells, volume.shape, threshold, count, done):
        spans = (
            f"{a}{s.start}-{s.stop}" for a, s in zip("zyx"[-volume.ndim :], box.slices, strict=True)
        )
        crops.append(folder / f"{name}_{'_'.join(spans)}.tif")
        points = found[box.contains(found)] - box.start
        voxels, size = stored.read(box), volume.known_voxel_size
        write_labelled(crops[-1], voxels, size, points, colour=channels.colour)
        note_suggested(crops[-1].with_suffix(".csv"), channels)
        log.info("%s: %d cells to check", crops[-1], len(points))
    if not crops:
        log.warning("%s has no candidate cells outside what is already cut out.", volume.name)
    return crops


def _crops_in(folder: Path, name: str) -> list[Box]:
    """A crop's name says where it came from."""
    pattern = re.compile(re.escape(name) + r"((?:_[zyx]\d+-\d+){2,3})")
    matches = (pattern.fullmatch(stem(path)) for path in folder.glob("*"))
    spans = (np.array(re.findall(r"(\d+)-(\d+)", m[1]), int) for m in matches if m)
    return [Box.of(*span.T) for span in spans]
