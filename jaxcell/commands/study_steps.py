"""The calls that make up a study, and whether each has been made with the same inputs."""

import hashlib
import json
import re
import shutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

import jaxcell
from jaxcell._core import InputError, Json, import_extra
from jaxcell.commands.study_plan import OWN, Animal, Plan
from jaxcell.io import Output, local_paths, read_versioned, write_json
from jaxcell.io.formats import is_folder
from jaxcell.io.outputs import jaxcell_version
from jaxcell.io.places import fingerprint_of
from jaxcell.io.tables import as_csv, is_missing, is_number

FORMAT, VERSION = "jaxcell-step", 1


@dataclass(frozen=True)
class Step:
    """It is done if its `note` has the same settings and inputs, and its `output` exists.

    An output that was corrected by hand therefore stays, and what follows is done again.
    """

    note: Path
    work: Callable[[], object]
    settings: object
    inputs: Sequence[object]
    output: Path

    @property
    def _state(self) -> str:
        facts = self.settings, [fingerprint_of(each) or str(each) for each in self.inputs]
        return hashlib.sha256(json.dumps(facts, default=str, sort_keys=True).encode()).hexdigest()

    @property
    def _noted(self) -> Json:
        return read_versioned(self.note, FORMAT, VERSION) or {}

    @property
    def is_done(self) -> bool:
        return self.output.exists() and self._noted.get("state") == self._state

    def run(self) -> None:
        if not self.is_done:
            Output(self.note, "note of a step", is_unedited=lambda _: bool(self._noted))
            state = self._state
            self.note.unlink(missing_ok=True)
            self.work()
            write_json(self.note, {"format": FORMAT, "version": VERSION, "state": state})


def _call(command: str, source: object, output: Path, **options: object) -> None:
    """What a stopped run found with earlier inputs or settings is of no more use."""
    from jaxcell.blockwise.record import AnotherRunError, record_folder

    try:
        getattr(jaxcell, command)(source, output, **options)
    except AnotherRunError:
        shutil.rmtree(record_folder(output / "unfinished" if output.is_dir() else output))
        getattr(jaxcell, command)(source, output, **options)


def _step(
    folder: Path,
    name: str,
    command: str,
    source: object,
    output: Path,
    options: Json,
    after: Sequence[Path] = (),
    **free: object,
) -> Step:
    """It also depends on what it comes `after`. The `free` keywords change no result."""
    work = partial(_call, command, source, output, **options, **free)
    inputs = [source, *after, *(value for value in options.values() if isinstance(value, Path))]
    # Two versions may count differently, and a study is not to mix them.
    return Step(
        folder / "steps" / f"{name}.json", work, [jaxcell_version(), options], inputs, output
    )


def cells_of(plan: Plan, animal: Animal, folder: Path) -> Path:
    are_sections = (
        not plan.has_brains
        and is_folder(animal.image)
        and len(np.ravel(animal.options["detect"].get("voxel_size", 1))) < 3
    )
    return folder / "cells" / (animal.name if are_sections else f"{animal.name}.csv")


def animal_steps(plan: Plan, animal: Animal, folder: Path, memory: str | int | None) -> list[Step]:
    name, options, cells = animal.name, animal.options, cells_of(plan, animal, folder)
    step, counting = partial(_step, folder), options["count"]
    steps = [
        step(f"{name}.detect", "detect", animal.image, cells, options["detect"], memory=memory)
    ]
    if plan.has_brains:
        fit, given = folder / "registered" / name, _registering(animal)
        steps.append(step(f"{name}.register", "register", animal.tissue, fit, given, memory=memory))
        counting = counting | {"registration": fit}
    counts, page = folder / "counts" / f"{name}.csv", folder / "reports" / f"{name}.html"
    steps.append(step(f"{name}.count", "count", cells, counts, counting))
    drawn = {"regions": counting["regions"]} if "regions" in counting else {}
    return [*steps, step(f"{name}.report", "report", cells, page, {"counts": counts} | drawn)]


def _registering(animal: Animal) -> Json:
    """The same file lies the same way for both commands."""
    shared = ("voxel_size", "axes", "time", "series") if animal.tissue == animal.image else ()
    detecting = {} if animal.options["detect"].get("level") else animal.options["detect"]
    return {name: detecting[name] for name in shared if name in detecting} | animal.options[
        "register"
    ]


