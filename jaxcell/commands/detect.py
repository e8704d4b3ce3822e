"""`jaxcell detect`."""

from typing import Any

from jaxcell._core import ImageLike, PathLike
from jaxcell.commands.keywords import with_keywords_of
from jaxcell.detection.forecast import forecast
from jaxcell.detection.job import open_job
from jaxcell.detection.pipeline import Detected, Detection


@with_keywords_of(open_job)
def detect(image: ImageLike, output: PathLike | None = None, **options: Any) -> Detected:
    """Find the cells in an image of any size.

    With an `output`, a call that was stopped continues when it is made again.

    Args:
        image: A path, a URL, an array, or a folder of images.
        output: A .csv or .parquet table; for a folder of images, a folder.
        model: A model, its folder, or "none" for the blob detector alone. By default the bundled.
        diameter: Of a typical cell, in µm. A trained model knows it; the bundled one guesses.
        dark: Whether cells are darker than their background. Likewise.
        stretch: How many times longer cells look along z than across. Likewise.
        threshold: The least score of a cell. By default the model's.
        centres: "dog", "components", or with no model "min-max". By default the model's.
        voxel_size: In µm, along z, y and x. By default from the file.
        axes: The stored axes, such as "zcyx". By default from the file.
        channel: The one with the cells, or several, from 0. By default the model's.
        background_channel: The one with autofluorescence alone.
        measure: Channels in which to give each cell's intensity and contrast too.
        level: Of a pyramid; 0 is the finest.
        time: The time point, from 0.
        series: Which of a file's images, from 0.
        mask: An image of any resolution that is 0 where no cells are wanted, or "auto".
        probability: An .ome.zarr image to save the network's map as.
        memory: Such as "8GB". By default half of all.
        scratch: A folder for temporary data. By default beside the output.
        shard: One job of an array, such as "3/16".
        scheduler: The address of a dask scheduler.

    Returns:
        `Cells`; for a folder, a dict of them by stem; None for a shard that is not the last.
    """
    return Detection(open_job(image, output, **options)).run()


@with_keywords_of(open_job)
def dry_run(image: ImageLike, output: PathLike | None = None, **options: Any) -> dict[str, str]:
    """The blocks, memory, disk and time that `detect` would need with these arguments.

    It writes nothing. An automatic mask is not looked for, so the whole image counts.
    """
    return forecast(open_job(image, output, **options))
