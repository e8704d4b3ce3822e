"""`jaxcell cohort`."""

from jaxcell._core import Findings, InputError, Json, PathLike, log
from jaxcell._core.types import Names, TableLike
from jaxcell.atlas.ontology import RegionsLike
from jaxcell.io import local_paths, recorded_name
from jaxcell.io.places import file_names, safe_name
from jaxcell.io.results import ResultFiles
from jaxcell.io.tables import find_column, table_source
from jaxcell.reporting.cohort_figures import PLOTS
from jaxcell.reporting.style import encoded, suffix_for
from jaxcell.statistics.analysis import Analyses, Settings, levels_of
from jaxcell.statistics.animals import checked_animals, read_animals
from jaxcell.statistics.counted import Choice

EDGE_P = 0.05


def cohort(
    table: TableLike,
    output: PathLike | None = None,
    *,
    group: str | None = None,
    samples: TableLike | None = None,
    behaviour: Names | None = None,
    ignore: Names | None = None,
    pair: str | None = None,
    factors: Names | None = None,
    covariates: Names | None = None,
    within: str | None = None,
    control: str | None = None,
    value: str | None = None,
    only: RegionsLike | None = None,
    depth: int | None = None,
    mixed: bool = False,
    test: str = "counts",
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

    From counts, whole regions that do not overlap are compared, or `only` those named, or those
    `depth` steps below the atlas's root. Animals that were detected differently need `mixed`.

    Rows that share a value in the column `pair` are compared with each other. `factors` are tested
    together, with their interactions, and `covariates` are allowed for.
    """
    edge_p = EDGE_P if edge_p is None and edge_r is None else edge_p
    settings = Settings(test.lower(), correlation.lower(), edge_p, edge_r, resamples, abs(seed))
    named = [group, *_each(factors)] if group else _each(factors)
    tested = list({name.casefold(): name for name in named}.values())
    others = dict.fromkeys(_each(covariates), True) | ({pair: False} if pair else {})
    if not tested:
        raise InputError("Name the column of the groups with `group`.")
    if settings.test == "rank" and (others or len(tested) > 1):
        raise InputError("`test='rank'` takes no pairs, further factors or covariates.")
    suffix, columns = suffix_for(figures), [*tested, *([within] if within else [])]
    source, sheet = table_source(table), None if samples is None else table_source(samples)
    choice = Choice(value, only, depth, mixed)
    animals = read_animals(source, sheet, columns, _each(behaviour), _each(ignore), others, choice)
    saved = output and ResultFiles.in_folder(output, "cohort", local_paths(*animals.files))
    animals, notes = checked_animals(animals, columns, sheet or source, bool(pair))
    groups = levels_of(animals.factors[0])
    control = control and groups[find_column(groups, control, source, "group")]

    parts = {"": animals}
    if within:
        if len(set(zip(animals.names, *animals.factors[:-1], strict=True))) < len(animals.names):
            notes.append(f"Animals are measured again for each {within}, so levels are not pooled")
            parts = {}
        for level, folder in file_names(levels_of(animals.factors[-1])).items():
            parts[f"{safe_name(within)}_{folder}/"] = animals.where(animals.factors[-1] == level)
    tables: dict[str, Findings] = {}
    files: dict[str, Findings | bytes] = {}
    for folder, own in parts.items():
        analyses = Analyses(own, settings, control, tested)
        analyses.run()
        notes += [(f"{folder[:-1]}: " if folder else "") + note for note in analyses.notes]
        tables |= {folder + name: each for name, each in analyses.tables.items()}
        if saved:
            files |= {
                folder + name + ".graphml": write() for name, write in analyses.graphs.items()
            }
            for name, (kind, *shown) in analyses.plots.items():
                files[folder + name + suffix] = encoded(PLOTS[kind](*shown), suffix)
    for note in notes:
        log.warning("%s.", note)
    if saved:
        facts: Json = {
            "table": recorded_name(table),
            "samples": recorded_name(samples),
            "group": tested[0],
            "factors": tested,
            "pair": pair,
            "covariates": _each(covariates),
            "within": within,
            "control": control,
            "value": value,
            "depth": depth,
            "mixed": mixed,
        }
        used = {"regions": animals.regions, "behaviour": list(animals.scores), "notes": notes}
        files |= {f"{name}.csv": each for name, each in tables.items()}
        saved.save(files, facts | vars(settings) | used)
        log.info("Saved %d tables, graphs and figures in %s", len(files), output)
    return tables


def _each(names: Names | None) -> list[str]:
    given = [names] if isinstance(names, str) else names or []
    return [name.strip() for several in given for name in several.split(",") if name.strip()]
