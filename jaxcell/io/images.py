"""Any image on z, y, x axes, read box by box."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from time import sleep
from typing import Any

import numpy as np

from jaxcell._core.channels import Channels
from jaxcell._core.errors import InputError
from jaxcell._core.geometry import Box, Lengths, Shape, as_voxel_size, parse_lengths, times
from jaxcell._core.progress import counted
from jaxcell._core.types import ChannelsLike, ImageLike, Json, LengthsLike
from jaxcell.io.formats import is_folder, open_source, reading
from jaxcell.io.places import anchored, name_of
from jaxcell.io.source import Source

# The keywords that a record keeps of how its image was read.
RECORDED = ("axes", "channel", "background_channel", "level", "time", "series")
SECONDS_BEFORE_RETRIES = (0.2, 2.0)


@dataclass(frozen=True)
class Volume:
    """A 2D or 3D image that stays on disk. `voxel_size` is None if nothing gave one.

    `chunks`, `sequential` and `origin` are those of its `Source`. Where it has several `channels`,
    they lie along a last axis of what is read, and `dtype` is that of all of them together.
    """

    name: str
    shape: Shape
    dtype: np.dtype
    voxel_size: Lengths | None
    read: Callable[[Box], np.ndarray]
    chunks: Shape | None = None
    sequential: bool = False
    origin: Lengths | float = 0.0
    channels: Channels = Channels()

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def __getitem__(self, index: Any) -> np.ndarray:
        """Whole numbers and slices, as of an array. Viewers read a volume so."""
        parts = [part for part in np.index_exp[index] if part is not Ellipsis]
        at = next((i for i, part in enumerate(np.index_exp[index]) if part is Ellipsis), len(parts))
        parts[at:at] = [slice(None)] * (self.ndim - len(parts))
        taken = [np.arange(n)[part] for n, part in zip(self.shape, parts, strict=True)]
        shape = [np.size(each) for each in taken if np.ndim(each)]
        if 0 in shape:
            return np.empty(shape, self.dtype)
        box = Box.of(map(np.min, taken), (np.max(each) + 1 for each in taken))
        within = (slice(None, None, part.step) if isinstance(part, slice) else 0 for part in parts)
        return self.read(box)[tuple(within)]

    def __repr__(self) -> str:
        size = f"{times(self.voxel_size)} µm" if self.voxel_size else "unknown size"
        return f"Volume({self.name}: {times(self.shape)} voxels of {size}, {self.dtype.base})"

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self[...], dtype)

    def by_channel(self, values: Any) -> Any:
        """What was read, with a first axis for the channels however many there are."""
        return values[None] if self.channels.count == 1 else np.moveaxis(values, -1, 0)

    def to_grey(self, values: np.ndarray) -> np.ndarray:
        if self.channels.count == 1:
            return values
        return self.channels.grey(self.by_channel(values).astype(np.float32))

    def narrowed(self, channels: Channels) -> "Volume":
        """Some of the colours of an RGB volume, or its luminance."""
        if not channels.signal:
            return self if channels.colour else self.grey
        taken = list(channels.indices) if channels.count > 1 else channels.signal[0]
        dtype = np.dtype((self.dtype.base, np.shape(taken)))
        return replace(
            self, dtype=dtype, channels=channels, read=lambda b: self.read(b)[..., taken]
        )

    @property
    def grey(self) -> "Volume":
        """The luminance, or the mean of the signal channels."""
        if self.channels.count == 1:
            return self
        dtype, one = np.dtype(np.float32), Channels()
        return replace(self, dtype=dtype, channels=one, read=lambda b: self.to_grey(self.read(b)))

    @property
    def known_voxel_size(self) -> Lengths:
        if self.voxel_size is None:
            raise InputError(
                f"{self.name} does not record its voxel size. "
                f"Give it in µm with `voxel_size` {','.join('ZYX'[-self.ndim :])}."
            )
        return self.voxel_size

    @property
    def extent(self) -> np.ndarray:
        """In µm."""
        return np.multiply(self.shape, self.known_voxel_size)

    @classmethod
    def of(
        cls,
        array: Any,
        voxel_size: LengthsLike,
        name: str = "The array",
        channels: Channels = Channels(),
    ) -> "Volume":
        sizes = parse_lengths(voxel_size)
        shape, dtype = array.shape[: len(sizes)], np.dtype((array.dtype, array.shape[len(sizes) :]))
        return cls(name, shape, dtype, sizes, lambda box: array[box.slices], channels=channels)


@dataclass(frozen=True)
class Reading:
    """How to read an image. `open_image` describes the fields.

    Channels that are `inherited`, from a model, were not named in this call. One such channel is
    also read from an image that holds nothing else.
    """

    voxel_size: Lengths | None = None
    axes: str | None = None
    channels: Channels = Channels()
    level: int = 0
    time: int | None = None
    series: int | None = None
    inherited: bool = False

    @classmethod
    def of(
        cls,
        voxel_size: LengthsLike | None = None,
        axes: str | None = None,
        channel: ChannelsLike | None = None,
        background_channel: int | None = None,
        level: int = 0,
        time: int | None = None,
        series: int | None = None,
        trained_on: Channels | None = None,
    ) -> "Reading":
        """Channels that are not named are those that a model was `trained_on`."""
        size = None if voxel_size is None else parse_lengths(voxel_size)
        time, series = (None if index is None else int(index) for index in (time, series))
        place = int(level), time, series
        if trained_on and channel is None:
            if background_channel is None:
                return cls(size, axes, trained_on, *place, inherited=True)
            channel = trained_on.signal or None
        return cls(size, axes, Channels.of(channel, background_channel), *place)

    def open(self, image: ImageLike) -> Volume:
        if isinstance(image, Volume):
            size = self.voxel_size and as_voxel_size(self.voxel_size, image.ndim, image.name)
            volume = replace(image, voxel_size=size or image.voxel_size)
            return volume.narrowed(self.channels) if volume.channels.colour else volume
        stack, channels = Stack.open(image, self), self.channels
        if self.inherited and channels.count == 1 == stack.size(stack.channel_axis):
            channels = Channels()
        volume = _finite(stack, _chosen(stack, channels, stack.check_index("t", self.time)))
        return replace(volume, read=_Reopening(volume.read, self, anchored(image)))

    @property
    def options(self) -> Json:
        """As a record keeps them."""
        place = {"level": self.level, "time": self.time, "series": self.series}
        return {"axes": self.axes} | place | self.channels.options

    def coarser_levels(self, image: ImageLike) -> Iterator[Volume]:
        levels = range(self.level + 1, open_source(image, 0, self.series).levels)
        return (replace(self, level=level).open(image) for level in levels)

    def open_colours(self, image: ImageLike) -> Volume | None:
        """The image in colour, if it is RGB."""
        stack = Stack.open(image, self)
        is_rgb = stack.size("s") >= 3 and stack.channel_axis == "s"
        return replace(self, channels=Channels(colour=True)).open(image) if is_rgb else None


@dataclass(frozen=True)
class Stack:
    """An image with all its channels and time points, and named axes. `space` is zyx or yx."""

    name: str
    source: Source
    axes: str
    space: str
    voxel_size: Lengths | None

    @classmethod
    def open(cls, image: ImageLike, how: Reading = Reading()) -> "Stack":
        name, voxel_size = name_of(image), how.voxel_size
        source = open_source(image, how.level, how.series)
        if is_folder(image) and len(voxel_size or ()) == 1 and how.axes is None:
            raise InputError(
                f"{name} may hold the planes of one volume, or separate sections. For a volume, "
                "give `voxel_size` as z,y,x. For sections, give a folder as `output`."
            )
        if source.dtype.kind not in "buif" or 0 in source.shape:
            raise InputError(
                f"{name} has {times(source.shape)} values of {source.dtype}: not an image."
            )
        axes = _checked_axes(source, how.axes, name)
        wants_3d = voxel_size is not None and len(voxel_size) == 3
        planes = source.shape[axes.index("z")] if "z" in axes else 1
        space = "zyx" if planes > 1 or (wants_3d and ("z" in axes or source.squeezed)) else "yx"
        if voxel_size is None:
            return cls(name, source, axes, space, source.voxel_size_along(space))
        return cls(name, source, axes, space, as_voxel_size(voxel_size, len(space), name))

    def size(self, axis: str) -> int:
        return self.source.shape[self.axes.index(axis)] if axis in self.axes else 1

    @property
    def channel_axis(self) -> str:
        return "s" if self.size("c") == 1 and "s" in self.axes else "c"

    def check_index(self, axis: str, index: int | None) -> int:
        """The channel or time point. None will do where there is only one."""
        count, (what, option) = self.size(axis), ("channel", "`channel`")
        if axis == "t":
            what, option = "time point", "`time`"
        if not 0 <= (index or 0) < count or (index is None and count > 1):
            cure = f"Choose one with {option}, from 0 to {count - 1}."
            if axis == "t" and "z" not in self.axes:
                cure += f" If they are planes, give `axes={self.axes.replace('t', 'z')!r}`."
            raise InputError(f"{self.name} has {counted(count, what)}. {cure}")
        return index or 0

    def volume(self, **indices: int) -> Volume:
        """The stored values at an index of each other axis, by default its first."""
        source, space = self.source, self.space
        dtype = source.dtype.newbyteorder("=")
        ranges = {axis: (i, i + 1) for axis, i in indices.items()}
        chunks = dict(zip(self.axes, source.chunks or (), strict=False))
        return Volume(
            self.name,
            tuple(map(self.size, space)),
            dtype,
            self.voxel_size,
            lambda box: self.values(box, ranges)[..., 0].astype(dtype, copy=False),
            source.chunks and tuple(min(chunks.get(a, 1), self.size(a)) for a in space),
            source.sequential,
            tuple(source.origin.get(axis, 0.0) for axis in space),
        )

    def values(self, box: Box, ranges: dict[str, tuple[int, int]]) -> np.ndarray:
        """A box, with the `ranges` of the other axes flattened behind it."""
        wanted = ranges | dict(zip(self.space, zip(box.start, box.stop, strict=True), strict=True))
        stored = Box.of(*zip(*(wanted.get(axis, (0, 1)) for axis in self.axes), strict=True))
        order = sorted(range(len(self.axes)), key=lambda i: "tzyxcs".index(self.axes[i]))

        def read() -> np.ndarray:
            with reading(f"{self.name} {box}"):
                return self.source.read(stored).transpose(order).reshape(*box.shape, -1)

        for pause in SECONDS_BEFORE_RETRIES:
            with suppress(InputError):
                return read()
            sleep(pause)
        return read()


def open_image(
    image: ImageLike,
    voxel_size: LengthsLike | None = None,
    axes: str | None = None,
    channel: ChannelsLike | None = None,
    level: int = 0,
    time: int | None = None,
    *,
    background_channel: int | None = None,
    series: int | None = None,
    colour: bool = False,
) -> Volume:
    """Open an image, which stays on disk and is read when it is sliced.

    A stack of one plane is 2D unless `voxel_size` has three values. Colours and several channels
    lie along a last axis of what is read.

    Args:
        image: A path, a URL, or any object with `shape`, `dtype` and slicing.
        voxel_size: That of the `level` in µm, along z, y and x whatever the stored order.
        axes: The stored axes, such as "zcyx". By default from the file.
        channel: One or several, from 0.
        level: Of a pyramid; 0 is the finest.
        time: The time point, from 0.
        background_channel: The one with autofluorescence alone.
        series: Which of a file's images, from 0.
        colour: Whether RGB is read in colour, and not as its luminance.
    """
    how = Reading.of(voxel_size, axes, channel, background_channel, level, time, series)
    channels = replace(how.channels, colour=colour and channel is None)
    return replace(how, channels=channels).open(image)


@dataclass(frozen=True)
class _Reopening:
    """Pickled for another machine, it opens the image again there."""

    read: Callable[[Box], np.ndarray]
    how: Reading
    image: ImageLike

    def __call__(self, box: Box) -> np.ndarray:
        return self.read(box)

    def __reduce__(self) -> tuple[Callable, tuple]:
        return _reopen, (self.how, self.image)


def _reopen(how: Reading, image: ImageLike) -> Callable[[Box], np.ndarray]:
    return how.open(image).read


def _checked_axes(source: Source, option: str | None, name: str) -> str:
    rank = len(source.shape)
    if option is None and source.axes is None and rank not in (2, 3):
        raise InputError(
            f"{name} has {rank} dimensions ({times(source.shape)}) and does not name them. "
            "Give `axes`, such as czyx."
        )
    axes = (option or source.axes or "zyx"[-rank:]).lower()
    if not (len(axes) == len(set(axes)) == rank and set("yx") <= set(axes) <= set("zyxcst")):
        raise InputError(
            f"{name} has shape {times(source.shape)}, which the axes {axes!r} do not fit. Give "
            "`axes` with a letter for each dimension: z, y, x, c (channels), s (RGB) or t."
        )
    return axes


def _chosen(stack: Stack, channels: Channels, time: int) -> Volume:
    indices, axis = {"t": time}, stack.channel_axis
    if channels.signal or axis == "c":
        for index in channels.indices if channels.signal else [None]:
            indices[axis] = stack.check_index(axis, index)
    stored, ranges = stack.volume(**indices), {a: (i, i + 1) for a, i in indices.items()}
    is_rgb = stack.size("s") >= 3 and "s" not in indices

    def colours(ranges: dict[str, tuple[int, int]]) -> Volume:
        def read(box: Box) -> np.ndarray:
            return stack.values(box, ranges | {"s": (0, 3)}).astype(stored.dtype, copy=False)

        dtype = np.dtype((stored.dtype, (3,)))
        return replace(stored, dtype=dtype, read=read, channels=Channels(colour=True))

    if not channels.signal:
        return (colours(ranges) if channels.colour else colours(ranges).grey) if is_rgb else stored
    each = [
        colours(ranges | {axis: (i, i + 1)}).grey if is_rgb else stack.volume(**indices | {axis: i})
        for i in channels.indices
    ]
    if len(each) == 1:
        return replace(each[0], channels=channels)
    return replace(
        each[0],
        dtype=np.dtype((each[0].dtype, (len(each),))),
        read=lambda box: np.stack([one.read(box) for one in each], axis=-1),
        channels=channels,
    )


def _finite(stack: Stack, stored: Volume) -> Volume:
    """In a type that a device takes. NaN is padding, as 0 is."""
    if stored.dtype.base.kind != "f" and stored.dtype.base.itemsize <= 4:
        return stored

    def read(box: Box) -> np.ndarray:
        values = stored.read(box).astype(np.float32, copy=False)
        if stack.source.dtype.kind != "f" or np.isfinite(values).all():
            return values
        if np.isinf(values).any():
            voxel = np.argwhere(np.isinf(values))[0][: stored.ndim] + box.start
            raise InputError(
                f"{stack.name} holds infinite values, such as at voxel {tuple(voxel.tolist())}. "
                "Replace them, for instance with NaN."
            )
        return np.nan_to_num(values)

    return replace(stored, dtype=np.dtype((np.float32, stored.dtype.shape)), read=read)


def common_rank(volumes: Sequence[Volume]) -> int:
    for volume in volumes:
        if len(volume.known_voxel_size) != volumes[0].ndim:
            raise InputError(
                f"{volumes[0].name} is {volumes[0].ndim}D and {volume.name} is {volume.ndim}D. "
                "Keep one kind in a folder."
            )
    return volumes[0].ndim
