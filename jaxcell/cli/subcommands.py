"""Each subcommand: its arguments and flags, and what it prints."""

from collections.abc import Callable
from json import dumps
from pathlib import Path
from typing import Any, NamedTuple

import jaxcell
from jaxcell.cli.options import ARCH_HELP, READING, Flag, with_flags

IMAGE = {"image": "An image's file, folder or URL; or a folder of planes."}
DATA = {"data": "Images, each with a points file of the same stem."}
CELLS = {"cells": "A table of cells, or a folder of them."}
TABLE = "A .csv or .parquet file; a folder for a folder."
MODEL, RESULTS = "The folder for the model.", "The folder for the results."
READ = " ".join(READING)
SEARCH = (
    f"model diameter dark stretch threshold centres {READ} measure level time series mask "
    "probability memory scratch shard scheduler dry_run"
)
TRAINING = (
    "diameter minutes steps seed arch fine_tune config dark stretch "
    f"{READ} marker_origin checked memory"
)
ATLAS = "ontology atlas_orientation atlas_voxel_size"
IN_REGIONS = "regions voxel_size regions_voxel_size marker_origin"


class Subcommand(NamedTuple):
    """`output` describes -o. A name that ends in ! is required, and one that ends in ? is not.

    `own` has the flags that differ from the usual ones. `run` replaces the plain call.
    """

    help: str
    arguments: dict[str, str]
    output: str | None
    flags: str
    own: dict[str, Flag] | None = None
    run: Callable[..., object] | None = None


def _search(name: str, dry_run: bool = False, **options: Any) -> None:
    if dry_run:
        own = ("labels", "outlines", "growth")
        _show(jaxcell.dry_run(**{key: v for key, v in options.items() if key not in own}))
    else:
        getattr(jaxcell, name)(**options)


def _demo(_: str, brains: bool = False, **options: Any) -> None:
    if brains:
        options.pop("minutes", None)
        jaxcell.demo_brains(**options)
        return
    scores = jaxcell.demo(**options)
    print(f"F1 {scores.f1:.3f} (precision {scores.precision:.3f}, recall {scores.recall:.3f})")
    print(f"{scores.tp + scores.fp} cells found, of {scores.tp + scores.fn}")


def _tune(_: str, model: str, **options: Any) -> None:
    if "output" not in options and model.lower() == "bundled" and not Path(model).exists():
        raise jaxcell.InputError("The bundled model stays as it is. Name the tuned one with -o.")
    jaxcell.tune(model, **options)


def _printing(show: Callable[[Any], object], as_json: Callable[[Any], object] = dict) -> Callable:
    """The call of a command whose result is printed, with --json as JSON."""

    def run(name: str, json: bool = False, **options: Any) -> None:
        result = getattr(jaxcell, name)(**options)
        print(dumps(as_json(result))) if json else show(result)

    return run


def _tables(*names: str) -> Callable[[dict], None]:
    return lambda tables: print("\n\n".join(str(tables[n]) for n in names if n in tables))


def _show(facts: dict[str, Any]) -> None:
    from jaxcell._core.progress import aligned

    regions, classes, confusion = (
        facts.pop(name, {}) for name in ("regions", "classes", "confusion")
    )
    summaries = [{"region": name, **facts.pop(name)} for name in ("mean", "sd") if name in facts]
    width = max(14, 1 + max(map(len, facts)))
    for name, value in facts.items():
        text = f"{value:.4f}" if isinstance(value, float) else with_flags(str(value))
        print(name.ljust(width) + text)
    for title, table in ("class", classes), ("true \\ found", confusion):
        if rows := [{title: name, **row} for name, row in table.items()]:
            print(f"\n{aligned(list(rows[0]), rows)}")
    if regions:
        rows = [{"region": name, **scores} for name, scores in regions.items()]
        print(f"\n{aligned(list(rows[0]), rows + summaries)}")


