"""`jaxcell suggest`."""

from dataclasses import replace
from pathlib import Path

from jaxcell._core import Channels, ImageLike, InputError, LengthsLike, PathLike, log, positive
from jaxcell._core.cells import NEAR_MISS
from jaxcell._core.types import ChannelsLike
from jaxcell.detection.guesses import choose_diameter, choose_polarity
from jaxcell.detection.search import search_volume
from jaxcell.io import Reading, Volume, is_path
from jaxcell.io.annotated import write_labelled
from jaxcell.io.boxes import read_regions
from jaxcell.io.cache import cached
from jaxcell.io.folders import regions_beside, stem
from jaxcell.models import CellSettings, Detector, Frame, ModelLike, named_model, open_model
from jaxcell.training.suggested import check_notes, note_suggested
from jaxcell.training.suggestions import choose_crops, crops_in


def suggest(
    image: ImageLike,
    output: PathLike,
    *,
    count: int = 4,
    model: ModelLike = None,
    voxel_size: LengthsLike | None = None,
    diameter: float | None = None,
    dark: bool | None = None,
    axes: str | None = None,
    channel: ChannelsLike | None = None,
    background_channel: int | None = None,
    series: int | None = None,
) -> list[Path]:
    """Cut out the crops most worth labelling, each with its detections as points to correct.

    Once they are corrected, `output` can be trained on. Crops that it holds, and the image's
    labelled regions, are left alone and not chosen again. Other keywords are those of `detect`.

    Args:
        output: The folder to add the crops and their points to.
        count: How many crops.
    """
    positive(count, "`count`")
    named = named_model(model)
    trained_on = named.card.channels if named else None
    how = Reading.of(
        voxel_size, axes, channel, background_channel, series=series, trained_on=trained_on
    )
    volume = how.open(image)
    name, folder = stem(Path(image)) if is_path(image) else "image", Path(output)
    name += "" if series is None else f"_series{series}"
    check_notes(folder)
    done = crops_in(folder, name)
    if is_path(image) and (marked := regions_beside(Path(image))):
        done += read_regions(marked, volume.ndim, volume.shape).boxes
    network = open_model(named or model, volume.ndim)
    if network is None:
        raise InputError("Suggestions come from a network's doubt. Leave out `model='none'`.")

    diameter = choose_diameter([volume], network, CellSettings(diameter, dark))
    dark = choose_polarity([Frame.for_cells(cached(volume), network.card, diameter)], network, dark)
    threshold = Detector.of(volume, network, CellSettings(diameter, dark)).config.threshold
    stored, channels = volume, volume.channels
    if channels.signal and channels.count > 1 and not isinstance(image, Volume):
        # With those between them, so that each channel keeps its number.
        every = Channels(tuple(range(max(channels.indices) + 1)))
        stored = replace(how, channels=every).open(image)
    cells = search_volume(volume, network, CellSettings(diameter, dark, NEAR_MISS * threshold))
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
