"""`jaxcell segment`."""

from typing import Any

from jaxcell._core import ImageLike, PathLike, one_of
from jaxcell.commands.keywords import with_keywords_of
from jaxcell.detection.job import open_job
from jaxcell.detection.pipeline import Detected
from jaxcell.segmentation.results import GROWTHS, Segmentation


@with_keywords_of(open_job)
def segment(
    image: ImageLike,
    output: PathLike | None = None,
    *,
    labels: PathLike | None = None,
    outlines: PathLike | None = None,
    growth: str = GROWTHS[0],
    **options: Any,
) -> Detected:
    """`detect`, with all its keywords, and then outline and measure each cell.

    For a folder of images, `output`, `labels` and `outlines` are folders.

    Args:
        labels: A TIFF or OME-Zarr image to write, whose values are the `id`s of the table's rows.
        outlines: A .geojson file to write for QuPath, or a .zip of ImageJ's ROIs.
        growth: "competitive" or "watershed".

    Returns:
        As `detect`. Without an `output`, the cells' `labels` is that image, unless it is huge.
    """
    growth = one_of(growth, GROWTHS, "`growth`")
    return Segmentation(open_job(image, output, **options), labels, outlines, growth).run()
