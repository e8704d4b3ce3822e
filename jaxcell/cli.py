"""The `jaxcell` command. Each subcommand calls the public function of the same name."""

import json
import logging
import sys
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

import jaxcell
from jaxcell import heap
from jaxcell.errors import InputError
from jaxcell.progress import aligned, log

app = typer.Typer(
    help="Find every cell in a microscope image. Axes are z,y,x and lengths are µm.",
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)

DataDir = Annotated[Path, Argument(help="Images, each with a points file of the same stem.")]
VoxelSize = Annotated[str | None, Option(metavar="Z,Y,X", help="In µm. Default: from the file.")]
Diameter = Annotated[float | None, Option(help="A typical cell's diameter in µm.")]
Dark = Annotated[bool | None, Option("--dark/--bright", help="Cells against their background.")]
Axes = Annotated[str | None, Option(help="The stored axes, such as zcyx. Default: from the file.")]
Channel = Annotated[int | None, Option(help="The channel with the cells, from 0.")]
MarkerOrigin = Annotated[int | None, Option(help="Whether .marker files count from 0 or 1.")]
ModelName = Annotated[str | None, Option(help="A model's folder, or 'none'. Default: bundled.")]
Image = Annotated[str, Argument(help="An image's file, folder or URL; or a folder of planes.")]
Level = Annotated[int, Option(help="The level of a pyramid; 0 is the finest.")]
Time = Annotated[int | None, Option(help="The time point, from 0.")]
Memory = Annotated[str | None, Option(metavar="SIZE", help="Such as 8GB. Default: half of all.")]
Scratch = Annotated[Path | None, Option(help="For temporary data. Default: beside the output.")]
Seed = Annotated[int, Option(help="Seeds all that is random.")]
TrainingSeed = Annotated[int | None, Option(help="Seeds all that is random. Default: 0.")]
Steps = Annotated[int | None, Option(help="Instead of --minutes: repeats exactly.")]
FineTune = Annotated[
    bool | None, Option("--fine-tune/--scratch", help="From the bundled model, or not.")
]
Config = Annotated[Path | None, Option(help="A TOML recipe. Options override it.")]
Border = Annotated[str | None, Option(metavar="Z,Y,X", help="Leave out these µm at each face.")]
ARCH_HELP = (
    "compact (the default), unet, resunet, se-unet, eca-unet, attention-unet, mixture, "
    "multiscale-fcrn, multiscale-cnn, fcrn, unet++, classic-unet, or package.module:Class."
)
Table = Annotated[
    Path, Option("--output", "-o", help="A .csv or .parquet file; a folder for a folder of images.")
]
Threshold = Annotated[float | None, Option(help="The least score of a cell.")]
Centres = Annotated[str | None, Option(help="dog, components or min-max. Default: the model's.")]
TissueMask = Annotated[str | None, Option(help="An image of any resolution, or 'auto'.")]
Probability = Annotated[Path | None, Option(help="Save the map as this .ome.zarr.")]
ShardName = Annotated[str | None, Option(metavar="I/N", help="Do one job of an array.")]
Scheduler = Annotated[str | None, Option(help="A dask scheduler's address.")]
DryRun = Annotated[bool, Option("--dry-run", help="Print the plan of the search, and stop.")]
AsJson = Annotated[bool, Option("--json", help="Print JSON.")]


def _output(what: str) -> Any:
    return Option("--output", "-o", help=what)


@app.callback()
def before_any_command(
    imports: Annotated[
        list[str] | None,
        Option("--import", metavar="MODULE", help="Import the Python module of your own network."),
    ] = None,
) -> None:
    for name in imports or []:
        from jaxcell.nets.own import import_named

        import_named(name)


@app.command()
def detect(
    context: typer.Context,
    image: Image,
    output: Table,
    model: ModelName = None,
    voxel_size: VoxelSize = None,
    diameter: Diameter = None,
    dark: Dark = None,
    threshold: Threshold = None,
    centres: Centres = None,
    axes: Axes = None,
    channel: Channel = None,
    level: Level = 0,
    time: Time = None,
    mask: TissueMask = None,
    probability: Probability = None,
    memory: Memory = None,
    scratch: Scratch = None,
    shard: ShardName = None,
    scheduler: Scheduler = None,
    dry_run: DryRun = False,
) -> None:
    """Find the cells in an image. If it is stopped, the same command continues."""
    _search("detect", **locals())


