"""`jaxcell suggest`."""

from collections import Counter
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any

from jaxcell._core import ImageLike, InputError, Json, LengthsLike, PathLike, log, positive
from jaxcell._core.types import ChannelsLike
from jaxcell.atlas.slabs import open_slabs
from jaxcell.commands.detect import detect
from jaxcell.detection.guesses import a_few, choose_diameter, choose_polarity, choose_stretch
from jaxcell.detection.job import Images
from jaxcell.fractionator.checked_boxes import holds_cells, recorded_volume, write_boxes
from jaxcell.io import Reading
from jaxcell.io.cache import cached
from jaxcell.io.images import common_rank
from jaxcell.io.suggested import check_notes
from jaxcell.models import CellSettings, Frame, ModelLike, named_model, open_model
from jaxcell.training.suggestions import crops_in, cut_crops

CROPS, RANDOM_BOXES = 4, 30


def suggest(
    image: ImageLike,
    output: PathLike,
    *,
    count: int | None = None,
    random: bool = False,
    seed: int = 0,
    model: ModelLike = None,
    voxel_size: LengthsLike | None = None,
    diameter: float | None = None,
    dark: bool | None = None,
    stretch: float | None = None,
    axes: str | None = None,
    channel: ChannelsLike | None = None,
    background_channel: int | None = None,
    series: int | None = None,
) -> list[Path]:
    """Cut out the crops most worth labelling, each with its detections as points to correct.

    Once they are corrected, `output` can be trained on. Crops that it holds, and the image's
    labelled regions, are left alone and not chosen again. Other keywords are those of `detect`.

    Args:
        image: One, or a folder of sections, over which the crops are spread.
        output: The folder to add the crops and their points to.
        count: How many crops: 4, or 30 at random.
        random: Whether to draw boxes at random, for the `checked` of `count`. `image` may then be
            the result of `detect`, which is not searched again.
    """
    usual, cells = RANDOM_BOXES if random else CROPS, CellSettings(diameter, dark, stretch=stretch)
    count = int(positive(usual if count is None else count, "`count`"))
    if random:
        found: Any = image
        if not holds_cells(image):
            reading: Json = {"axes": axes, "channel": channel, "series": series}
            reading |= {"background_channel": background_channel, "voxel_size": voxel_size}
            found = detect(image, model=model, **asdict(cells), **reading)
        slabs = open_slabs(found, voxel_size, None)
        check_notes(Path(output))
        return write_boxes(slabs, partial(recorded_volume, image), Path(output), count, seed)
    named = named_model(model)
    trained_on = named.card.channels if named else None
    how = Reading.of(
        voxel_size, axes, channel, background_channel, series=series, trained_on=trained_on
    )
    images, folder = Images.open(image, how, None), Path(output)
    check_notes(folder)
    network = open_model(named or model, common_rank(volumes := list(images.volumes.values())))
    if network is None:
        raise InputError("Suggestions come from a network's doubt. Leave out `model='none'`.")
    diameter = choose_diameter(volumes, network, cells)
    frames = [Frame.for_cells(cached(v), network.card, diameter, stretch) for v in a_few(volumes)]
    cells = CellSettings(diameter, choose_polarity(frames, network, dark), stretch=stretch)
    cells = replace(cells, stretch=choose_stretch(frames, network, cells))

    def cut(key: str, count: int) -> list[Path]:
        source, volume = images.sources[key], images.volumes[key]
        return cut_crops(source, volume, how, folder, network, cells, count)

    # Sections that have no crop yet go first, evenly through the series.
    fresh = [key for key in images.sources if not crops_in(folder, key)] or list(images.sources)
    turns = Counter(fresh[(2 * i + 1) * len(fresh) // (2 * count)] for i in range(count))
    crops = [crop for key, own in turns.items() for crop in cut(key, own)]
    for key in (key for key in fresh if key not in turns):
        if len(crops) < count:
            crops += cut(key, 1)
    if not crops:
        log.warning("%s has no candidate cells outside what is already cut out.", images.name)
    return crops
