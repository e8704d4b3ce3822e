"""`jaxcell register`, and the folder that it writes."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import psutil
import tifffile

from jaxcell.anatomy.counts import ids_and_sides
from jaxcell.anatomy.orientation import parse_orientation
from jaxcell.anatomy.warps import Annotation, Warp
from jaxcell.blockwise import Budget
from jaxcell.blockwise.shrinking import shrunk
from jaxcell.errors import InputError, import_extra
from jaxcell.geometry import Shape, positive, times
from jaxcell.io import Volume, open_image
from jaxcell.io.drawings import LABELS, MAP, ome_metadata, write_tiff
from jaxcell.io.formats import open_source, reading
from jaxcell.io.places import local_paths, recorded_name
from jaxcell.io.results import ResultFiles, read_result
from jaxcell.io.views import coarsest
from jaxcell.progress import Stopwatch, log
from jaxcell.workflows.atlases import Atlas

# For the mouse this is 80 µm. The cells' positions and the annotation keep their own resolution.
DEFAULT_VOXELS = 2_400_000
MIN_SIDE = 16
# ANTs' fields and gradients, for each voxel of the two small volumes.
BYTES_PER_VOXEL = 260
# Past this ratio of lengths, a voxel size is in the wrong unit.
MAX_ZOOM = 6
# Another orientation is named if it correlates better with the template by this much.
CLEARLY_BETTER = 0.05
WARPS = ("to_atlas.tif", "to_sample.tif")
FILES = (*WARPS, "sample.tif", "regions.tif", "sample_in_atlas.tif", "overlay.png")


@dataclass(frozen=True, eq=False)
class Registration:
    """`to_atlas(points)` and `to_sample(points)` move positions in µm from a volume's corner.

    The sample's axes are its image's. The atlas's run from anterior, superior and right.
    """

    to_atlas: Warp
    to_sample: Warp
    record: dict[str, Any]


def register(
    image: Any,
    output: str | Path | None = None,
    *,
    atlas: Any,
    orientation: str,
    template: Any = None,
    ontology: str | Path | None = None,
    atlas_orientation: str | None = None,
    atlas_voxel_size: Any = None,
    hemisphere: str | None = None,
    resolution: float | None = None,
    voxel_size: Any = None,
    axes: str | None = None,
    channel: int | None = None,
    time: int | None = None,
    memory: str | int | None = None,
    seed: int = 0,
) -> Registration:
    """Register a brain to an atlas, and save both warps and a picture in the folder `output`.

    `atlas` is a BrainGlobe folder, or an annotation with its `template` and `ontology`.
    `orientation` names the sides at which z, y and x start, such as "psl". `hemisphere` is "left"
    or "right" for half a brain. Both volumes are fitted at a `resolution` in µm.
    """
    from jaxcell.alignment import Brain, align, correlation

    watch, code, budget = Stopwatch(), parse_orientation(orientation), Budget.of(memory)
    if (side := hemisphere and hemisphere.lower()) not in (None, "left", "right"):
        raise InputError(f"--hemisphere is left or right, not {hemisphere}.")
    given = {"orientation": atlas_orientation, "voxel_size": atlas_voxel_size}
    reference = Atlas.open(atlas, template=template, ontology=ontology, **given)
    standard, _ = reference.open_template(), reference.regions
    volume = open_image(image, voxel_size, axes, channel, 0, time)
    step = _working_step(volume, standard, resolution)
    saved = output and ResultFiles.in_folder(
        output, "registration", local_paths(image) + reference.paths
    )
    if saved:
        saved.check(saved.folder / name for name in FILES)
    import_extra("ants", "atlas")
    annotation = reference.read_annotation(budget)
    # A sample of another size than the atlas gets voxels in proportion, within reason.
    zoom = np.clip(np.cbrt(volume.extent.prod() / standard.extent.prod()), 0.7, 1.3)
    shapes = _shape_at(volume, step * zoom), _shape_at(standard, step)
    spent = psutil.Process().memory_info().rss if memory else annotation.ids.nbytes
    budget.require(spent + BYTES_PER_VOXEL * sum(map(np.prod, shapes)), "the registration")

    levels = range(1, open_source(image).levels)
    coarser = (open_image(image, voxel_size, axes, channel, level, time) for level in levels)
    small = shrunk(coarsest(volume, coarser, step / 2), shapes[0], budget, spent)
    upright = reference.upright(shrunk(standard, shapes[1], budget, spent))
    if side:
        is_right = np.arange(upright.shape[2]) + 0.5 < upright.shape[2] / 2
        upright = np.where(is_right == (side == "right"), upright, upright.min())
    ours = Brain.of(small, volume.extent, volume.name)
    theirs = Brain.of(upright, reference.extent, standard.name)
    _check_orientation(ours, theirs, code, volume.name)
    to_atlas, to_sample = align(ours, theirs, code, seed)

    match = correlation(ours.values, theirs.at(np.moveaxis(to_atlas.field, 0, -1)))
    record = {
        "input": recorded_name(image),
        **{"shape": volume.shape, "voxel_size": volume.voxel_size, "orientation": code},
        **{"axes": axes, "channel": channel, "time": time, "hemisphere": side},
        **{"atlas": reference.record, "resolution": step, "seed": seed, "correlation": match},
    }
    result = Registration(to_atlas, to_sample, record)
    log.info("%s: registered in %s, correlation %.3f", volume.name, watch, match)
    if saved:
        _save(saved, result, small, annotation)
        log.info("Check the borders in %s", saved.folder / FILES[-1])
    return result


def _working_step(volume: Volume, template: Volume, resolution: float | None) -> float:
    if volume.ndim != 3:
        raise InputError(f"{volume.name} is 2D, and only volumes are registered.")
    if not 1 / MAX_ZOOM < volume.extent.max() / template.extent.max() < MAX_ZOOM:
        raise InputError(
            f"{volume.name} spans {times(volume.extent)} µm and the atlas "
            f"{times(template.extent)} µm. Check that both voxel sizes are in µm."
        )
    if resolution is not None:
        return positive(resolution, "--resolution")
    return float(max(np.cbrt(template.extent.prod() / DEFAULT_VOXELS), *template.known_voxel_size))


def _shape_at(volume: Volume, step: float) -> Shape:
    shape = np.minimum(np.rint(volume.extent / step), volume.shape).astype(int)
    if shape.min() < MIN_SIDE:
        raise InputError(
            f"{volume.name} is {times(shape.tolist())} voxels of {step:.3g} µm, and a registration "
            f"needs {MIN_SIDE} along each axis. Give a whole brain, or a finer --resolution."
        )
    return tuple(shape.tolist())


def _check_orientation(sample: Any, template: Any, code: str, name: str) -> None:
    from jaxcell.alignment import likeness

    scores = likeness(sample, template, code)
    best = max(scores, key=scores.__getitem__)
    if scores[best] > scores[code] + CLEARLY_BETTER:
        log.warning(
            "%s looks more like %s (correlation %.2f) than %s (%.2f). Check --orientation; "
            "left and right cannot be told from the image.",
            *(name, best, scores[best], code, scores[code]),
        )


def _save(
    saved: ResultFiles, result: Registration, small: np.ndarray, annotation: Annotation
) -> None:
    from jaxcell.alignment import sampled
    from jaxcell.figures import encoded
    from jaxcell.figures.anatomy import borders_picture

    to_atlas, to_sample = result.to_atlas, result.to_sample
    ids = ids_and_sides(annotation.keys_at(np.moveaxis(to_atlas.field, 0, -1)))[0].clip(0)
    images = [
        (small, to_atlas, MAP),
        (ids.astype(annotation.ids.dtype), to_atlas, LABELS),
        (sampled(small, to_atlas.extent, np.moveaxis(to_sample.field, 0, -1)), to_sample, MAP),
    ]
    with saved.writing([saved.folder / name for name in FILES], result.record) as paths:
        for path, warp in zip(paths, (to_atlas, to_sample), strict=False):
            metadata = ome_metadata(tuple(warp.step)) | {"axes": "CZYX"}
            tifffile.imwrite(
                path, warp.field, ome=True, photometric="minisblack", metadata=metadata
            )
        for path, (values, warp, kind) in zip(paths[len(WARPS) :], images, strict=False):
            write_tiff(path, Volume.of(values, warp.step), kind)
        picture = borders_picture(small, to_atlas, annotation, result.record["orientation"])
        paths[-1].write_bytes(encoded(picture))


def load_registration(folder: str | Path) -> Registration:
    """What `register` saved."""
    record = read_result(Path(folder, "registration.json"), "registration")
    if record is None:
        raise InputError(f"{folder} is not a result of jaxcell register. Check the path.")
    extents = np.multiply(record["shape"], record["voxel_size"]), record["atlas"]["extent"]
    warps = []
    for name, extent in zip(WARPS, extents, strict=True):
        with reading(str(Path(folder, name))):
            warps.append(Warp(tifffile.imread(Path(folder, name)), np.array(extent)))
    return Registration(warps[0], warps[1], record)