@app.command()
def segment(
    context: typer.Context,
    image: Image,
    output: Table,
    labels: Annotated[Path | None, Option(help="Save a label image: .tif or .ome.zarr.")] = None,
    outlines: Annotated[Path | None, Option(help="Save a .geojson file for QuPath.")] = None,
    growth: Annotated[str, Option(help="competitive or watershed.")] = "competitive",
    model: ModelName = None,
    voxel_size: VoxelSize = None,
    diameter: Diameter = None,
    dark: Dark = None,
    threshold: Threshold = None,
    centres: Centres = None,
    axes: Axes = None,
    channel: Channel = None,
    level: Level = 0,
    time: Time = None,
    mask: TissueMask = None,
    probability: Probability = None,
    memory: Memory = None,
    scratch: Scratch = None,
    shard: ShardName = None,
    scheduler: Scheduler = None,
    dry_run: DryRun = False,
) -> None:
    """Find the cells, outline them, and measure their size, shape and colour."""
    _search("segment", **locals())


def _search(function: str, context: typer.Context, dry_run: bool, **options: Any) -> None:
    if context.obj:  # not in training, whose small buffers are slower on one heap
        heap.keep_freed_memory()
        from jaxcell.blockwise import Budget

        heap.return_freed_memory_near(Budget.of(options["memory"]).memory)
    if dry_run:
        own = ("labels", "outlines", "growth")
        _show(jaxcell.dry_run(**{k: v for k, v in options.items() if k not in own}), as_json=False)
    else:
        getattr(jaxcell, function)(**options)


@app.command("map")
def map_cells(
    cells: Annotated[Path, Argument(help="A table of cells.")],
    output: Annotated[Path, _output("A .tif file for the map.")],
    value: Annotated[str, Option(help="count, density, or a column to average.")] = "density",
    bin_size: Annotated[str, Option("--bin", metavar="Z,Y,X", help="In µm.")] = "100",
    figure: Annotated[Path | None, Option(help=".png, .pdf or .svg. Default: beside it.")] = None,
    voxel_size: VoxelSize = None,
) -> None:
    """Map the cells' number, density or any descriptor on a grid."""
    jaxcell.map(**locals())


@app.command()
def convert(
    source: Image,
    target: Annotated[Path, Argument(help="A new folder whose name ends in .ome.zarr.")],
    voxel_size: VoxelSize = None,
    axes: Axes = None,
    channel: Annotated[int | None, Option(help="Keep this channel alone. Default: all.")] = None,
    level: Level = 0,
    time: Annotated[int | None, Option(help="Keep this time point alone. Default: all.")] = None,
    memory: Memory = None,
    scratch: Scratch = None,
) -> None:
    """Write an image as a sharded OME-Zarr pyramid. If it is stopped, it too continues."""
    jaxcell.convert(**locals())


@app.command()
def train(
    data: DataDir,
    output: Annotated[Path, _output("The folder for the model.")],
    voxel_size: VoxelSize = None,
    diameter: Diameter = None,
    minutes: Annotated[float | None, Option(help="Time for the whole command. Default: 2.")] = None,
    steps: Steps = None,
    seed: TrainingSeed = None,
    arch: Annotated[str | None, Option(help=ARCH_HELP)] = None,
    fine_tune: FineTune = None,
    masks: Annotated[
        bool | None, Option(help="Learn outlines from _labels images. Default: in 2D.")
    ] = None,
    config: Config = None,
    dark: Dark = None,
    axes: Axes = None,
    channel: Channel = None,
    marker_origin: MarkerOrigin = None,
    memory: Memory = None,
) -> None:
    """Train a model on clicked points. If it is stopped, the same command continues."""
    jaxcell.train(**locals())


@app.command()
def crossval(
    data: Annotated[Path, Argument(help="Labelled images, or a folder of them for each group.")],
    output: Annotated[Path | None, _output("A .csv file for the table.")] = None,
    folds: Annotated[int | None, Option(help="Default: one for each group, or else 5.")] = None,
    groups: Annotated[Path | None, Option(help="A table with columns image and group.")] = None,
    arch: Annotated[list[str] | None, Option(help=f"{ARCH_HELP} Several: a,b.")] = None,
    max_distance: Annotated[float | None, Option(help="In µm. Default: a cell's radius.")] = None,
    border: Border = None,
    models: Annotated[Path | None, Option(help="Keep each fold's model in this folder.")] = None,
    voxel_size: VoxelSize = None,
    diameter: Diameter = None,
    minutes: Annotated[float | None, Option(help="Time for each model. Default: 2.")] = None,
    steps: Steps = None,
    seed: TrainingSeed = None,
    fine_tune: FineTune = None,
    config: Config = None,
    dark: Dark = None,
    axes: Axes = None,
    channel: Channel = None,
    marker_origin: MarkerOrigin = None,
    memory: Memory = None,
    as_json: AsJson = False,
) -> None:
    """Train without each fold or group in turn, and score on it. If stopped, it continues."""
    options = {name: value for name, value in locals().items() if name != "as_json"}
    table = jaxcell.crossval(**options)
    print(json.dumps(table.rows) if as_json else table)