SUBCOMMANDS = {
    "detect": Subcommand(
        "Find the cells in an image. If it is stopped, the same command continues.",
        *(IMAGE, TABLE, SEARCH),
        run=_search,
    ),
    "segment": Subcommand(
        "Find the cells, outline them, and measure their size, shape and colour.",
        *(IMAGE, TABLE, f"labels outlines growth {SEARCH}"),
        run=_search,
    ),
    "filter": Subcommand(
        "Keep the cells within some limits, with no new search.",
        *(CELLS, TABLE, "threshold min max type voxel_size"),
    ),
    "colocalise": Subcommand(
        "Pair the cells of two channels one to one, to find those that have both markers.",
        {"first": "A table of cells, or a folder of them.", "second": "Likewise."},
        *(TABLE, "max_distance! names voxel_size"),
        {
            "max_distance": Flag(float, "Between the two centres of one cell, in µm."),
            "names": Flag(str, "Of the two markers, such as cfos,pv. Default: a,b."),
        },
    ),
    "report": Subcommand(
        "Write one web page with the cells over their image.",
        *(
            CELLS,
            "An .html file.",
            f"image model truth max_distance counts regions {READ} marker_origin",
        ),
        {
            "model": Flag(str, "Default: the one that the run recorded."),
            "regions": Flag(Path, "ROIs or GeoJSON to draw. Default: those of --counts."),
        },
    ),
    "train": Subcommand(
        "Train a model on clicked points. If it is stopped, the same command continues.",
        *(DATA, MODEL, f"{TRAINING} masks"),
    ),
    "tune": Subcommand(
        "Tune a model's detector on labelled images, in seconds.",
        {"model": "A model's folder, or 'bundled'."} | DATA,
        "Save a copy here. Default: update the card.",
        f"output? diameter dark stretch max_distance trials seed {READ} marker_origin checked",
        run=_tune,
    ),
    "suggest": Subcommand(
        "Cut out the crops that are most worth labelling next.",
        *(
            IMAGE,
            "The folder to add the crops to.",
            f"count random model diameter dark stretch {READ} series seed",
        ),
    ),
    "evaluate": Subcommand(
        "Score detections and outlines against true points and masks.",
        {"found": "A points file, a label image, or a folder.", "truth": "Likewise."},
        None,
        "max_distance! voxel_size regions border curve by_image groups marker_origin json",
        {"regions": Flag(Path, "Boxes or a mask: score only there.")},
        _printing(lambda scores: _show(scores.as_dict()), lambda scores: scores.as_dict()),
    ),
    "crossval": Subcommand(
        "Train without each fold or group in turn, and score on it. If stopped, it continues.",
        {"data": "Labelled images, or a folder of them for each group."},
        "A .csv file for the table.",
        f"output? folds groups max_distance border models {TRAINING} json",
        {"arch": Flag(list[str], f"{ARCH_HELP} Several: a,b.")},
        _printing(print, lambda table: table.rows),
    ),
    "pretrain": Subcommand(
        "Train a general model on simulated images, and on real ones if the recipe has any.",
        *({"config": "A TOML recipe, such as configs/bundled-3d.toml."}, MODEL, "data teacher"),
    ),
    "register": Subcommand(
        "Register a brain to an atlas, and draw the regions over it.",
        IMAGE,
        "The folder for the registration.",
        f"atlas! orientation! template {ATLAS} hemisphere resolution "
        "voxel_size axes channel time series memory seed",
        {"channel": Flag(int, "The one that shows the tissue, from 0.")},
    ),
    "warp": Subcommand(
        "Bring another channel of a registered brain, or a mask, into the atlas.",
        *(IMAGE, "A .tif file.", "registration! labels axes channel memory"),
        {
            "registration": Flag(Path, "The result of register."),
            "labels": Flag(bool, "It is a mask or a label image."),
            "channel": Flag(int, "From 0."),
        },
    ),
    "count": Subcommand(
        "Count the cells in each region, with its volume and density.",
        CELLS,
        "A .csv file for the counts, or a folder for those of each section.",
        f"{IN_REGIONS} registration atlas {ATLAS} exclude checked only hemispheres assign "
        "orientation",
        {
            "checked": Flag(
                Path, "Corrected boxes of suggest --random, for a count with an interval."
            )
        },
    ),
    "map": Subcommand(
        "Map the cells' number, density or any descriptor on a grid.",
        {"cells": "A table of cells."},
        *("A .tif file for the map.", "value type bin_size figure voxel_size"),
    ),
    "layers": Subcommand(
        "Densities by cortical layer and over depth, with proposed borders.",
        *(CELLS, RESULTS),
        f"{IN_REGIONS} type names through depth_axis bin_size propose thickness figures",
        {
            "regions": Flag(Path, "A 2D mask numbered from the surface, or a folder of them."),
            "bin_size": Flag(float, "Of the profile, in µm. Default: 25.", names=("--bin",)),
        },
        _printing(lambda tables: print(tables.get("summary", tables["borders"]))),
    ),
    "stereology": Subcommand(
        "The optical fractionator, beside the exhaustive count.",
        *(CELLS, RESULTS),
        "frame grid height guard section every ssf boxes markers max_distance forbidden shift "
        f"{IN_REGIONS} seed",
        run=_printing(_tables("estimates", "scores")),
    ),
    "cohort": Subcommand(
        "Compare groups of animals: tests, correlations, PLS and networks.",
        {"table": "Animals by regions, or a sheet of count results."},
        RESULTS,
        "group samples behaviour ignore pair factors covariates within control value only "
        "depth mixed test correlation edge_p edge_r resamples figures seed",
        {"value": Flag(str, "A column of count results. Default: the density.")},
    ),
    "heatmap": Subcommand(
        "Map densities in the atlas, and find the clusters in which groups differ.",
        {"sheet": "A row for each brain, with its group and its counts."},
        *(
            RESULTS,
            "group! control type resolution smoothing atlas voxel_size mixed resamples "
            "figures seed",
        ),
        {
            "resolution": Flag(float, "Of the maps, in µm. Mouse: 100."),
            "resamples": Flag(int, "The most permutations. Default: 2000."),
        },
    ),
    "study": Subcommand(
        "Take a whole study from images to statistics. It does again only what has changed.",
        *({"plan": "A study.toml file."}, RESULTS, "memory scheduler"),
    ),
    "convert": Subcommand(
        "Write an image as an OME-Zarr pyramid, or points in another format.",
        {"source": "An image, or a file of points.", "target": "A new .ome.zarr, or a file."},
        None,
        "voxel_size axes channel level time series memory scratch format image unit corner type "
        "marker_origin",
        {"channel": Flag(int, "Keep this channel alone. Default: all.")},
    ),
    "info": Subcommand(
        "Describe an image or a model, and the device.",
        *({"path?": "An image or a model's folder."}, None, "series json"),
        run=_printing(_show),
    ),
    "demo": Subcommand(
        "Train, detect and score on a synthetic volume.",
        *({}, "A new folder. Default: jaxcell-demo.", "output? minutes brains seed"),
        {"minutes": Flag(float, "Time for training. Default: 0.7.")},
        _demo,
    ),
}
