"""What `detect` is asked to do, opened and checked before any long work."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from jaxcell.blockwise import Budget, Mask, Shard
from jaxcell.blockwise.record import record_folder
from jaxcell.detection import Model
from jaxcell.errors import InputError
from jaxcell.geometry import differ, parse_lengths, positive, times
from jaxcell.io import Volume, open_image
from jaxcell.io.cells import TABLE_SUFFIXES, check_table_output
from jaxcell.io.folders import images_in, stem
from jaxcell.io.formats import is_image, open_plane, open_source, planes_in
from jaxcell.io.formats.planes import is_plane
from jaxcell.io.ome_zarr import check_pyramid_output
from jaxcell.io.outputs import folder_above
from jaxcell.io.places import is_path, is_url, local_paths, name_of, recorded_name
from jaxcell.workflows.channel_choice import ChannelChoice
from jaxcell.workflows.models import common_rank, named_model, open_model

CENTRES = ("dog", "components", "min-max")


@dataclass
class Request:
    """The arguments of `detect`. Its images are named by stem, and a single one by ""."""

    image: Any
    output: str | Path | None = None
    model: str | Path | Model | None = None
    voxel_size: Any = None
    diameter: float | None = None
    dark: bool | None = None
    threshold: float | None = None
    axes: str | None = None
    channel: Any = None
    background_channel: int | None = None
    level: int = 0
    time: int | None = None
    mask: Any = None
    probability: str | Path | None = None
    memory: Any = None
    scratch: str | Path | None = None
    shard: str | None = None
    scheduler: str | None = None
    centres: str | None = None

    def __post_init__(self) -> None:
        vars(self).update({k: v.item() for k, v in vars(self).items() if isinstance(v, np.generic)})
        self.share = Shard() if self.shard is None else Shard.parse(self.shard)
        if self.shard is not None and self.output is None:
            raise InputError("Shards meet in their output. Give one.")
        if self.threshold is not None:
            positive(self.threshold, "--threshold")
        self.is_folder = self._is_folder_of_images()
        self.images = images_in(Path(self.image)) if self.is_folder else {"": self.image}
        if isinstance(self.centres, str) and self.centres.lower() == "min-max" and not self.model:
            self.model = "none"
        named = named_model(self.model)
        self.choice = ChannelChoice.of(self.channel, self.background_channel, named)
        self.volumes = {name: self.open(name, self.level) for name in self.images}
        self.tables = self.outputs(self.output, ".csv")
        self.maps = self.outputs(self.probability, ".ome.zarr")
        self._check_outputs()
        beside = self.output and folder_above(self.folder)
        self.budget = Budget.of(self.memory, self.scratch or beside)
        self.network = self._open_model(named or self.model)
        if self.maps and self.network is None:
            raise InputError("--model none draws no probability map. Leave out one of the two.")
        self.finds_tissue = isinstance(self.mask, str) and self.mask.lower() == "auto"
        self.masks = {} if self.mask is None or self.finds_tissue else self._read_masks()
        self.identity = self._identity() if self.output else {}

    def _open_model(self, named: str | Path | Model | None) -> Model | None:
        self.centres = centres = self.centres and self.centres.lower()
        if centres not in (None, *CENTRES):
            raise InputError(f"--centres must be one of {', '.join(CENTRES)}, not {centres}.")
        model = open_model(named, common_rank(list(self.volumes.values())))
        if centres == ("min-max" if model else "components"):
            raise InputError(f"--centres {centres} needs {'--model none' if model else 'a model'}.")
        return model.with_centres(centres) if model and centres else model

    def _is_folder_of_images(self) -> bool:
        """A folder is one volume of planes if the output is one table or the options say z."""
        if not is_path(self.image) or is_url(self.image):
            return False
        folder = Path(self.image)
        if not folder.is_dir() or is_image(folder):
            return False
        if self.output and Path(self.output).suffix.lower() in TABLE_SUFFIXES:
            return False
        has_z = self.voxel_size is not None and len(parse_lengths(self.voxel_size)) == 3
        planes = planes_in(folder) if has_z or "z" in (self.axes or "").lower() else []
        return not (len(planes) > 1 and all(is_plane(open_plane(p)) for p in planes[:2]))

    def open(self, name: str, level: int) -> Volume:
        return self.choice.open(self.images[name], self.voxel_size, self.axes, level, self.time)

    def outputs(self, place: str | Path | None, suffix: str) -> dict[str, Path]:
        if place is None:
            return {}
        return {name: Path(place, name + suffix * self.is_folder) for name in self.images}

    def falls_to(self, shard: Shard, part: int) -> bool:
        """A single image is cut into shards. Those of a folder are dealt out whole."""
        return not self.is_folder or part % shard.total == shard.number - 1

    @property
    def name(self) -> str:
        return name_of(self.image) if self.is_folder else self.volumes[""].name

    @property
    def folder(self) -> Path:
        """Where the run keeps its record."""
        output = Path(self.output or "")
        return record_folder(output / "unfinished" if self.is_folder else output)

    def _check_outputs(self) -> None:
        for name, path in self.maps.items():
            check_pyramid_output(path, local_paths(self.images[name], self.mask))
        for name in self.tables:
            self.check_table(name)

    def check_table(self, name: str) -> None:
        table, sources = self.tables[name], local_paths(self.images[name])
        is_beside = any(
            table.resolve().parent == source.parent and stem(table) == stem(source)
            for source in sources
        )
        check_table_output(table, sources + local_paths(self.mask), is_beside)

    def _read_masks(self) -> dict[str, Mask]:
        first = next(iter(self.volumes.values()))
        axes = None
        if self.axes:  # a mask drawn on an image whose axes need naming has the same order
            space = "zyx"[-len(open_source(self.mask).shape) :]
            axes = self.axes if sorted(self.axes.lower()) == sorted(space) else None
        drawn = open_image(self.mask, axes=axes)
        if drawn.ndim > first.ndim:
            raise InputError(f"The mask {drawn.name} is 3D and {first.name} is 2D. Give a 2D mask.")
        for volume in self.volumes.values():
            _check_extent(drawn, volume)
        mask = Mask.read(drawn, first.shape)
        return {name: replace(mask, image_shape=v.shape) for name, v in self.volumes.items()}

    def _identity(self) -> dict[str, Any]:
        """All that decides the result. Folders are left out, so that the machine may change."""
        names = {n: Path(recorded_name(image) or "").name for n, image in self.images.items()}
        digest = next((mask.digest for mask in self.masks.values()), None)
        return {
            "input": [[names[n], v.shape, v.dtype.base.name] for n, v in self.volumes.items()],
            "voxel size": [volume.voxel_size for volume in self.volumes.values()],
            "model": self.network and self.network.digest,
            "mask": "auto" if self.finds_tissue else digest,
            "centres": self.centres,
            "outlines": None,
            "probability map": bool(self.maps),
            **{name: getattr(self, name) for name in ("axes", "level", "time", "dark")},
            **self.choice.channels.options,
            "kind of score": None if self.network else "contrast",
            "diameter": self.diameter and float(self.diameter),
            "threshold": self.threshold and float(self.threshold),
        }


def _check_extent(mask: Volume, volume: Volume) -> None:
    if mask.voxel_size is None:
        return
    own, wanted = mask.extent, volume.extent[-mask.ndim :]
    if mask.shape != volume.shape[-mask.ndim :] and differ(own, wanted, mask.voxel_size):
        raise InputError(
            f"The mask {mask.name} spans {times(own)} µm and {volume.name} {times(wanted)} µm. "
            "A mask covers the whole image. Check its axes and its voxel size."
        )
