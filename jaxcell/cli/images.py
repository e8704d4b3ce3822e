"""Commands that take an image."""

from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

import jaxcell
from jaxcell import heap
from jaxcell.cli.options import (
    AsJson,
    Axes,
    BackgroundChannel,
    Centres,
    Channel,
    Dark,
    Diameter,
    DryRun,
    Image,
    Level,
    MarkerOrigin,
    Memory,
    ModelName,
    Probability,
    Scheduler,
    Scratch,
    Seed,
    ShardName,
    Table,
    Threshold,
    Time,
    TissueMask,
    VoxelSize,
    output_option,
    show,
)

app = typer.Typer()

FORMAT_HELP = (
    "For points, where a suffix has several: napari, fiji or imaris (.csv), bcfind (.marker), "
    "cellfinder or stereo-investigator (.xml)."
)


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
    background_channel: BackgroundChannel = None,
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
    background_channel: BackgroundChannel = None,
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

        heap.use_huge_pages(memory := Budget.of(options["memory"]).memory)
        heap.return_freed_memory_near(memory)
    if dry_run:
        own = ("labels", "outlines", "growth")
        show(jaxcell.dry_run(**{k: v for k, v in options.items() if k not in own}), as_json=False)
    else:
        getattr(jaxcell, function)(**options)


@app.command()
def convert(
    source: Annotated[str, Argument(help="An image, or a file of points.")],
    target: Annotated[Path, Argument(help="A new .ome.zarr folder, or a file for the points.")],
    voxel_size: VoxelSize = None,
    axes: Axes = None,
    channel: Annotated[int | None, Option(help="Keep this channel alone. Default: all.")] = None,
    level: Level = 0,
    time: Annotated[int | None, Option(help="Keep this time point alone, from 0.")] = None,
    memory: Memory = None,
    scratch: Scratch = None,
    format: Annotated[str | None, Option(help=FORMAT_HELP)] = None,
    image: Annotated[str | None, Option(help="The image that the points lie in.")] = None,
    unit: Annotated[str | None, Option(help="um or px, where a table does not say.")] = None,
    corner: Annotated[
        str | None, Option(metavar="Z,Y,X", help="The image's place on the stage, in µm.")
    ] = None,
    type: Annotated[str | None, Option(help="Keep this class of markers alone.")] = None,
    marker_origin: MarkerOrigin = None,
) -> None:
    """Write an image as an OME-Zarr pyramid, or points in another format."""
    jaxcell.convert(**locals())


@app.command()
def info(
    path: Annotated[str | None, Argument(help="An image or a model's folder.")] = None,
    as_json: AsJson = False,
) -> None:
    """Describe an image or a model, and the device."""
    show(jaxcell.info(path), as_json)


@app.command()
def demo(
    output: Annotated[Path | None, output_option("A new folder. Default: jaxcell-demo.")] = None,
    minutes: Annotated[float, Option(help="Time for training.")] = 0.7,
    brains: Annotated[bool, Option("--brains", help="Only simulate a small cohort.")] = False,
    seed: Seed = 0,
) -> None:
    """Train, detect and score on a synthetic volume."""
    if brains:
        jaxcell.demo_brains(output, seed=seed)
        return
    scores = jaxcell.demo(output, minutes=minutes, seed=seed)
    print(f"F1 {scores.f1:.3f} (precision {scores.precision:.3f}, recall {scores.recall:.3f})")
    print(f"{scores.tp + scores.fp} cells found, of {scores.tp + scores.fn}")
