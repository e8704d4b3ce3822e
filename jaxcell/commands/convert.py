"""`jaxcell convert`."""

from pathlib import Path
from typing import Any

from jaxcell._core import ImageLike, Json, LengthsLike, PathLike
from jaxcell.blockwise import Budget
from jaxcell.blockwise.conversion import convert_image
from jaxcell.io import Reading, is_path
from jaxcell.io.outputs import folder_above
from jaxcell.io.points import WRITERS, is_points
from jaxcell.io.points.conversion import convert_points


def convert(
    source: Any,
    target: PathLike,
    *,
    voxel_size: LengthsLike | None = None,
    axes: str | None = None,
    channel: int | None = None,
    level: int = 0,
    time: int | None = None,
    series: int | None = None,
    memory: str | int | None = None,
    scratch: PathLike | None = None,
    format: str | None = None,
    image: ImageLike | None = None,
    unit: str | None = None,
    corner: LengthsLike | None = None,
    type: str | None = None,
    marker_origin: int | None = None,
) -> Path:
    """Write any image as a sharded OME-Zarr pyramid, or any points in another format.

    An image keeps its values. A call that was stopped continues when it is made again. Other
    keywords are those of `detect`.

    Args:
        source: An image, or points.
        target: A new .ome.zarr folder, or a file for the points.
        channel: The only one to keep. By default all are kept.
        time: Likewise.
        format: For points, where the target's suffix has several.
        image: The one that the points lie in.
        unit: "um" or "px", where a table does not say.
        corner: The image's place on the stage, in µm.
        type: The only class of markers to keep.
        marker_origin: Whether Vaa3D's files count from 0 or 1, where they do not show it.
    """
    ends_as_points = any(Path(target).suffix.lower() in ends for ends, _ in WRITERS.values())
    if ends_as_points or format or (is_path(source) and is_points(Path(source))):
        placing: Json = {"image": image, "voxel_size": voxel_size, "unit": unit, "corner": corner}
        choice: Any = {"kind": type, "time": time, "marker_origin": marker_origin}
        convert_points(source, Path(target), format=format, **placing, **choice)
    else:
        how = Reading.of(voxel_size, axes, level=level, time=time, series=series)
        budget = Budget.of(memory, scratch or folder_above(Path(target)))
        convert_image(source, Path(target), how, channel, budget)
    return Path(target)
