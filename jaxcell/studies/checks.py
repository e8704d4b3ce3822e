"""All that can be told of a study without the long work."""

import inspect
from collections.abc import Sequence
from pathlib import Path

import numpy as np

import jaxcell
from jaxcell._core import InputError, import_extra
from jaxcell._core.errors import nearest_or
from jaxcell.atlas.orientation import parse_orientation
from jaxcell.atlas.reference import Atlas
from jaxcell.detection.job import open_job
from jaxcell.io import Reading, local_paths
from jaxcell.studies.plan import Animal, Plan, among

# A study sets these itself.
RESERVED = ("output", "shard", "scheduler", "probability", "assign", "samples", "memory")


def check_inputs(plan: Plan, animals: Sequence[Animal]) -> None:
    _check_keywords(plan)
    plan.sheet.column(str(plan.options["cohort"]["group"]).strip())
    columns = among(plan.options["cohort"], "behaviour", "pair", "factors", "covariates", "within")
    for given in columns.values():
        for name in given.split(",") if isinstance(given, str) else np.ravel(given):
            plan.sheet.column(str(name).strip())
    for animal in animals:
        try:
            _check_animal(animal, plan.has_brains)
        except InputError as error:
            raise InputError(f"{animal.name}: {error}") from error


def _check_keywords(plan: Plan) -> None:
    for command, given in plan.options.items():
        parameters = inspect.signature(getattr(jaxcell, command)).parameters.values()
        known = [p.name for p in parameters if p.kind == p.KEYWORD_ONLY and p.name not in RESERVED]
        for key in given.keys() - set(known):
            cure = nearest_or(key, known, f"It takes {', '.join(known)}.")
            raise InputError(f"{plan.path}: [{command}] has no key {key}. {cure}")


def _check_animal(animal: Animal, is_brain: bool) -> None:
    values = (value for own in animal.options.values() for value in own.values())
    for path in local_paths(*(value for value in values if isinstance(value, Path))):
        if not path.exists():
            raise InputError(f"{path} does not exist. Check the path.")
    job = open_job(animal.image, None, **animal.options["detect"])
    if not job.cells.diameter and (job.model is None or job.model.card.is_general):
        raise InputError("Give a diameter under [detect], so that all animals are searched alike.")
    if is_brain == bool(among(animal.options["count"], "regions", "registration")):
        raise InputError(
            "Give either a table [register], or regions or a registration to count in."
        )
    if is_brain:
        _check_registration(animal)


def _check_registration(animal: Animal) -> None:
    given = animal.registering
    if not {"atlas", "orientation"} <= given.keys():
        raise InputError("[register] needs an atlas and an orientation.")
    parse_orientation(given["orientation"])
    import_extra("ants", "atlas")
    how = Reading.of(**among(given, "voxel_size", "axes", "channel", "time", "series"))
    _ = how.open(animal.tissue).known_voxel_size
    parts = among(given, "template", "ontology", "atlas_orientation", "atlas_voxel_size")
    atlas = Atlas.open(given["atlas"], **{k.removeprefix("atlas_"): v for k, v in parts.items()})
    _ = atlas.open_template(), atlas.regions
