"""`jaxcell count`."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from jaxcell.anatomy import counts
from jaxcell.anatomy.ontology import Ontology
from jaxcell.blockwise import Budget
from jaxcell.errors import InputError
from jaxcell.geometry import differ, parse_lengths, times
from jaxcell.io.cells import TABLE_SUFFIXES, record_path, table_writer
from jaxcell.io.labels import open_labels
from jaxcell.io.places import is_path, local_paths, recorded_name
from jaxcell.io.results import ResultFiles, table_bytes
from jaxcell.io.tables import as_text, read_names
from jaxcell.progress import listed, log
from jaxcell.results import Findings
from jaxcell.workflows.atlases import Atlas, read_ontology
from jaxcell.workflows.parcellations import (
    Brainreg,
    Parcellation,
    fitted_labels,
    from_labels,
    from_warp,
    in_pieces,
)
from jaxcell.workflows.registration import Registration, load_registration
from jaxcell.workflows.tables import Image, located

ATLAS_COLUMNS = ("from_anterior_um", "from_superior_um", "from_right_um")


def count(
    cells: Any,
    output: str | Path | None = None,
    *,
    regions: Any = None,
    registration: str | Path | Registration | None = None,
    atlas: Any = None,
    ontology: str | Path | None = None,
    only: Any = None,
    hemispheres: Any = None,
    assign: str | Path | None = None,
    voxel_size: Any = None,
    regions_voxel_size: Any = None,
    orientation: str | None = None,
    atlas_orientation: str | None = None,
    atlas_voxel_size: Any = None,
    marker_origin: int | None = None,
) -> Findings:
    """Cells, volume and density in each region, with rows for the unlabelled and the outside.

    The regions are the label image `regions`, or those of a `registration` (ours or brainreg's)
    to an `atlas`. `only` lists the regions to report, or is a file that does. `assign` is a table
    to write with each cell's region and position in the atlas.
    """
    if (regions is None) == (registration is None):
        raise InputError("Give either --regions, a label image, or --registration.")
    if regions is not None and atlas is not None:
        raise InputError("--atlas goes with --registration. With --regions, give --ontology.")
    if registration is not None and (hemispheres is not None or regions_voxel_size is not None):
        raise InputError("--hemispheres and --regions-voxel-size go with --regions.")
    if assign and not output:
        raise InputError("Give an output for the counts as well.")
    ndim = 3 if regions is None else open_labels(regions).ndim
    marks, image = located(cells, voxel_size, marker_origin, ndim)
    points = marks.positions
    inputs = local_paths(cells, regions, ontology, hemispheres, only)
    reference = None
    if registration is None:
        parcellation = from_labels(fitted_labels(regions, regions_voxel_size, image), hemispheres)
    else:
        given = {"orientation": atlas_orientation, "voxel_size": atlas_voxel_size}
        parcellation, reference = _registered(registration, atlas, given, orientation, image)
        inputs += reference.paths if reference else []
    tree = read_ontology(ontology) if ontology else reference.regions if reference else None
    chosen = _chosen(only, tree)
    paths = _checked_outputs(output, assign)
    saved = output and ResultFiles(record_path(Path(output)), "counts", inputs)
    if saved:
        saved.check(paths)

    keys, step = parcellation.keys_at(points, image.voxel_size), parcellation.keys.voxel_size
    voxels = parcellation.voxels()
    _check_known({counts.ids_and_sides(key)[0] for key in voxels}, tree, parcellation)
    table = counts.count_table(
        counts.tally(keys), voxels, step, tree, chosen, parcellation.has_sides
    )
    unlabelled, outside = table["cells"][-2:]
    message = "%s: %d cells in regions, %d unlabelled, %d outside"
    log.info(message, image.name, len(points) - unlabelled - outside, unlabelled, outside)
    if saved:
        sources = {"cells": cells, "regions": regions, "registration": registration}
        facts = {name: recorded_name(source) for name, source in sources.items()} | {
            "atlas": reference and reference.record,
            "ontology": tree and recorded_name(tree.source),
            **{"voxel_size": image.voxel_size, "regions_voxel_size": step, "only": chosen},
        }
        with saved.writing(paths, facts) as scratch:
            scratch[0].write_bytes(table_bytes(table))
            if assign:
                _write_assigned(scratch[1], points, keys, image, parcellation, tree)
    return table


def _registered(
    registration: Any, atlas: Any, given: Mapping[str, Any], orientation: str | None, image: Image
) -> tuple[Parcellation, Atlas | None]:
    if len(image.voxel_size) != 3:
        raise InputError(f"{image.name} is 2D, and a registration is of a volume.")
    budget, name = Budget.of(), str(registration) if is_path(registration) else "The registration"
    if is_path(registration) and Path(registration, "registration.json").exists():
        registration = load_registration(registration)
    if not is_path(registration):
        recorded, warp = registration.record["atlas"], registration.to_atlas
        if atlas is None and not any(map(Path.exists, local_paths(recorded["annotation"]))):
            raise InputError(f"The atlas of {name} is not where it was. Give --atlas.")
        reference = Atlas.open(recorded if atlas is None else atlas, **given)
        if differ(reference.extent, recorded["extent"], 0):
            raise InputError(
                f"{name} is to an atlas of {times(recorded['extent'])} µm, and "
                f"{reference.labels.name} spans {times(reference.extent)}. Give the same atlas."
            )
        cure = "Give the registration of the same brain, or check --voxel-size."
        image.check_extent(name, warp.extent, registration.record["voxel_size"], cure)
        return from_warp(warp, reference.read_annotation(budget), name), reference

    step = given["voxel_size"] and parse_lengths(given["voxel_size"], "--atlas-voxel-size")[0]
    brainreg = Brainreg.open(Path(registration), orientation, step)
    found = None if atlas is None else Atlas.open(atlas, **given)
    if found and brainreg.has_fields:
        if not brainreg.step and image.shape is None:
            brainreg = replace(brainreg, step=found.labels.known_voxel_size[0])
        return from_warp(brainreg.warp(image, budget), found.read_annotation(budget), name), found
    warp = brainreg.warp(image, budget) if brainreg.has_fields else None
    return replace(brainreg.parcellation(image), warp=warp), found


def _chosen(only: Any, ontology: Ontology | None) -> list[int]:
    if only is None:
        return []
    if isinstance(only, Path) or str(only).lower().endswith((".csv", ".tsv", ".txt")):
        words = read_names(Path(only), ("acronym", "region_id", "id", "name", "region"))
    elif isinstance(only, str):
        # A full name may hold commas.
        words = [only] if ontology and only in ontology.names.values() else only.split(",")
    else:
        words = list(map(str, only))
    words = [word.strip() for word in words if word.strip()]
    if not words or not (ontology or all(word.isdecimal() and int(word) for word in words)):
        raise InputError("--only lists ids from 1, or with --ontology also acronyms and names.")
    return list(dict.fromkeys(map(ontology.find if ontology else int, words)))


def _checked_outputs(output: Any, assign: Any) -> list[Path]:
    paths = [Path(path) for path in (output, assign) if path]
    for path, suffixes in zip(paths, [(".csv",), TABLE_SUFFIXES], strict=False):
        if path.suffix.lower() not in suffixes:
            raise InputError(f"Cannot write {path}: its name ends in {' or '.join(suffixes)}.")
    if len({path.resolve() for path in paths}) < len(paths):
        raise InputError("-o and --assign name one file. Choose two.")
    return paths


def _check_known(ids: set[int], ontology: Ontology | None, parcellation: Parcellation) -> None:
    ids -= counts.NO_REGION.keys()
    if ontology and (unknown := sorted(ids - ontology.names.keys())):
        lack = f"{ontology.source} lacks the regions {listed(unknown, 5)}"
        if len(unknown) > len(ids) / 2:
            raise InputError(f"{lack} of {parcellation.keys.name}. Give the labels' own ontology.")
        log.warning("%s. They are counted under their ids, and in no parent.", lack)


def _write_assigned(
    path: Path,
    points: np.ndarray,
    keys: np.ndarray,
    image: Image,
    parcellation: Parcellation,
    ontology: Ontology | None,
) -> None:
    """The rows are those of the cells' table, in its order."""
    import pyarrow

    def words(texts: Any, index: np.ndarray) -> Any:
        safe = map(as_text if path.suffix.lower() == ".csv" else str, texts)
        return pyarrow.DictionaryArray.from_arrays(index, pyarrow.array(safe, pyarrow.string()))

    ids, sides = counts.ids_and_sides(keys)
    columns = dict(zip("zyx"[-points.shape[1] :], points.T, strict=True)) | {"region_id": ids}
    if ontology:
        present = np.unique(ids)
        columns["acronym"] = words(
            counts.describe(present, ontology)["acronym"], present.searchsorted(ids)
        )
    if parcellation.has_sides:
        columns["hemisphere"] = words(counts.SIDES, sides)
    if warp := parcellation.warp:
        places = (points + 0.5) * image.voxel_size
        moved = in_pieces(warp)(places).round(1)
        is_beyond = ((places < 0) | (places > warp.extent)).any(axis=1)
        for name, along in zip(ATLAS_COLUMNS, moved.T, strict=True):
            columns[name] = pyarrow.array(along, mask=is_beyond)
    table = pyarrow.table(columns)
    with path.open("wb") as file, table_writer(file, path, table.schema) as writer:
        writer.write_table(table)
