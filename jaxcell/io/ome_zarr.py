"""The sharded OME-Zarr 0.5 pyramids that jaxcell writes."""

import math
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import tensorstore

from jaxcell._core import Box, InputError, Json, Shape, round_up
from jaxcell.io.formats.zarr import COLOURS
from jaxcell.io.images import Volume
from jaxcell.io.outputs import Output, write_json
from jaxcell.io.places import Place, check_utf8

CHUNK = {2: (512, 512), 3: (32, 128, 128)}
SHARD = {2: (4096, 4096), 3: (64, 512, 512)}
# Past this size shards are twice as wide, which keeps a brain to about 100,000 files.
MANY_VOXELS = 10**11
SMALLEST_SIDE = 256
ZARR_SUFFIXES = (".zarr",)
CODECS = [
    {"name": "bytes", "configuration": {"endian": "little"}},
    {"name": "blosc", "configuration": {"cname": "zstd", "clevel": 1, "shuffle": "shuffle"}},
    {"name": "crc32c"},
]


@dataclass(frozen=True)
class Level:
    """Each voxel averages `factors` voxels of the finest level."""

    number: int
    shape: Shape
    factors: Shape

    @property
    def chunk(self) -> Shape:
        return tuple(map(min, CHUNK[len(self.shape)], self.shape))

    @property
    def shard(self) -> Shape:
        shard = np.array(SHARD[len(self.shape)])
        shard[-2:] *= 1 + (math.prod(self.shape) > MANY_VOXELS)
        return round_up(np.minimum(shard, self.shape), self.chunk)


@dataclass(frozen=True)
class Pyramid:
    """Volumes `like` one, along the leading `axes` (t, and c or s for colours) of `counts`.

    Coarser levels are by `method`: the "mean", or for labels the "mode".
    """

    like: Volume
    axes: str = ""
    counts: Shape = ()
    method: Any = "mean"

    @cached_property
    def levels(self) -> list[Level]:
        """Halve the finest axes first, so that coarse levels are about isotropic."""
        size, levels = np.array(self.like.known_voxel_size), list[Level]()
        shape, factors = np.array(self.like.shape), np.ones(self.like.ndim, int)
        while True:
            levels.append(Level(len(levels), tuple(shape.tolist()), tuple(factors.tolist())))
            if shape.max() <= SMALLEST_SIDE:
                return levels
            steps = np.where(shape > 1, size * factors, np.inf)
            halved = 1 + (steps < 1.5 * steps.min())
            shape, factors = -(-shape // halved), factors * halved

    @property
    def names(self) -> list[str]:
        return [*self.axes.replace("s", "c"), *"zyx"[-self.like.ndim :]]

    def _array(self, folder: Path, level: Level) -> tensorstore.TensorStore:
        ones, dtype = [1] * len(self.counts), self.like.dtype
        sharding = {"chunk_shape": [*ones, *level.chunk], "codecs": CODECS}
        metadata = {
            "shape": [*self.counts, *level.shape],
            "data_type": "uint8" if dtype.kind == "b" else dtype.name,
            "chunk_grid": {
                "name": "regular",
                "configuration": {"chunk_shape": [*ones, *level.shard]},
            },
            "codecs": [{"name": "sharding_indexed", "configuration": sharding}],
            "dimension_names": self.names,
        }
        place = Place.of(folder) / str(level.number)
        return place.array({"driver": "zarr3", "metadata": metadata}, open=True, create=True)

    def writer(self, folder: Path, level: Level, index: Shape) -> Callable[[Box, np.ndarray], Box]:
        with _writing(folder):
            array = self._array(folder, level)[index]

        def write(box: Box, values: np.ndarray) -> Box:
            with _writing(folder):
                array[box.slices].write(
                    values, can_reference_source_data_indefinitely=True
                ).result()
            return box

        return write

    def reducer(self, folder: Path, level: Level, index: Shape) -> Callable[[Box], np.ndarray]:
        """Reads a level as the means of the one before, which has been written."""
        finer = self.levels[level.number - 1]
        factors = np.floor_divide(level.factors, finer.factors).tolist()
        means = tensorstore.downsample(self._array(folder, finer)[index], factors, self.method)

        def read(box: Box) -> np.ndarray:
            # In pieces, because the finer voxels of a whole shard are eight times its size.
            values, step = np.empty(box.shape, means.dtype.numpy_dtype), level.chunk[-2]
            for y in range(0, box.shape[-2], step):
                piece = (..., slice(y, min(y + step, box.shape[-2])), slice(None))
                values[piece] = means[box.slices].translate_to[0][piece].read().result()
            return values

        return read

    def describe(self, folder: Path) -> None:
        kinds = {"t": {"type": "time"}, "c": {"type": "channel"}}
        space = {"type": "space", "unit": "micrometer"}
        image = {
            "axes": [{"name": name, **kinds.get(name, space)} for name in self.names],
            "datasets": [self._dataset(level) for level in self.levels],
            "type": self.method,
        }
        ome: Json = {"version": "0.5", "multiscales": [image]}
        if "s" in self.axes:
            top = np.iinfo(self.like.dtype).max if self.like.dtype.kind in "iu" else 1
            window = {"min": 0, "start": 0, "end": top, "max": top}
            channels = [{"label": n, "color": c, "window": window} for n, c in COLOURS.items()]
            alpha = [{"label": "alpha", "color": "FFFFFF", "window": window, "active": False}]
            ome["omero"] = {"channels": (channels + alpha)[: self.counts[-1]]}
        group = {"zarr_format": 3, "node_type": "group", "attributes": {"ome": ome}}
        write_json(folder / "zarr.json", group)

    def _dataset(self, level: Level) -> Json:
        """A translation is the position of the first voxel's centre."""
        size, factors = np.array(self.like.known_voxel_size), np.array(level.factors)
        scale, shift = size * factors, size * (self.like.origin + (factors - 1) / 2)
        steps = [
            {"type": "scale", "scale": [1.0] * len(self.counts) + scale.tolist()},
            {"type": "translation", "translation": [0.0] * len(self.counts) + shift.tolist()},
        ]
        return {"path": str(level.number), "coordinateTransformations": steps}


@contextmanager
def _writing(folder: Path) -> Iterator[None]:
    try:
        yield
    except ValueError as error:  # TensorStore's only exception
        cause = str(error).split(" [source locations")[0][-200:]
        raise InputError(f"Cannot write {folder}: {cause}. Mend that and run again.") from error


def pyramid_output(path: Path, inputs: Collection[Path]) -> Output:
    """An image may be someone's only copy, and is too large to be checked, so none is replaced."""
    check_utf8(path)
    return Output(path, "image", ZARR_SUFFIXES, inputs)