@app.command()
def tune(
    model: Annotated[Path, Argument(help="A model's folder.")],
    data: DataDir,
    output: Annotated[Path | None, _output("Save a copy here. Default: update the card.")] = None,
    voxel_size: VoxelSize = None,
    max_distance: Annotated[float | None, Option(help="In µm. Default: a cell's radius.")] = None,
    trials: Annotated[int, Option(help="Steps of the search.")] = 50,
    seed: Seed = 0,
    axes: Axes = None,
    channel: Channel = None,
    marker_origin: MarkerOrigin = None,
) -> None:
    """Tune a model's detector on labelled images."""
    jaxcell.tune(**locals())


@app.command()
def suggest(
    image: Image,
    output: Annotated[Path, _output("The folder to add the crops and their points to.")],
    count: Annotated[int, Option(help="How many crops.")] = 4,
    model: ModelName = None,
    voxel_size: VoxelSize = None,
    diameter: Diameter = None,
    dark: Dark = None,
    axes: Axes = None,
    channel: Channel = None,
) -> None:
    """Cut out the crops that are most worth labelling next."""
    jaxcell.suggest(**locals())


@app.command()
def pretrain(
    config: Annotated[Path, Argument(help="A TOML recipe, such as configs/bundled-3d.toml.")],
    output: Annotated[Path, _output("The folder for the model.")],
) -> None:
    """Train a general model on simulated images."""
    jaxcell.pretrain(**locals())


@app.command()
def evaluate(
    found: Annotated[Path, Argument(help="A points file, a label image, or a folder.")],
    truth: Annotated[Path, Argument(help="The true points or labels, likewise.")],
    max_distance: Annotated[float, Option(help="How far apart a pair may be, in µm.")],
    voxel_size: VoxelSize = None,
    regions: Annotated[Path | None, Option(help="Boxes or a mask: score only there.")] = None,
    border: Border = None,
    curve: Annotated[
        Path | None, Option(help="Save the precision-recall curve: .csv, .png, .pdf or .svg.")
    ] = None,
    by_image: Annotated[bool, Option("--by-image", help="Each image's scores too.")] = False,
    groups: Annotated[Path | None, Option(help="Each region's: a table of image, region.")] = None,
    marker_origin: MarkerOrigin = None,
    as_json: AsJson = False,
) -> None:
    """Score detections and outlines against true points and masks."""
    options = {name: value for name, value in locals().items() if name != "as_json"}
    _show(jaxcell.evaluate(**options).as_dict(), as_json)


@app.command()
def info(
    path: Annotated[str | None, Argument(help="An image or a model's folder.")] = None,
    as_json: AsJson = False,
) -> None:
    """Describe an image or a model, and the device."""
    _show(jaxcell.info(path), as_json)


@app.command()
def demo(
    output: Annotated[Path | None, _output("A new folder. Default: jaxcell-demo.")] = None,
    minutes: Annotated[float, Option(help="Time for training.")] = 0.7,
    seed: Seed = 0,
) -> None:
    """Train, detect and score on a synthetic volume."""
    scores = jaxcell.demo(output, minutes=minutes, seed=seed)
    print(f"F1 {scores.f1:.3f} (precision {scores.precision:.3f}, recall {scores.recall:.3f})")


def _show(facts: dict[str, Any], as_json: bool) -> None:
    if as_json:
        print(json.dumps(facts))
        return
    regions = facts.pop("regions", {})
    summaries = [{"region": name, **facts.pop(name)} for name in ("mean", "sd") if name in facts]
    width = max(14, 1 + max(map(len, facts)))
    for name, value in facts.items():
        print(name.ljust(width) + (f"{value:.4f}" if isinstance(value, float) else str(value)))
    if regions:
        rows = [{"region": name, **scores} for name, scores in regions.items()]
        print(f"\n{aligned(list(rows[0]), rows + summaries)}")


def run() -> None:
    """The entry point of a process that is all ours."""
    sys.exit(main(owns_process=True))


def main(args: list[str] | None = None, owns_process: bool = False) -> int:
    """Run the command and return its exit status: 2 for a user's mistake."""
    handler = logging.StreamHandler()
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    log.propagate = False
    # What tifffile logs about a damaged file, our own error says in one line.
    logging.getLogger("tifffile").setLevel(logging.CRITICAL)
    args = sys.argv[1:] if args is None else args
    try:
        options = {"prog_name": "jaxcell", "standalone_mode": False, "obj": owns_process}
        return app(args or ["--help"], **options) or 0
    except InputError as error:
        print(f"Error: {error}", file=sys.stderr)
    except typer.TyperException as error:
        print(f"Error: {error.format_message()} See jaxcell --help.", file=sys.stderr)
    finally:
        log.removeHandler(handler)
        log.propagate = True
    return 2
