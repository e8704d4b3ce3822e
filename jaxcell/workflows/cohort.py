"""`jaxcell cohort`."""

from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np

from jaxcell.errors import InputError
from jaxcell.figures import encoded
from jaxcell.figures.style import suffix_for
from jaxcell.io.animals import Animals, read_animals
from jaxcell.io.groups import check_spellings
from jaxcell.io.places import local_paths, recorded_name
from jaxcell.io.results import ResultFiles
from jaxcell.io.tables import find_column
from jaxcell.progress import listed, log
from jaxcell.results import Findings
from jaxcell.workflows.cohort_analyses import Analyses, Settings, file_names, levels_of, safe_name

MAX_GROUPS = 30
EDGE_P = 0.05


def cohort(
    table: str | Path,
    output: str | Path | None = None,
    *,
    group: str,
    samples: str | Path | None = None,
    behaviour: Any = None,
    ignore: Any = None,
    within: str | None = None,
    control: str | None = None,
    value: str | None = None,
    test: str = "welch",
    correlation: str = "pearson",
    edge_p: float | None = None,
    edge_r: float | None = None,
    resamples: int = 2000,
    figures: str = "png",
    seed: int = 0,
) -> dict[str, Findings]:
    """Every table by its name, also saved with its figure in the folder `output`.

    `table` has animals in rows and regions in columns, or points at results of `count`. With a
    sheet of `samples` that gives the groups, it may have regions in rows. An edge of a network is
    a correlation with p below `edge_p`, or |r| of at least `edge_r`, or both if both are given.
    """
    edge_p = EDGE_P if edge_p is None and edge_r is None else edge_p
    settings = Settings(test.lower(), correlation.lower(), edge_p, edge_r, resamples, abs(seed))
    suffix, factors = suffix_for(figures), [group, *([within] if within else [])]
    sheet = Path(samples) if samples else None
    animals = read_animals(Path(table), sheet, factors, _each(behaviour), _each(ignore), value)
    saved = output and ResultFiles.in_folder(output, "cohort", local_paths(*animals.files))
    animals, notes = _checked(animals, factors, sheet or Path(table))
    groups = levels_of(animals.factors[0])
    control = control and groups[find_column(groups, control, table, "group")]

    parts = {"": animals}
    if within:
        if len(set(zip(animals.names, animals.factors[0], strict=True))) < len(animals.names):
            notes.append(f"Animals are measured again for each {within}, so levels are not pooled")
            parts = {}
        for level, folder in file_names(levels_of(animals.factors[1])).items():
            parts[f"{safe_name(within)}_{folder}/"] = animals.where(animals.factors[1] == level)
    tables: dict[str, Findings] = {}
    files: dict[str, Findings | bytes] = {}
    for folder, own in parts.items():
        analyses = Analyses(own, settings, control)
        analyses.run()
        notes += [f"{folder[:-1]}: " * bool(folder) + note for note in analyses.notes]
        tables |= {folder + name: each for name, each in analyses.tables.items()}
        if saved:
            files |= {
                folder + name + ".graphml": write() for name, write in analyses.graphs.items()
            }
            files |= {
                folder + n + suffix: encoded(draw(), suffix) for n, draw in analyses.figures.items()
            }
    for note in notes:
        log.warning("%s.", note)
    if saved:
        facts = {"table": recorded_name(table), "samples": recorded_name(samples), "group": group}
        facts |= {"within": within, "control": control, "value": value}
        used = {"regions": animals.regions, "behaviour": list(animals.scores), "notes": notes}
        files |= {f"{name}.csv": each for name, each in tables.items()}
        saved.save(files, facts | vars(settings) | used)
        log.info("Saved %d tables, graphs and figures in %s", len(files), output)
    return tables


def _each(names: Any) -> list[str]:
    given = [names] if isinstance(names, str) else names or []
    return [name.strip() for several in given for name in several.split(",") if name.strip()]


def _checked(animals: Animals, factors: list[str], path: Path) -> tuple[Animals, list[str]]:
    """The animals that have a group, after saying what will be analysed."""
    notes, placed = [], np.array([all(row) for row in zip(*animals.factors, strict=True)], bool)
    if not placed.all():
        left = listed(animals.names[~placed].tolist(), 20)
        notes.append(f"Left out, for want of a {' or '.join(factors)}: {left}")
    animals = animals.where(placed)
    for name, factor in zip(factors, animals.factors, strict=True):
        check_spellings(factor, path)
        if not 0 < len(set(factor)) <= MAX_GROUPS:
            raise InputError(
                f"{path}: {name} has {len(set(factor))} values, not 1 to {MAX_GROUPS}."
            )
    for (name, *_), count in Counter(zip(animals.names, *animals.factors, strict=True)).items():
        if name and count > 1:
            raise InputError(
                f"{path} has {count} rows for {name}, and the tests take one for each animal. "
                "Average them, or tell them apart with --within."
            )
    homes = set(zip(animals.names, animals.factors[0], strict=True))
    if len(homes) > len(set(animals.names)):
        notes.append(
            "Some names stand in several groups. The tests take them for different animals"
        )
    sizes = ", ".join(f"{name} ({n})" for name, n in Counter(animals.factors[0]).items())
    log.info("%d animals: %s", len(animals.names), sizes)
    log.info("%d regions: %s", len(animals.regions), ", ".join(animals.regions))
    if (gaps := np.isnan(animals.values)).any():
        notes.append(
            f"{gaps.sum()} of {gaps.size} values are missing, in {gaps.any(axis=0).sum()} regions. "
            "summary.csv counts them"
        )
    return animals, notes
