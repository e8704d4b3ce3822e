"""An atlas from its three files, or from a BrainGlobe folder."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, fields, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from jaxcell._core import ImageLike, InputError, Json, LengthsLike, PathLike, log, tiles_of, times
from jaxcell._core.geometry import differ, parse_lengths
from jaxcell.atlas.ontology import Ontology
from jaxcell.atlas.ontology_files import read_structures
from jaxcell.atlas.orientation import STANDARD, axis_order, parse_orientation, reoriented
from jaxcell.atlas.warps import Annotation
from jaxcell.blockwise import Budget
from jaxcell.io import Volume, local_paths, recorded_name
from jaxcell.io.cache import tile_for
from jaxcell.io.formats import is_folder, open_source, reading
from jaxcell.io.labels import open_labels, open_stack

# Allen's CCFv3 as its NRRD files lie. Their headers state another orientation, wrongly.
ALLEN_EXTENT, ALLEN_ORIENTATION = (11400, 8000, 13200), "lsa"
FILES = ("annotation", "template", "ontology", "hemispheres")


def read_ontology(path: PathLike) -> Ontology:
    return Ontology(read_structures(Path(path)), str(path))


@dataclass(frozen=True)
class Atlas:
    """Where its files are, and how they lie. `level` is that of a BrainGlobe pyramid."""

    annotation: Any
    template: ImageLike | None = None
    ontology: Any = None
    hemispheres: Any = None
    orientation: str | None = None
    voxel_size: LengthsLike | None = None
    level: int = 0

    @classmethod
    def open(cls, atlas: Any, **given: Any) -> "Atlas":
        """From an annotation, a BrainGlobe folder or a record. What is `given` overrides it."""
        if isinstance(atlas, Mapping):
            found = cls(**{f.name: atlas[f.name] for f in fields(cls)})
        elif is_folder(atlas):
            found = _from_brainglobe(Path(atlas))
        else:
            found = cls(atlas)
        found = replace(found, **{name: v for name, v in given.items() if v is not None})
        if found.labels.ndim != 3:
            raise InputError(f"{found.labels.name} is 2D, and an atlas is a volume.")
        if found.labels.voxel_size is None:
            raise InputError(
                f"{found.labels.name} does not record its voxel size. "
                "Give it in µm with `atlas_voxel_size`."
            )
        is_nrrd = str(found.annotation).lower().endswith(".nrrd")
        is_allen = is_nrrd and np.allclose(found.labels.extent, ALLEN_EXTENT)
        if found.orientation is None and not is_allen:
            raise InputError(
                f"Nothing says how {found.labels.name} lies. Give `atlas_orientation`, such as asr."
            )
        code = parse_orientation(found.orientation or ALLEN_ORIENTATION, "`atlas_orientation`")
        return replace(found, orientation=code)

    @cached_property
    def labels(self) -> Volume:
        return open_labels(self.annotation, self.voxel_size, self.level)

    @cached_property
    def regions(self) -> Ontology | None:
        return self.ontology and read_ontology(self.ontology)

    @property
    def order(self) -> list[int]:
        return axis_order(str(self.orientation), STANDARD)

    @property
    def extent(self) -> np.ndarray:
        return self.labels.extent[self.order]

    @property
    def paths(self) -> list[Path]:
        return local_paths(*(getattr(self, name) for name in FILES))

    @property
    def record(self) -> Json:
        files = {name: recorded_name(getattr(self, name)) for name in FILES}
        about = files | {"orientation": self.orientation, "level": self.level}
        return about | {"voxel_size": self.labels.voxel_size, "extent": self.extent.tolist()}

    def upright(self, array: np.ndarray) -> np.ndarray:
        return reoriented(array, str(self.orientation), STANDARD)

    def open_template(self) -> Volume:
        """It fills the annotation's extent, at any resolution."""
        if self.template is None:
            raise InputError("Give the atlas's reference image with `template`.")
        volume, wanted = open_stack(self.template, None, self.level).volume(), self.labels.extent
        step = wanted / volume.shape if volume.ndim == 3 else wanted
        zoom = step / self.labels.known_voxel_size
        own = volume.extent if volume.voxel_size and not self.voxel_size else wanted
        if volume.ndim != 3 or zoom.max() > 1.05 * zoom.min() or differ(own, wanted, step):
            raise InputError(
                f"The template {volume.name} ({times(volume.shape)}) does not cover the same space "
                f"as {self.labels.name} ({times(self.labels.shape)}). Take both from one atlas."
            )
        return replace(volume, voxel_size=tuple(step))

    def read_annotation(self, budget: Budget) -> Annotation:
        ids, sides = self.upright(_whole(self.labels, budget)), None
        if not ids.any():
            raise InputError(f"{self.labels.name} is empty. Download the atlas in full.")
        if self.hemispheres is not None:
            sides = self.upright(
                _whole(open_sides(self.hemispheres, self.labels, self.level), budget)
            )
            check_sides(zip(ids, sides, strict=True), self.hemispheres)
        return Annotation(ids, self.extent, sides)


