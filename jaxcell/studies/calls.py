"""The calls that make up a study."""

import re
from functools import partial
from pathlib import Path

import numpy as np

from jaxcell.io import Output
from jaxcell.io.formats import is_folder
from jaxcell.io.tables import as_csv, is_missing, is_number
from jaxcell.studies.plan import OWN, Animal, Plan, among
from jaxcell.studies.steps import Step, Steps


def cells_of(plan: Plan, animal: Animal, folder: Path) -> Path:
    are_sections = (
        not plan.has_brains
        and is_folder(animal.image)
        and len(np.ravel(animal.options["detect"].get("voxel_size", 1))) < 3
    )
    return folder / "cells" / (animal.name if are_sections else f"{animal.name}.csv")


def animal_steps(plan: Plan, animal: Animal, folder: Path, memory: str | int | None) -> list[Step]:
    name, call, counting = animal.name, Steps(folder).calling, animal.options["count"]
    cells = cells_of(plan, animal, folder)
    steps = [call(f"{name}.detect", animal.image, cells, animal.options["detect"], memory=memory)]
    if plan.has_brains:
        fit = folder / "registered" / name
        steps += [call(f"{name}.register", animal.tissue, fit, animal.registering, memory=memory)]
        counting = counting | {"registration": fit}
    counts, page = folder / "counts" / f"{name}.csv", folder / "reports" / f"{name}.html"
    return [
        *steps,
        call(f"{name}.count", cells, counts, counting),
        call(f"{name}.report", cells, page, {"counts": counts} | among(counting, "regions")),
    ]


def cohort_steps(plan: Plan, folder: Path) -> list[Step]:
    make, sheet, options = Steps(folder), folder / "animals.csv", plan.options["cohort"]
    counts = [folder / "counts" / f"{animal.name}.csv" for animal in plan.animals]
    cells = [cells_of(plan, animal, folder) for animal in plan.animals]
    listing = partial(_write_sheet, plan, sheet, [f"counts/{path.name}" for path in counts])
    steps = [
        make.of("animals", listing, sheet, plan.sheet.cells.tolist() + plan.sheet.header),
        make.calling("cohort", sheet, folder / "statistics", options, counts),
    ]
    if has_maps := plan.has_brains and not among(options, "pair", "covariates", "factors"):
        shared = among(options, "group", "control", "mixed", "figures")
        mapping = shared | plan.options.get("heatmap", {})
        steps.append(make.calling("heatmap", sheet, folder / "maps", mapping, counts + cells))
    groups = plan.sheet.words(plan.sheet.column(options["group"]))
    animals = {a.name: (g, own) for a, g, own in zip(plan.animals, groups, cells, strict=True)}
    page, notes = partial(_write_page, folder, animals, has_maps), [step.note for step in steps]
    return [*steps, make.of("report", page, folder / "report.html", inputs=notes)]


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
