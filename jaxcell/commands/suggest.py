"""`jaxcell suggest`."""

from collections import Counter
from pathlib import Path

from jaxcell._core import ImageLike, InputError, LengthsLike, PathLike, log, positive
from jaxcell._core.types import ChannelsLike
from jaxcell.detection.guesses import a_few, choose_diameter, choose_polarity
from jaxcell.detection.job import Images
from jaxcell.io import Reading
from jaxcell.io.cache import cached
from jaxcell.io.images import common_rank
from jaxcell.models import CellSettings, Frame, ModelLike, named_model, open_model
from jaxcell.training.suggested import check_notes
from jaxcell.training.suggestions import crops_in, cut_crops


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
        image: One, or a folder of sections, over which the crops are spread.
        output: The folder to add the crops and their points to.
        count: How many crops.
    """
    positive(count, "`count`")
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
    diameter = choose_diameter(volumes, network, CellSettings(diameter, dark))
    frames = (Frame.for_cells(cached(volume), network.card, diameter) for volume in a_few(volumes))
    cells = CellSettings(diameter, choose_polarity(frames, network, dark))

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
