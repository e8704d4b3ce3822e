"""Any image as an OME-Zarr pyramid, in a run that can be continued."""

import os
from dataclasses import replace
from pathlib import Path

import numpy as np

from jaxcell._core import Box, ImageLike, Stopwatch, log, times
from jaxcell.blockwise.budget import Budget
from jaxcell.blockwise.pyramid import PyramidWriter
from jaxcell.blockwise.record import RunRecord
from jaxcell.io import Reading, Volume, local_paths
from jaxcell.io.images import Stack
from jaxcell.io.ome_zarr import Pyramid, pyramid_output
from jaxcell.io.outputs import writing
from jaxcell.io.places import fingerprint_of

# Half the side of the square by which a run knows its input.
PROBE = 256


def convert_image(
    source: ImageLike, target: Path, how: Reading, channel: int | None, budget: Budget
) -> None:
    """All channels and time points are kept, unless one is named."""
    stack, time, watch = Stack.open(source, replace(how, time=None)), how.time, Stopwatch()
    output = pyramid_output(target, local_paths(source))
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
        **{
            "axes": stack.axes,
            "channel": channel,
            "level": how.level,
            "time": time,
            "series": how.series,
        },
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
