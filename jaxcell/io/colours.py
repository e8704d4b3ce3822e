"""An RGB image whose colours are wanted beside its grey values."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from jaxcell.geometry import Box
from jaxcell.io.images import Reader, Stack, Volume, luminance
from jaxcell.io.places import anchored

# Four samples are one value of this type, which lets a `Volume` and its cache hold them.
PACKED = {1: np.uint32, 2: np.uint64, 4: np.complex128}


@dataclass(frozen=True)
class Colours:
    """`channel` is the colour that stands for grey, or None for the luminance."""

    packed: Volume
    dtype: np.dtype
    channel: int | None

    def read(self, box: Box) -> np.ndarray:
        """Red, green, blue and a spare sample along a last axis."""
        return np.ascontiguousarray(self.packed.read(box))[..., None].view(self.dtype)

    def to_grey(self, samples: Any) -> np.ndarray:
        return luminance(samples) if self.channel is None else samples[..., self.channel]

    @property
    def grey(self) -> Volume:
        dtype = np.dtype("f4") if self.channel is None else self.dtype
        return replace(self.packed, dtype=dtype, read=lambda box: self.to_grey(self.read(box)))


def open_colours(
    image: Any, voxel_size: Any, axes: str | None, channel: int | None, level: int, time: int | None
) -> Colours | None:
    """What `open_image` opens, if it is RGB."""
    stack = Stack.open(image, voxel_size, axes, level)
    if stack.size("s") < 3 or stack.channel_axis != "s" or (channel or 0) > 2:
        return None
    stored, moment = stack.volume(), stack.check_index("t", time)
    dtype = stored.dtype if stored.dtype.itemsize <= 2 else np.dtype("f4")

    def read(box: Box) -> np.ndarray:
        samples, rgb = np.zeros((*box.shape, 4), dtype), {"t": (moment, moment + 1), "s": (0, 3)}
        for i, plane in enumerate(np.moveaxis(stack.values(box, rgb), -1, 0)):
            samples[..., i] = plane  # several times faster than all three at once
        return samples.view(PACKED[dtype.itemsize])[..., 0]

    reader = Reader(read, _packed, (anchored(image), voxel_size, axes, channel, level, time))
    return Colours(
        replace(stored, dtype=np.dtype(PACKED[dtype.itemsize]), read=reader), dtype, channel
    )


def _packed(*arguments: Any) -> Volume:
    colours: Any = open_colours(*arguments)
    return colours.packed