def open_sides(image: ImageLike, labels: Volume, level: int = 0) -> Volume:
    stored = open_labels(image, labels.voxel_size, level)
    if stored.shape != labels.shape:
        raise InputError(
            f"{stored.name} is {times(stored.shape)} voxels and {labels.name} "
            f"{times(labels.shape)}. Hemispheres have the shape of the labels."
        )

    def read(box: Any) -> np.ndarray:
        if (sides := stored.read(box)).max() > 2:
            raise InputError(f"{stored.name} holds more than 1 for left and 2 for right.")
        return sides.astype(np.uint8)

    return replace(stored, dtype=np.dtype(np.uint8), read=read)


def _whole(volume: Volume, budget: Budget) -> np.ndarray:
    budget.require(1.3 * np.prod(volume.shape, dtype=float) * volume.dtype.itemsize, volume.name)
    values = np.empty(volume.shape, volume.dtype)
    for box in tiles_of(volume.shape, tile_for(volume)):
        values[box.slices] = volume.read(box)
    return values


def _from_brainglobe(folder: Path) -> Atlas:
    """Up to version 2 an atlas is one folder. Version 3 has a manifest that points to its parts."""
    names = ("metadata.json", "manifest.json", "*/manifest.json")
    described = next((path for name in names for path in sorted(folder.glob(name))[::-1]), None)
    if described is None:
        raise InputError(
            f"{folder} is not a BrainGlobe atlas. Give `atlas` the annotation's file, with "
            "`template` and `ontology`."
        )
    with reading(str(described)):
        about = json.loads(described.read_bytes())
        size = parse_lengths(about["resolution"], f"the resolution of {described}")
        if described.name == "metadata.json":
            files = "annotation.tiff", "reference.tiff", "structures.json", "hemispheres.tiff"
            paths, level = [folder / name for name in files], 0
        else:
            root, labels = described.resolve().parents[3], about["annotation_set"]
            parts = [
                (labels, "annotations_compressed.ome.zarr"),
                (labels["template"], "template.ome.zarr"),
                (about["terminology"], "terminology.csv"),
                (labels, "hemispheres.ome.zarr"),
            ]
            paths = [root / part["location"].lstrip("/") / name for part, name in parts]
            levels = range(open_source(paths[0]).levels)
            shapes = [list(open_source(paths[0], level).space_shape) for level in levels]
            level = shapes.index(about["shape"])
    is_asymmetric = about.get("symmetric") is False and described.name == "manifest.json"
    sides = (
        paths[3] if is_asymmetric or (paths[3].exists() and not about.get("symmetric")) else None
    )
    return Atlas(
        paths[0], paths[1], paths[2], sides, about.get("orientation", STANDARD), size, level
    )


def check_sides(parts: Iterable[tuple[np.ndarray, np.ndarray]], name: object) -> None:
    """From parts of the labels and of their hemispheres."""
    neither, left, right = np.sum(
        [np.bincount(sides[ids > 0], minlength=3) for ids, sides in parts], axis=0
    )
    if not (left and right) and neither:
        raise InputError(
            f"{name} does not mark both hemispheres: it needs 1 for left and 2 for right wherever "
            "there is a region. If it is an atlas's, download that in full."
        )
    if not (left and right):
        log.warning("%s holds only the %s hemisphere.", name, "left" if left else "right")
