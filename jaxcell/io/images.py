"""Any image as one channel on z, y, x axes, read box by box."""

import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from time import sleep
from typing import Any

import numpy as np

from jaxcell.errors import InputError
from jaxcell.geometry import Box, Lengths, Shape, as_voxel_size, parse_lengths, times
from jaxcell.io.formats import open_source, reading
from jaxcell.io.places import anchored, name_of
from jaxcell.io.source import Source

LUMINANCE = np.array([0.299, 0.587, 0.114], np.float32)
SECONDS_BEFORE_RETRIES = (0.2, 2.0)


@dataclass(frozen=True)
class Volume:
    """A 2D or 3D grey image that stays on disk. `voxel_size` is None if nothing gave one.

    `chunks`, `sequential` and `origin` are those of its `Source`.
    """

    name: str
    shape: Shape
    dtype: np.dtype
    voxel_size: Lengths | None
    read: Callable[[Box], np.ndarray]
    chunks: Shape | None = None
    sequential: bool = False
    origin: Lengths | float = 0.0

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

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self[...], dtype)

    @property
    def known_voxel_size(self) -> Lengths:
        if self.voxel_size is None:
            raise InputError(
                f"{self.name} does not record its voxel size. "
                f"Give it in µm with --voxel-size {','.join('ZYX'[-self.ndim :])}."
            )
        return self.voxel_size

    @property
    def extent(self) -> np.ndarray:
        """In µm."""
        return np.multiply(self.shape, self.known_voxel_size)

    @classmethod
    def of(cls, array: np.ndarray, voxel_size: Any, name: str = "The array") -> "Volume":
        sizes = tuple(map(float, voxel_size))
        return cls(name, array.shape, array.dtype, sizes, lambda box: array[box.slices])


@dataclass(frozen=True)
class Stack:
    """An image with all its channels and time points, and named axes. `space` is zyx or yx."""

    name: str
    source: Source
    axes: str
    space: str
    voxel_size: Lengths | None

    @classmethod
    def open(cls, image: Any, voxel_size: Any, axes: str | None, level: int = 0) -> "Stack":
        name, source = name_of(image), open_source(image, level)
        if source.dtype.kind not in "buif" or 0 in source.shape:
            raise InputError(
                f"{name} has {times(source.shape)} values of {source.dtype}: not an image."
            )
        axes = _checked_axes(source, axes, name)
        wants_3d = voxel_size is not None and len(parse_lengths(voxel_size)) == 3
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
        count, (what, option) = self.size(axis), ("channel", "--channel")
        if axis == "t":
            what, option = "time point", "--time"
        if not 0 <= (index or 0) < count or (index is None and count > 1):
            planes = f" If they are planes, give --axes {self.axes.replace('t', 'z')}."
            raise InputError(
                f"{self.name} has {count} {what}{'s' * (count > 1)}. Choose one with {option}, "
                f"from 0 to {count - 1}.{planes * (axis == 't' and 'z' not in self.axes)}"
            )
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
    image: Any,
    voxel_size: Any = None,
    axes: str | None = None,
    channel: int | None = None,
    level: int = 0,
    time: int | None = None,
) -> Volume:
    """Open a path, a URL, or any object with `shape`, `dtype` and slicing.

    `axes` names the stored dimensions and overrides the file. `voxel_size` is that of the `level`,
    in z, y, x order whatever the stored order. A stack of one plane is 2D unless `voxel_size` has
    three values.
    """
    stack = Stack.open(image, voxel_size, axes, level)
    volume = _grey(stack, channel, stack.check_index("t", time))
    arguments = anchored(image), voxel_size, axes, channel, level, time
    return replace(volume, read=Reader(volume.read, open_image, arguments))


@dataclass(frozen=True)
class Reader:
    """Pickled for another machine, it opens the image again there."""

    read: Callable[[Box], np.ndarray]
    opener: Callable[..., Volume]
    arguments: tuple[Any, ...]

    def __call__(self, box: Box) -> np.ndarray:
        return self.read(box)

    def __reduce__(self) -> tuple[Any, ...]:
        return _reopen, (self.opener, *self.arguments)


def _reopen(opener: Callable[..., Volume], *arguments: Any) -> Callable[[Box], np.ndarray]:
    return opener(*arguments).read


def _checked_axes(source: Source, option: str | None, name: str) -> str:
    rank = len(source.shape)
    if option is None and source.axes is None and rank not in (2, 3):
        raise InputError(
            f"{name} has {rank} dimensions ({times(source.shape)}) and does not name them. "
            "Give --axes, such as czyx."
        )
    axes = (option or source.axes or "zyx"[-rank:]).lower()
    if not (len(axes) == len(set(axes)) == rank and set("yx") <= set(axes) <= set("zyxcst")):
        raise InputError(
            f"{name} has shape {times(source.shape)}, which the axes {axes!r} do not fit. Give "
            "--axes with a letter for each dimension: z, y, x, c (channels), s (RGB) or t."
        )
    return axes


def _grey(stack: Stack, channel: int | None, time: int) -> Volume:
    """One channel or the luminance, in a type that a device takes, and finite."""
    indices = {"t": time}
    if channel is not None or stack.channel_axis == "c":
        indices[stack.channel_axis] = stack.check_index(stack.channel_axis, channel)
    stored = stack.volume(**indices)
    if stack.size("s") >= 3 and "s" not in indices:
        ranges = {axis: (i, i + 1) for axis, i in indices.items()} | {"s": (0, 3)}
        stored = replace(
            stored, dtype=np.dtype("f4"), read=lambda box: luminance(stack.values(box, ranges))
        )
    if stored.dtype.kind != "f" and stored.dtype.itemsize <= 4:
        return stored

    def read(box: Box) -> np.ndarray:
        grey = stored.read(box).astype(np.float32, copy=False)
        if stack.source.dtype.kind == "f" and not np.isfinite(grey).all():
            voxel = tuple((np.argwhere(~np.isfinite(grey))[0] + box.start).tolist())
            raise InputError(
                f"{stack.name} holds NaN or infinite values, such as at voxel {voxel}. "
                "Replace them, for instance with the background."
            )
        return grey

    return replace(stored, dtype=np.dtype(np.float32), read=read)


def luminance(rgb: np.ndarray) -> np.ndarray:
    red, green, blue = (rgb[..., i].astype(np.float32) * w for i, w in enumerate(LUMINANCE))
    return red + green + blue
