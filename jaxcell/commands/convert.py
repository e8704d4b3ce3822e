"""`jaxcell convert`."""

import os
from pathlib import Path
from typing import Any

import numpy as np

from jaxcell._core import Box, ImageLike, Json, LengthsLike, PathLike, Stopwatch, log, times
from jaxcell.blockwise import Budget, RunRecord
from jaxcell.blockwise.pyramid import PyramidWriter
from jaxcell.io import Reading, Volume, is_path, local_paths
from jaxcell.io.images import Stack
from jaxcell.io.ome_zarr import Pyramid, pyramid_output
from jaxcell.io.outputs import folder_above, writing
from jaxcell.io.places import fingerprint_of
from jaxcell.io.points import WRITERS, is_points
from jaxcell.io.points.conversion import convert_points

# Half the side of the square by which a run knows its input.
PROBE = 256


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
        return Path(target)
    stack = Stack.open(source, Reading.of(voxel_size, axes, level=level, series=series))
    watch = Stopwatch()
    output = pyramid_output(target := Path(target), local_paths(source))
    budget = Budget.of(memory, scratch or folder_above(target))
    chosen = {"t": time, stack.channel_axis: channel}
    fixed = {axis: stack.check_index(axis, i) for axis, i in chosen.items() if i is not None}
    free = [axis for axis in "tcs" if stack.size(axis) > 1 and axis not in fixed]
    sizes = [stack.size(axis) for axis in free]

    def volume(*index: int) -> Volume:
        flat = np.ravel_multi_index(index, pyramid.counts) if index else 0
        indices = map(int, np.unravel_index(flat, sizes))
        return stack.volume(**fixed, **dict(zip(free, indices, strict=True)))

    # OME-Zarr has one axis for channels and colours alike.
    channels = int(np.prod([n for axis, n in zip(free, sizes, strict=True) if axis != "t"]))
    is_colour = "c" not in free and channels in (3, 4)
    lead = {"t": stack.size("t") if "t" in free else 1, "s" if is_colour else "c": channels}
    lead = {axis: count for axis, count in lead.items() if count > 1}
    first = stack.volume(**fixed)
    pyramid = Pyramid(first, "".join(lead), tuple(lead.values()))
    writer = PyramidWriter(pyramid, volume, budget)
    identity = {
        "input": [Path(stack.name).name, stack.source.shape, first.dtype.name],
        "voxel size": first.voxel_size,
        **{"axes": stack.axes, "channel": channel, "level": level, "time": time, "series": series},
    }
    middle = np.floor_divide(first.shape, 2)
    probe = Box.of(middle, middle + 1).grown([0, PROBE, PROBE][-first.ndim :]).clipped(first.shape)
    place = target.resolve()  # so that the last rename stays on one disk
    with RunRecord.open(place, identity) as record:
        record.check_input(0, first, lambda: probe)
        fingerprint = fingerprint_of(source)
        # Files that have changed since may differ anywhere, so then all is written again.
        is_same = fingerprint == record.settle("fingerprint", lambda: fingerprint)
        writer.write(record.folder / "image", record if is_same else None)
        output.check()
        with writing(target), record.ending():
            os.replace(record.folder / "image", place)
    log.info("%s: %s in %d levels, in %s", target, times(first.shape), len(pyramid.levels), watch)
    return target