def cohort_steps(plan: Plan, folder: Path) -> list[Step]:
    sheet, options = folder / "animals.csv", plan.options["cohort"]
    counts = [folder / "counts" / f"{animal.name}.csv" for animal in plan.animals]
    listing = partial(_write_sheet, plan, sheet, [f"counts/{path.name}" for path in counts])
    step = partial(_step, folder)
    steps = [
        Step(
            folder / "steps/animals.json",
            listing,
            plan.sheet.cells.tolist() + plan.sheet.header,
            (),
            sheet,
        )
    ]
    steps.append(step("cohort", "cohort", sheet, folder / "statistics", options, counts))
    if plan.has_brains and not options.keys() & {"pair", "covariates", "factors"}:
        shared = {
            name: options[name]
            for name in ("group", "control", "mixed", "figures")
            if name in options
        }
        cells = [cells_of(plan, animal, folder) for animal in plan.animals]
        steps.append(
            step(
                "heatmap",
                "heatmap",
                sheet,
                folder / "maps",
                shared | plan.options.get("heatmap", {}),
                counts + cells,
            )
        )
    groups = plan.sheet.words(plan.sheet.column(options["group"]))
    animals = {
        a.name: (group, cells_of(plan, a, folder))
        for a, group in zip(plan.animals, groups, strict=True)
    }
    page = partial(_write_page, folder, animals, has_maps=len(steps) > 2)
    return [
        *steps,
        Step(
            folder / "steps/report.json",
            page,
            None,
            [s.note for s in steps],
            folder / "report.html",
        ),
    ]


def _write_page(folder: Path, animals: dict[str, tuple[str, Path]], has_maps: bool) -> None:
    from jaxcell.reporting.methods import methods_of
    from jaxcell.reporting.study_page import study_page

    methods = methods_of(folder, animals, has_maps)
    Output(folder / "methods.md", "methods paragraph").write(methods.encode())
    Output(folder / "report.html", "report").write(study_page(folder, animals, methods, has_maps))


def _write_sheet(plan: Plan, path: Path, counts: list[str]) -> None:
    """The user's columns about the animals, and where their counts are."""
    sheet, files = plan.sheet, ("image", "tissue", "counts", "cells", *OWN)
    kept = [i for i, name in enumerate(sheet.header) if name.lower() not in files]
    # As numbers where they have a decimal comma or a minus, neither of which text keeps.
    numbers = {
        i
        for i in kept
        if all(is_number(c) or is_missing(c) for c in sheet.cells[:, i])
        and re.search(r"\d,|-\d", " ".join(sheet.cells[:, i]))
    }
    columns = [sheet.numbers([i])[:, 0].tolist() if i in numbers else sheet.words(i) for i in kept]
    content = as_csv(
        [*(sheet.header[i] for i in kept), "counts"], zip(*columns, counts, strict=True), 15
    )
    Output(path, "sheet of animals").write(content)


def check_inputs(plan: Plan, animals: Sequence[Animal]) -> None:
    """All that can be told without the long work."""
    from jaxcell.atlas.orientation import parse_orientation
    from jaxcell.atlas.reference import Atlas
    from jaxcell.detection.job import open_job
    from jaxcell.io import Reading

    plan.check_keywords()
    for key in "group", "behaviour", "pair", "factors", "covariates", "within":
        given = plan.options["cohort"].get(key, [])
        for name in (
            given.split(",") if isinstance(given, str) and key != "group" else np.ravel(given)
        ):
            plan.sheet.column(str(name).strip())
    for animal in animals:
        try:
            detecting = animal.options["detect"]
            counting = animal.options["count"]
            fitting = _registering(animal)
            for path in local_paths(
                *(v for own in animal.options.values() for v in own.values() if isinstance(v, Path))
            ):
                if not path.exists():
                    raise InputError(f"{path} does not exist. Check the path.")
            job = open_job(animal.image, None, **detecting)
            if not job.cells.diameter and (job.model is None or job.model.card.is_general):
                raise InputError(
                    "Give a diameter under [detect], so that all animals are searched alike."
                )
            if plan.has_brains == bool(counting.keys() & {"regions", "registration"}):
                raise InputError(
                    "Give either a table [register], or regions or a registration to count in."
                )
            if plan.has_brains:
                if not {"atlas", "orientation"} <= fitting.keys():
                    raise InputError("[register] needs an atlas and an orientation.")
                parse_orientation(fitting["orientation"])
                import_extra("ants", "atlas")
                reading: Json = {
                    n: fitting.get(n) for n in ("voxel_size", "axes", "channel", "time", "series")
                }
                _ = Reading.of(**reading).open(animal.tissue).known_voxel_size
                names = {
                    "template": "template",
                    "ontology": "ontology",
                    "orientation": "atlas_orientation",
                    "voxel_size": "atlas_voxel_size",
                }
                atlas = Atlas.open(
                    fitting["atlas"], **{own: fitting.get(key) for own, key in names.items()}
                )
                _ = atlas.open_template(), atlas.regions
        except InputError as error:
            raise InputError(f"{animal.name}: {error}") from error
