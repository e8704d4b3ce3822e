"""What a count needs: the registered regions, those that are chosen, and each cell's own."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from jaxcell._core import InputError, listed, log, times
from jaxcell._core.geometry import as_voxel_size, differ
from jaxcell.atlas.counts import NO_REGION, SIDES, describe_regions, ids_and_sides
from jaxcell.atlas.ontology import Ontology
from jaxcell.atlas.parcellations import Brainreg, Parcellation, from_warp, in_pieces
from jaxcell.atlas.reference import Atlas
from jaxcell.atlas.registration import load_registration
from jaxcell.blockwise import Budget
from jaxcell.io import is_path, local_paths
from jaxcell.io.cell_tables import table_writer
from jaxcell.io.located import ImageGeometry
from jaxcell.io.tables import as_text

ATLAS_COLUMNS = ("from_anterior_um", "from_superior_um", "from_right_um")


def registered_regions(
    registration: Any,
    atlas: Any,
    given: Mapping[str, Any],
    orientation: str | None,
    image: ImageGeometry,
) -> tuple[Parcellation, Atlas | None]:
    if len(image.voxel_size) != 3:
        raise InputError(f"{image.name} is 2D, and a registration is of a volume.")
    budget, name = Budget.of(), str(registration) if is_path(registration) else "The registration"
    if is_path(registration) and Path(registration, "registration.json").exists():
        registration = load_registration(registration)
    if not is_path(registration):
        recorded, warp = registration.record["atlas"], registration.to_atlas
        if atlas is None and not any(map(Path.exists, local_paths(recorded["annotation"]))):
            raise InputError(f"The atlas of {name} is not where it was. Give `atlas`.")
        reference = Atlas.open(recorded if atlas is None else atlas, **given)
        if differ(reference.extent, recorded["extent"], 0):
            raise InputError(
                f"{name} is to an atlas of {times(recorded['extent'])} µm, and "
                f"{reference.labels.name} spans {times(reference.extent)}. Give the same atlas."
            )
        cure = "Give the registration of the same brain, or check `voxel_size`."
        image.check_extent(name, warp.extent, registration.record["voxel_size"], cure)
        annotation = replace(
            reference.read_annotation(budget), imaged=registration.record.get("hemisphere")
        )
        if warning := registration.record.get("warning"):
            log.warning("%s: %s", name, warning)
        return replace(from_warp(warp, annotation, name), warning=warning), reference

    step = given["voxel_size"] and as_voxel_size(given["voxel_size"], 3, "The atlas")
    brainreg = Brainreg.open(Path(registration), orientation, step)
    found = None if atlas is None else Atlas.open(atlas, **given)
    if found:
        own = tuple(np.take(found.labels.known_voxel_size, found.order).tolist())
        # An atlas's name has one length, even where its voxels have three.
        if (max(own) > 1.01 * min(own) and not step) or not (brainreg.step or image.shape):
            brainreg = replace(brainreg, step=own)
    if found and brainreg.has_fields:
        return from_warp(brainreg.warp(image, budget), found.read_annotation(budget), name), found
    warp = brainreg.warp(image, budget) if brainreg.has_fields else None
    return replace(brainreg.parcellation(image), warp=warp), found


def check_known(ids: set[int], ontology: Ontology | None, parcellation: Parcellation) -> None:
    ids -= NO_REGION.keys()
    if ontology and (unknown := sorted(ids - ontology.names.keys())):
        lack = f"{ontology.source} lacks the regions {listed(unknown, 5)}"
        if len(unknown) > len(ids) / 2:
            raise InputError(f"{lack} of {parcellation.keys.name}. Give the labels' own ontology.")
        log.warning("%s. They are counted under their ids, and in no parent.", lack)


def write_assigned(
    path: Path,
    points: np.ndarray,
    keys: np.ndarray,
    image: ImageGeometry,
    parcellation: Parcellation,
    ontology: Ontology | None,
) -> None:
    """The rows are those of the cells' table, in its order."""
    import pyarrow

    def words(texts: Any, index: np.ndarray) -> Any:
        safe = map(as_text if path.suffix.lower() == ".csv" else str, texts)
        return pyarrow.DictionaryArray.from_arrays(index, pyarrow.array(safe, pyarrow.string()))

    ids, sides = ids_and_sides(keys)
    columns = dict(zip("zyx"[-points.shape[1] :], points.T, strict=True)) | {"region_id": ids}
    if ontology:
        present = np.unique(ids)
        columns["acronym"] = words(
            describe_regions(present, ontology)["acronym"], present.searchsorted(ids)
        )
    if parcellation.has_sides:
        columns["hemisphere"] = words(SIDES, sides)
    if warp := parcellation.warp:
        places = (points + 0.5) * image.voxel_size
        moved = in_pieces(warp)(places).round(1)
        is_beyond = ((places < 0) | (places > warp.extent)).any(axis=1)
        for name, along in zip(ATLAS_COLUMNS, moved.T, strict=True):
            columns[name] = pyarrow.array(along, mask=is_beyond)
    with table_writer(path, pyarrow.table(columns)):
        pass
