"""A brain's regions, from the result of `register` or of brainreg."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from jaxcell._core import InputError, log, times
from jaxcell._core.geometry import as_voxel_size, differ
from jaxcell.atlas.parcellations import Brainreg, Parcellation, from_warp
from jaxcell.atlas.reference import Atlas
from jaxcell.atlas.registration import load_registration
from jaxcell.blockwise import Budget
from jaxcell.io import is_path, local_paths
from jaxcell.io.located import ImageGeometry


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
        regions = from_warp(warp, annotation, name, registration.present)
        return replace(regions, warning=warning), reference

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
