"""`jaxcell convert`."""

import os
from pathlib import Path
from typing import Any

import numpy as np

from jaxcell.blockwise import Budget, RunRecord
from jaxcell.blockwise.pyramid import PyramidWriter
from jaxcell.blockwise.record import record_folder
from jaxcell.geometry import Box, times
from jaxcell.io import Volume
from jaxcell.io.images import Stack
from jaxcell.io.ome_zarr import Pyramid, check_pyramid_output
from jaxcell.io.outputs import folder_above, writing
from jaxcell.io.places import is_path, local_paths
from jaxcell.io.points import WRITERS, is_points
from jaxcell.progress import Stopwatch, log
from jaxcell.workflows.point_conversion import convert_points

# Half the side of the square by which a run knows its input.
PROBE = 256


def convert(
    source: Any,
    target: str | Path,
    *,
    voxel_size: Any = None,
    axes: str | None = None,
    channel: int | None = None,
    level: int = 0,
    time: int | None = None,
    memory: str | int | None = None,
    scratch: str | Path | None = None,
    format: str | None = None,
    image: Any = None,
    unit: str | None = None,
    corner: Any = None,
    type: str | None = None,
    marker_origin: int | None = None,
) -> Path:
    """Write any image as a sharded OME-Zarr pyramid, or any points in another format.

    An image keeps its values, and all channels and time points unless one is chosen. A call that
    was stopped continues when it is made again.

    Points take the `format` that the target's suffix suggests. `image` is the one that they lie in.
    `unit` ("um" or "px") and `corner` say what a file leaves open, and `type` chooses one class.
    """
    ends_as_points = any(Path(target).suffix.lower() in ends for ends, _ in WRITERS.values())
    if ends_as_points or format or (is_path(source) and is_points(Path(source))):
        placing = {"image": image, "voxel_size": voxel_size, "unit": unit, "corner": corner}
        choice: Any = {"kind": type, "time": time, "marker_origin": marker_origin}
        convert_points(source, Path(target), format=format, **placing, **choice)
        return Path(target)
    stack, target, watch = Stack.open(source, voxel_size, axes, level), Path(target), Stopwatch()
    check_pyramid_output(target, local_paths(source))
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
        **{"axes": stack.axes, "channel": channel, "level": level, "time": time},
    }
    middle = np.floor_divide(first.shape, 2)
    probe = Box.of(middle, middle + 1).grown([0, PROBE, PROBE][-first.ndim :]).clipped(first.shape)
    with RunRecord.open(record_folder(target), identity) as record:
        record.check_input(0, first, lambda: probe)
        writer.write(record.folder / "image", record)
        check_pyramid_output(target, [])  # again, after what may have been hours
        with writing(target):
            record.end()  # first: a record without its image would pass for finished work
            os.replace(record.folder / "image", target)
    log.info("%s: %s in %d levels, in %s", target, times(first.shape), len(pyramid.levels), watch)
    return target
