"""A folder with a file for each plane, ordered by the number in their names."""

import re
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import lru_cache
from pathlib import Path

import numpy as np

from jaxcell._core import Box, InputError, times
from jaxcell.io.source import Source, stacked

# Planes numbered by position go up in steps. Fewer files than this cannot show a step.
MIN_FILES_FOR_A_STEP = 4
OPEN_PLANES = 256


def open_planes(folder: Path, files: list[Path], open_plane: Callable[[Path], Source]) -> Source:
    """Every file's header is checked now, so that a bad one does not end a long run."""
    if not files:
        raise InputError(f"{folder} holds no TIFF, JPEG-2000 or PNG planes. Check the path.")
    opened = lru_cache(OPEN_PLANES)(open_plane)
    first = opened(files[0])
    if not is_plane(first):
        raise InputError(
            f"{folder} holds stacks, such as {files[0].name}, and not the planes of one. "
            "Name one of them, or for a table of each give a folder as `output`."
        )
    channels = _ordered(folder, files)

    def check(path: Path) -> None:
        plane = opened(path)
        if (plane.shape, plane.dtype) != (first.shape, first.dtype):
            raise InputError(
                f"{path} is {times(plane.shape)} {plane.dtype}, and {files[0].name} is "
                f"{times(first.shape)} {first.dtype}. The planes of a volume have to be alike."
            )

    with ThreadPoolExecutor() as pool:  # on a network drive, opening is mostly waiting
        list(pool.map(check, files))

    def read(box: Box, *index: int) -> np.ndarray:
        return opened(channels[index[0] if len(index) > 1 else 0][index[-1]]).read(box)

    counts = (len(channels), len(channels[0]))[len(channels) == 1 :]
    return stacked(_without_z(first), "cz"[-len(counts) :], counts, read)


def is_plane(source: Source) -> bool:
    return len(source.space_shape) == 2


def _without_z(plane: Source) -> Source:
    """A plane may be stored as a stack of one, whose axis has to give way to the folder's."""
    axes = plane.axes or "zyx"[-len(plane.shape) :]
    return replace(plane, axes=axes.replace("z", "t"))


def _ordered(folder: Path, files: list[Path]) -> list[list[Path]]:
    """For each channel, its planes in order."""
    parts = [re.split(r"([0-9]+)", path.stem.lower()) for path in files]
    words = Counter(tuple(part[::2]) for part in parts).most_common(1)[0][0]
    for path, part in zip(files, parts, strict=True):
        if tuple(part[::2]) != words or len(words) < 2:
            raise InputError(
                f"{path} is not named like a plane of {folder}: the names have to differ in a "
                "number alone. Move other images out of the folder."
            )
    numbers = [[int(digits) for digits in part[1::2]] for part in parts]
    varying = [i for i, column in enumerate(zip(*numbers, strict=True)) if len(set(column)) > 1]
    named = [i for i in varying if re.search(r"(^|[^a-z])(c|ch|channel)[_-]?$", words[i])]
    by_channel = named[0] if named else None
    by_plane = max((i for i in varying if i != by_channel), default=None)
    planes: dict[int, dict[int, Path]] = {}
    for path, row in zip(files, numbers, strict=True):
        channel, z = (0 if i is None else row[i] for i in (by_channel, by_plane))
        if (other := planes.setdefault(channel, {}).setdefault(z, path)) != path:
            raise InputError(
                f"{folder} has plane {z} twice: {other.name} and {path.name}. Remove one."
            )
    present = sorted({z for channel in planes.values() for z in channel})
    step = min(np.diff(present).tolist()) if len(present) >= MIN_FILES_FOR_A_STEP else 1
    wanted = range(present[0], present[-1] + 1, step)
    for channel, found in planes.items():
        if (missing := next((z for z in wanted if z not in found), None)) is not None:
            which = f" of channel {channel}" if len(planes) > 1 else ""
            raise InputError(
                f"{folder} lacks plane {missing}{which}: its numbers run from {present[0]} to "
                f"{present[-1]} in steps of {step}. Copy the missing file."
            )
    return [[planes[channel][z] for z in present] for channel in sorted(planes)]
