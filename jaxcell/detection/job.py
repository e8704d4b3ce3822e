"""What `detect` is asked to do, opened and checked before any long work."""

from dataclasses import asdict, dataclass, replace
from pathlib import Path

from jaxcell._core import ImageLike, InputError, Json, LengthsLike, PathLike, times
from jaxcell._core.geometry import differ
from jaxcell._core.types import ChannelsLike
from jaxcell.blockwise import Budget, Mask, Shard
from jaxcell.blockwise.machines import Resources
from jaxcell.detection.measuring import open_measured
from jaxcell.io import Output, Reading, Volume, is_path, local_paths, open_image, recorded_name
from jaxcell.io.cell_tables import TABLE_SUFFIXES, TableOutput
from jaxcell.io.folders import images_in
from jaxcell.io.formats import is_folder, open_plane, open_source, planes_in
from jaxcell.io.formats.planes import is_plane
from jaxcell.io.images import common_rank
from jaxcell.io.ome_zarr import pyramid_output
from jaxcell.io.outputs import folder_above
from jaxcell.models import CellSettings, Model, ModelLike, named_model, open_model


@dataclass(frozen=True, eq=False)
class Images:
    """One image, named "", or those of a folder by stem."""

    name: str
    how: Reading
    sources: dict[str, ImageLike]
    volumes: dict[str, Volume]

    @classmethod
    def open(cls, image: ImageLike, how: Reading, output: PathLike | None) -> "Images":
        sources: dict[str, ImageLike] = {"": image}
        if is_path(image) and _is_folder_of_images(image, how, output):
            sources = dict(images_in(Path(image)))
        volumes = {name: how.open(source) for name, source in sources.items()}
        return cls(volumes[""].name if "" in volumes else str(image), how, sources, volumes)

    @property
    def is_folder(self) -> bool:
        return "" not in self.sources

    def outputs(self, place: PathLike | None, suffix: str) -> dict[str, Path]:
        """For a folder, `place` is a folder too."""
        if place is None:
            return {}
        return {name: Path(place, name + suffix if name else "") for name in self.sources}


@dataclass(frozen=True, eq=False)
class Job:
    """`mask` is as it was given, and `masks` are those that were read from it."""

    images: Images
    model: Model | None
    cells: CellSettings
    mask: ImageLike | None
    masks: dict[str, Mask]
    resources: Resources
    budget: Budget
    output: Path | None
    tables: dict[str, TableOutput]
    maps: dict[str, Output]
    measured: dict[str, dict[int, Volume]]

    @property
    def finds_tissue(self) -> bool:
        return _is_automatic(self.mask)

    def is_assigned(self, part: int, shard: Shard) -> bool:
        """A single image is cut into shards. Those of a folder are dealt out whole."""
        return not self.images.is_folder or part % shard.total == shard.number - 1

    def inputs(self, name: str) -> list[Path]:
        return local_paths(self.images.sources[name], self.mask)

    @property
    def identity(self) -> Json:
        """All that decides the result. Folders are left out, so that the machine may change."""
        images, how, cells, model = self.images, self.images.how, self.cells, self.model
        names = {n: Path(recorded_name(image) or "").name for n, image in images.sources.items()}
        digest = next((mask.digest for mask in self.masks.values()), None)
        return {
            "input": [[names[n], v.shape, v.dtype.base.name] for n, v in images.volumes.items()],
            "voxel size": [volume.voxel_size for volume in images.volumes.values()],
            "model": model
            and (model.with_centres(cells.centres) if cells.centres else model).digest,
            "mask": "auto" if self.finds_tissue else digest,
            "measured channels": list(next(iter(self.measured.values()))) or None,
            "outlines": None,
            "probability map": bool(self.maps),
            "kind of score": None if model else "contrast",
            **how.options,
            **asdict(cells),
        }


