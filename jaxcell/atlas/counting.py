"""One table of cells in its regions: drawn, of a label image, or of an atlas."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import shapely

from jaxcell._core import InputError, Json, LengthsLike, listed, log, round_up, times
from jaxcell.atlas.counts import EXCLUDED, NO_REGION, Tally, ids_and_sides, keys_of, tally
from jaxcell.atlas.drawn import DrawnRegions, areas_on
from jaxcell.atlas.ontology import Ontology
from jaxcell.atlas.parcellations import Parcellation, ToAtlas, fitted_labels, from_labels
from jaxcell.atlas.searched import Searched
from jaxcell.atlas.slabs import Slab
from jaxcell.blockwise import Mask
from jaxcell.io import Volume, local_paths, recorded_name
from jaxcell.io.formats import is_folder
from jaxcell.io.labels import open_labels
from jaxcell.io.located import ImageGeometry
from jaxcell.io.polygons import is_drawn


@dataclass(frozen=True)
class Exclusion:
    """Folds and tears: an `area` that was drawn, or else a mask of what is `kept`."""

    area: shapely.Geometry | None = None
    kept: Mask | None = None

    @classmethod
    def of(cls, given: Any, image: ImageGeometry) -> "Exclusion":
        if given is None:
            return cls()
        if is_drawn(given):
            area = shapely.union_all([each.outline for each in areas_on(Path(given), image)])
            return cls(area or None)
        marked = open_labels(given)
        if marked.ndim > len(image.voxel_size) or not image.shape:
            raise InputError(f"{marked.name} is no mask that fits the image of {image.name}.")
        check_covers(marked, image)
        return cls(
            kept=Mask.read(replace(marked, read=lambda box: marked.read(box) == 0), image.shape)
        )

    def contains(self, points: np.ndarray) -> np.ndarray:
        if self.kept:
            return ~self.kept.contains(points)
        return shapely.contains_xy(self.area, points[:, :-3:-1] + 0.5)


def check_covers(mask: Volume, image: ImageGeometry) -> None:
    """At any resolution."""
    zoom = np.divide((image.shape or ())[-2:], mask.shape[-2:])
    if np.ptp(zoom) > zoom.mean() * (0.02 + 1 / min(mask.shape[-2:])):
        raise InputError(
            f"{mask.name} is {times(mask.shape)}, and the image of {image.name} "
            f"{times(image.shape or ())}. A mask covers the whole image."
        )


@dataclass(frozen=True, eq=False)
class Counted:
    """`keys` are those of the slab's cells."""

    slab: Slab
    keys: np.ndarray
    tally: Tally
    ontology: Ontology | None
    warp: ToAtlas | None


@dataclass(frozen=True, eq=False)
class Placed:
    """A slab that has been checked against its `regions`, which are made when they are counted."""

    slab: Slab
    regions: Callable[[], Parcellation | DrawnRegions]
    exclusion: Exclusion
    ontology: Ontology | None
    inputs: list[Path]
    facts: Json

    @classmethod
    def in_regions(
        cls,
        slab: Slab,
        regions: Any,
        exclude: Any,
        tree: Ontology | None,
        size: LengthsLike | None,
        hemispheres: Any,
    ) -> "Placed":
        """In a label image, whose voxels have this `size`, or in what was drawn."""
        own, excluded = slab.own(regions, "areas"), slab.own(exclude, "exclude")
        inputs = local_paths(own, excluded)
        facts: Json = {"regions": recorded_name(own), "exclude": recorded_name(excluded)}
        if not is_drawn(own):
            labels = fitted_labels(own, size, slab.image)
            shape = slab.image.shape or round_up(np.rint(labels.extent / slab.image.voxel_size), 1)
            slab = replace(slab, image=slab.image._replace(shape=shape))
            facts |= {"regions_voxel_size": labels.known_voxel_size}
            made = partial(from_labels, labels, hemispheres)
            return cls(slab, made, Exclusion.of(excluded, slab.image), tree, inputs, facts)
        if size is not None or hemispheres is not None:
            raise InputError("`hemispheres` and `regions_voxel_size` go with a label image.")
        exclusion = Exclusion.of(excluded, slab.image)
        drawn = DrawnRegions.of(Path(own), slab.image, tree, exclusion.area)
        return cls(slab, lambda: drawn, exclusion, drawn.ontology, inputs, facts | {"drawn": True})

    @classmethod
    def in_atlas(
        cls, slab: Slab, regions: Callable[[], Parcellation], exclude: Any, tree: Ontology | None
    ) -> "Placed":
        excluded = slab.own(exclude, "exclude")
        exclusion, facts = Exclusion.of(excluded, slab.image), {"exclude": recorded_name(excluded)}
        if exclusion.area and not slab.image.shape:
            raise InputError(f"Nothing records the image of {slab.image.name}, as `exclude` needs.")
        return cls(slab, regions, exclusion, tree, local_paths(excluded), facts)

    def keys_at(self, points: np.ndarray, regions: Parcellation | DrawnRegions) -> np.ndarray:
        keys = regions.keys_at(points, self.slab.image.voxel_size)
        keys[self.exclusion.contains(points)] = keys_of(EXCLUDED)
        return keys

    def count(self, regions: Parcellation | DrawnRegions) -> Counted:
        slab, image, classes = self.slab, self.slab.image, self.slab.classes
        keys = self.keys_at(slab.points, regions)
        cells = {"": tally(keys)} | {
            name: tally(keys[classes.of_type(name)]) for name in classes.types
        }
        if isinstance(regions, DrawnRegions):  # they have the excluded area cut out
            sizes = regions.sizes(Searched.of(image, self.exclusion.kept))
            lines, warp = regions.lines, None
        else:
            sizes = regions.sizes(Searched.of(image, self.exclusion.kept, self.exclusion.area))
            lines, warp = {}, regions.warp
            _check_known({ids_and_sides(key)[0] for key in sizes}, self.ontology, regions.keys.name)
        found = Tally(cells, sizes, len(image.voxel_size), regions.has_sides, lines)
        return Counted(slab, keys, found, self.ontology, warp)


def _check_known(ids: set[int], ontology: Ontology | None, name: str) -> None:
    ids -= NO_REGION.keys()
    if ontology and (unknown := sorted(ids - ontology.names.keys())):
        lack = f"{ontology.source} lacks the regions {listed(unknown, 5)}"
        if len(unknown) > len(ids) / 2:
            raise InputError(f"{lack} of {name}. Give the labels' own ontology.")
        log.warning("%s. They are counted under their ids, and in no parent.", lack)


def check_all_excluded(exclude: Any, each: Iterable[Placed]) -> None:
    """A section needs no file, so one that is misnamed would be passed over."""
    if is_folder(exclude):
        used = {path for own in each for path in own.inputs}
        for path in Path(exclude).iterdir():
            if is_drawn(path) and path.suffix.lower() != ".json" and path.resolve() not in used:
                raise InputError(f"{path} is of no table of cells. Name it as its section.")
