"""Any image as one channel on z, y, x axes, read box by box."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from jaxcell.errors import InputError
from jaxcell.geometry import Box, Lengths, Shape, as_voxel_size, parse_lengths, times
from jaxcell.io.source import Source
from jaxcell.io.tiff import open_tiff
from jaxcell.io.zarr import is_zarr, open_zarr

TIFF_SUFFIXES = (".tif", ".tiff", ".btf", ".tf8")
PICTURE_SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp")
LUMINANCE = np.array([0.299, 0.587, 0.114], np.float32)


@dataclass(frozen=True)
class Volume:
    """A 2D or 3D grey image that stays on disk. `voxel_size` is None if nothing gave one."""

    name: str
    shape: Shape
    dtype: np.dtype
    voxel_size: Lengths | None
    read: Callable[[Box], np.ndarray]

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def known_voxel_size(self) -> Lengths:
        if self.voxel_size is None:
            raise InputError(
                f"{self.name} does not record its voxel size. "
                f"Give it in µm with --voxel-size {','.join('ZYX'[-self.ndim :])}."
            )
        return self.voxel_size


def is_path(value: object) -> bool:
    return isinstance(value, str | os.PathLike)


def is_image(path: Path) -> bool:
    return (
        is_zarr(path) if path.is_dir() else path.suffix.lower() in TIFF_SUFFIXES + PICTURE_SUFFIXES
    )


def open_image(
    image: Any, voxel_size: Any = None, axes: str | None = None, channel: int | None = None
) -> Volume:
    """Open a path, or any object with `shape`, `dtype` and slicing.

    `axes` names the stored dimensions and overrides the file. `voxel_size` is in z, y, x order
    whatever the stored order. A stack of one plane is 2D unless `voxel_size` has three values.
    """
    name = str(image) if is_path(image) else "The array"
    source = open_source(image)
    if source.dtype.kind not in "buif" or 0 in source.shape:
        raise InputError(
            f"{name} has {times(source.shape)} values of {source.dtype}: not an image."
        )
    axes = _checked_axes(source, axes, name)
    sizes = dict(zip(axes, source.shape, strict=True))
    if sizes.get("t", 1) > 1:
        raise InputError(
            f"{name} has {sizes['t']} time points (axes {axes}). Save one alone, or if they are "
            f"planes, give --axes {axes.replace('t', 'z')}."
        )
    wants_3d = voxel_size is not None and len(parse_lengths(voxel_size)) == 3
    is_stack = sizes.get("z", 1) > 1 or (wants_3d and ("z" in axes or source.squeezed))
    space = "zyx" if is_stack else "yx"
    volume = _one_channel(source, axes, space, channel, name)
    if voxel_size is not None:
        return replace(volume, voxel_size=as_voxel_size(voxel_size, len(space), name))
    return replace(volume, voxel_size=source.voxel_size_along(space))


def open_source(image: Any) -> Source:
    if not is_path(image):
        if not hasattr(image, "shape"):
            raise InputError(f"An image is a path or an array, not a {type(image).__name__}.")
        return _from_array(image)
    path = Path(image)
    if not path.exists():
        raise InputError(f"{path} does not exist. Check the path.")
    if not is_image(path):
        raise InputError(f"{path} is not an image that jaxcell reads: TIFF, PNG, JPEG or Zarr.")
    with _reading(str(path)):
        if path.is_dir():
            return open_zarr(path)
        return open_tiff(path) if path.suffix.lower() in TIFF_SUFFIXES else _open_picture(path)


@contextmanager
def _reading(name: str) -> Iterator[None]:
    try:
        yield
    except (InputError, MemoryError):
        raise
    except Exception as error:  # every codec has exceptions of its own
        cause = str(error).split("\n")[0].split(" [source locations")[0][:200]
        raise InputError(
            f"{name} cannot be read and may be truncated or damaged: {cause}"
        ) from error


def _from_array(array: Any, axes: str | None = None) -> Source:
    def read(box: Box) -> np.ndarray:
        return np.asarray(array[box.slices]).reshape(box.shape)  # some readers drop axes of 1

    return Source(tuple(map(int, array.shape)), np.dtype(array.dtype), read, axes)


def _open_picture(path: Path) -> Source:
    import imageio.v3 as iio

    pixels = iio.imread(path, plugin="pillow", index=0)
    if pixels.ndim == 3 and pixels.shape[2] == 2:  # grey and transparency
        pixels = pixels[..., 0]
    return _from_array(pixels, "yxs"[: pixels.ndim])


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


def _one_channel(source: Source, axes: str, space: str, channel: int | None, name: str) -> Volume:
    sizes = dict(zip(axes, source.shape, strict=True))
    chooser = "s" if sizes.get("c", 1) == 1 and "s" in axes else "c"
    count = sizes.get(chooser, 1)
    if not 0 <= (channel or 0) < count or (channel is None and chooser == "c" and count > 1):
        raise InputError(
            f"{name} has {count} channel{'s' * (count > 1)}. "
            f"Choose one with --channel, from 0 to {count - 1}."
        )
    ranges = dict.fromkeys(axes, (0, 1))
    if sizes.get("s", 1) >= 3:
        ranges["s"] = (0, 3)
    if channel is not None:
        ranges[chooser] = (channel, channel + 1)
    mixes_colours = ranges.get("s") == (0, 3)
    order = sorted(range(len(axes)), key=lambda i: "tzyxcs".index(axes[i]))
    is_float = mixes_colours or source.dtype.kind == "f" or source.dtype.itemsize > 4
    dtype = np.dtype(np.float32) if is_float else source.dtype.newbyteorder("=")

    def read(box: Box) -> np.ndarray:
        wanted = ranges | dict(zip(space, zip(box.start, box.stop, strict=True), strict=True))
        with _reading(f"{name} {box}"):
            stored = source.read(Box.of(*zip(*(wanted[axis] for axis in axes), strict=True)))
        values = stored.transpose(order).reshape(*box.shape, -1)
        grey = _luminance(values) if mixes_colours else values[..., 0].astype(dtype, copy=False)
        if source.dtype.kind == "f" and not np.isfinite(grey).all():
            voxel = tuple((np.argwhere(~np.isfinite(grey))[0] + box.start).tolist())
            raise InputError(
                f"{name} holds NaN or infinite values, such as at voxel {voxel}. "
                "Replace them, for instance with the background."
            )
        return grey

    return Volume(name, tuple(sizes.get(axis, 1) for axis in space), dtype, None, read)


def _luminance(rgb: np.ndarray) -> np.ndarray:
    red, green, blue = (rgb[..., i].astype(np.float32) * w for i, w in enumerate(LUMINANCE))
    return red + green + blue