def open_job(
    image: ImageLike,
    output: PathLike | None = None,
    *,
    model: ModelLike = None,
    voxel_size: LengthsLike | None = None,
    diameter: float | None = None,
    dark: bool | None = None,
    threshold: float | None = None,
    centres: str | None = None,
    stretch: float | None = None,
    axes: str | None = None,
    channel: ChannelsLike | None = None,
    background_channel: int | None = None,
    measure: ChannelsLike | None = None,
    level: int = 0,
    time: int | None = None,
    series: int | None = None,
    mask: ImageLike | None = None,
    probability: PathLike | None = None,
    memory: str | int | None = None,
    scratch: PathLike | None = None,
    shard: str | None = None,
    scheduler: str | None = None,
) -> Job:
    """The keywords of `detect`, `segment` and `dry_run`."""
    cells = CellSettings(diameter, dark, threshold, centres, stretch)
    resources = Resources(memory, scratch, Shard.parse(shard or "1/1"), scheduler)
    if shard is not None and output is None:
        raise InputError("Shards meet in their output. Give one.")
    named = named_model(model := model or ("none" if cells.centres == "min-max" else None))
    trained_on = named.card.channels if named else None
    how = Reading.of(voxel_size, axes, channel, background_channel, level, time, series, trained_on)
    images = Images.open(image, how, output)
    measured = {name: open_measured(each, how, measure) for name, each in images.sources.items()}
    inputs = {name: local_paths(source, mask) for name, source in images.sources.items()}
    tables = {n: TableOutput(path, inputs[n]) for n, path in images.outputs(output, ".csv").items()}
    maps = {
        name: pyramid_output(path, inputs[name])
        for name, path in images.outputs(probability, ".ome.zarr").items()
    }
    # The run keeps its record beside this.
    target = output and Path(output, "unfinished" if images.is_folder else "")
    budget = Budget.of(memory, scratch or (target and folder_above(target)))
    network = open_model(named or model, common_rank(list(images.volumes.values())))
    if maps and network is None:
        raise InputError("`model='none'` draws no probability map. Leave out one of the two.")
    masks = {} if mask is None or _is_automatic(mask) else _read_masks(mask, images)
    return Job(
        images,
        network,
        cells,
        mask,
        masks,
        resources,
        budget,
        target or None,
        tables,
        maps,
        measured,
    )


def _is_automatic(mask: ImageLike | None) -> bool:
    return isinstance(mask, str) and mask.lower() == "auto"


def _is_folder_of_images(image: PathLike, how: Reading, output: PathLike | None) -> bool:
    """A folder is one volume of planes if the output is one table or the options say z."""
    if not is_folder(image) or (output and Path(output).suffix.lower() in TABLE_SUFFIXES):
        return False
    has_z = len(how.voxel_size or ()) == 3 or "z" in (how.axes or "").lower()
    planes = planes_in(Path(image)) if has_z else []
    return not (len(planes) > 1 and all(is_plane(open_plane(p)) for p in planes[:2]))


def _read_masks(given: ImageLike, images: Images) -> dict[str, Mask]:
    first, axes = next(iter(images.volumes.values())), images.how.axes
    # A mask drawn on an image whose axes need naming has the same order.
    if axes and sorted(axes.lower()) != sorted("zyx"[-len(open_source(given).shape) :]):
        axes = None
    drawn = open_image(given, axes=axes)
    if drawn.ndim > first.ndim:
        raise InputError(f"The mask {drawn.name} is 3D and {first.name} is 2D. Give a 2D mask.")
    for volume in images.volumes.values():
        _check_extent(drawn, volume)
    mask = Mask.read(drawn, first.shape)
    return {name: replace(mask, image_shape=v.shape) for name, v in images.volumes.items()}


def _check_extent(mask: Volume, volume: Volume) -> None:
    if mask.voxel_size is None:
        return
    own, wanted = mask.extent, volume.extent[-mask.ndim :]
    if mask.shape != volume.shape[-mask.ndim :] and differ(own, wanted, mask.voxel_size):
        raise InputError(
            f"The mask {mask.name} spans {times(own)} µm and {volume.name} {times(wanted)} µm. "
            "A mask covers the whole image. Check its axes and its voxel size."
        )
