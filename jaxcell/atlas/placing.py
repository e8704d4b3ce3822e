"""From the options of `count` to each table's regions. Nothing is counted yet."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from jaxcell._core import InputError, Json, LengthsLike, log
from jaxcell._core.types import ManyPoints
from jaxcell.atlas.counting import Placed
from jaxcell.atlas.ontology import Ontology
from jaxcell.atlas.parcellations import Parcellation
from jaxcell.atlas.reference import Atlas
from jaxcell.atlas.registered import registered_regions
from jaxcell.atlas.sections import Series, on_its_picture, section_regions
from jaxcell.atlas.slabs import Slab, open_slabs
from jaxcell.blockwise import Budget
from jaxcell.io.formats import is_folder
from jaxcell.io.labels import open_labels
from jaxcell.io.located import recorded_geometry, tables_of
from jaxcell.io.polygons import is_drawn


@dataclass(frozen=True)
class Placing:
    cells: ManyPoints
    voxel_size: LengthsLike | None
    marker_origin: int | None
    exclude: Any
    tree: Ontology | None

    def _slabs(self, ndim: int, voxel_size: LengthsLike | None = None) -> list[Slab]:
        slabs = open_slabs(self.cells, voxel_size or self.voxel_size, self.marker_origin, ndim)
        for marker in set(map(str.casefold, slabs[0].classes.markers)) & {"left", "right"}:
            raise InputError(f"A class called {marker} would pass for a hemisphere. Rename it.")
        return slabs

    def in_regions(self, regions: Any, size: LengthsLike | None, hemispheres: Any) -> list[Placed]:
        is_one_image = not (is_drawn(regions) or is_folder(regions) or isinstance(regions, Mapping))
        slabs = self._slabs(open_labels(regions).ndim if is_one_image else 2)
        return [
            Placed.in_regions(s, regions, self.exclude, self.tree, size, hemispheres) for s in slabs
        ]

    def in_brain(
        self,
        registration: Any,
        atlas: Any,
        options: Json,
        orientation: str | None,
        is_one_of_many: bool = False,
    ) -> list[Placed]:
        slab, *others = self._slabs(3)
        if others:
            raise InputError(
                f"{self.cells} has several tables, and a brain's registration is of one."
            )
        regions, reference = registered_regions(
            registration, atlas, options, orientation, slab.image
        )
        # Many brains are opened again when they are used, so that they do not each hold an atlas.
        again = partial(registered_regions, registration, atlas, options, orientation, slab.image)
        own = self._in_atlas(
            slab, (lambda: again()[0]) if is_one_of_many else lambda: regions, reference
        )
        facts = {"warning": regions.warning, "regions_voxel_size": regions.keys.known_voxel_size}
        return [replace(own, facts=own.facts | facts)]

    def in_sections(self, registration: Path, atlas: Any, options: Json) -> list[Placed]:
        if atlas is None:
            raise InputError(f"Give the `atlas` that {registration} is aligned to.")
        series, reference = Series.read(registration), Atlas.open(atlas, **options)
        annotation, placed = reference.read_annotation(Budget.of()), []
        tables = tables_of(self.cells).values()
        is_sized = self.voxel_size is not None or any(recorded_geometry([t])[1] for t in tables)
        if not is_sized:
            log.warning("No `voxel_size` is known, so areas are those in the atlas.")
        for slab in self._slabs(2, None if is_sized else 1):
            own = series.placement(slab.name)
            image = on_its_picture(slab.image, own, slab.points)
            corner, *ends = own.in_atlas(
                np.eye(3, 2, -1)[[0, 2, 1]], reference.extent, warped=False
            )
            if not is_sized:
                image = image._replace(
                    voxel_size=tuple(np.linalg.norm(ends - corner, axis=1) / image.shape)
                )
            regions = partial(section_regions, image, own, annotation)
            found = self._in_atlas(replace(slab, image=image), regions, reference)
            placed.append(replace(found, inputs=[*found.inputs, own.file.resolve()]))
        return placed

    def _in_atlas(
        self, slab: Slab, regions: Callable[[], Parcellation], atlas: Atlas | None
    ) -> Placed:
        own = Placed.in_atlas(
            slab, regions, self.exclude, self.tree or (atlas.regions if atlas else None)
        )
        inputs = own.inputs + (atlas.paths if atlas else [])
        facts = {"atlas": atlas and atlas.record}
        return replace(own, inputs=inputs, facts=own.facts | facts)
