"""A brain's registration to an atlas, and the folder that stores it."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import tifffile

from jaxcell._core import Box, InputError, Json, PathLike, Shape, log, positive, times
from jaxcell.atlas.counts import ids_and_sides
from jaxcell.atlas.reference import Atlas
from jaxcell.atlas.warps import Annotation, Warp
from jaxcell.blockwise import Budget, Mask
from jaxcell.blockwise.shrinking import shrunk
from jaxcell.io import Volume, open_image
from jaxcell.io.drawings import ome_metadata, write_tiff
from jaxcell.io.formats import reading
from jaxcell.io.results import ResultFiles, read_result
from jaxcell.io.views import coarsest

# For the mouse this is 80 µm. The cells' positions and the annotation keep their own resolution.
DEFAULT_VOXELS = 2_400_000
MIN_SIDE = 16
# ANTs' fields and gradients, for each voxel of the two small volumes.
BYTES_PER_VOXEL = 260
# Past this ratio of lengths, a voxel size is in the wrong unit.
MAX_ZOOM = 6
WARPS = ("to_atlas.tif", "to_sample.tif")
SAVED_FILES = (*WARPS, "sample.tif", "regions.tif", "sample_in_atlas.tif", "overlay.png")


@dataclass(frozen=True, eq=False, repr=False)
class Registration:
    """`to_atlas(points)` and `to_sample(points)` move positions in µm from a volume's corner.

    The sample's axes are its image's. The atlas's run from anterior, superior and right.
    """

    to_atlas: Warp
    to_sample: Warp
    record: Json

    @property
    def present(self) -> Mask | None:
        """Of a sample that was cut, the part of its image where the atlas holds."""
        stored = self.record.get("present")
        return stored and Mask.decoded(stored, tuple(self.record["shape"]))

    def __repr__(self) -> str:
        return "Registration({orientation}, correlation {correlation:.3f})".format(**self.record)


class Pose(NamedTuple):
    """How a sample lies, and how it is to be fitted. `register` describes the fields."""

    orientation: str
    hemisphere: str | None
    resolution: float | None
    seed: int


def _working_step(volume: Volume, template: Volume, resolution: float | None) -> float:
    if volume.ndim != 3:
        raise InputError(f"{volume.name} is 2D, and only volumes are registered.")
    if not 1 / MAX_ZOOM < volume.extent.max() / template.extent.max() < MAX_ZOOM:
        raise InputError(
            f"{volume.name} spans {times(volume.extent)} µm and the atlas "
            f"{times(template.extent)} µm. Check that both voxel sizes are in µm."
        )
    if resolution is not None:
        return positive(resolution, "`resolution`")
    return float(max(np.cbrt(template.extent.prod() / DEFAULT_VOXELS), *template.known_voxel_size))


def _shape_at(volume: Volume, step: float) -> Shape:
    shape = np.minimum(np.rint(volume.extent / step), volume.shape).astype(int)
    if shape.min() < MIN_SIDE:
        raise InputError(
            f"{volume.name} is {times(shape.tolist())} voxels of {step:.3g} µm, and a registration "
            f"needs {MIN_SIDE} along each axis. Give a thicker part, or a finer `resolution`."
        )
    return tuple(shape.tolist())


def load_registration(folder: PathLike) -> Registration:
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


def fit_brain(
    volume: Volume,
    coarser: Iterable[Volume],
    reference: Atlas,
    pose: Pose,
    budget: Budget,
    spent: int,
) -> tuple[Registration, np.ndarray]:
    """Also gives the small copy that was fitted. `spent` bytes of the budget are in other use."""
    from jaxcell.atlas.alignment import Brain
    from jaxcell.atlas.fitting import fit_checked

    standard, (code, side, resolution, seed) = reference.open_template(), pose
    step = _working_step(volume, standard, resolution)
    # A sample of another size than the atlas gets voxels in proportion, within reason.
    zoom = np.clip(np.cbrt(volume.extent.prod() / standard.extent.prod()), 0.7, 1.3)
    shapes = _shape_at(volume, step * zoom), _shape_at(standard, step)
    budget.require(spent + BYTES_PER_VOXEL * sum(map(np.prod, shapes)), "the registration")

    small = shrunk(coarsest(volume, coarser, step / 2), shapes[0], budget, spent)
    upright = reference.upright(shrunk(standard, shapes[1], budget, spent))
    ours = Brain.of(small, volume.extent, volume.name)
    theirs = Brain.of(upright, reference.extent, standard.name)
    fit, warning = fit_checked(ours, theirs, code, side, seed, volume.name)
    if warning:
        log.warning("%s: %s", volume.name, warning)
    record = {"shape": volume.shape, "voxel_size": volume.voxel_size, **pose._asdict()}
    record |= {"atlas": reference.record, "resolution": step, "correlation": fit.correlation}
    record |= {"warning": warning, "covered": fit.covered, "present": None}
    if fit.missing.any():
        record["present"] = Mask.read(open_image(~fit.missing, (1, 1, 1)), volume.shape).encoded
    return Registration(fit.to_atlas, fit.to_sample, record), small


def save_registration(
    saved: ResultFiles,
    result: Registration,
    small: np.ndarray,
    annotation: Annotation,
    picture: bytes,
) -> None:
    from jaxcell.atlas.alignment import sampled

    to_atlas, to_sample = result.to_atlas, result.to_sample
    ids = ids_and_sides(annotation.keys_at(np.moveaxis(to_atlas.field, 0, -1)))[0].clip(0)
    if present := result.present:
        ids *= present.in_box(Box.whole(ids.shape), ids.shape)
    images = [
        (small, to_atlas),
        (ids.astype(annotation.ids.dtype), to_atlas),
        (sampled(small, to_atlas.extent, np.moveaxis(to_sample.field, 0, -1)), to_sample),
    ]
    with saved.writing([saved.folder / name for name in SAVED_FILES], result.record) as paths:
        for path, warp in zip(paths, (to_atlas, to_sample), strict=False):
            metadata = ome_metadata(tuple(warp.step)) | {"axes": "CZYX"}
            tifffile.imwrite(
                path, warp.field, ome=True, photometric="minisblack", metadata=metadata
            )
        for path, (values, warp) in zip(paths[len(WARPS) :], images, strict=False):
            write_tiff(path, Volume.of(values, warp.step))
        paths[-1].write_bytes(picture)
