"""Commands that make and score models."""

import json
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

import jaxcell
from jaxcell.cli.options import (
    ARCH_HELP,
    AsJson,
    Axes,
    BackgroundChannel,
    Border,
    Channel,
    Checked,
    Config,
    Dark,
    DataDir,
    Diameter,
    FineTune,
    Image,
    MarkerOrigin,
    Memory,
    ModelName,
    Seed,
    Steps,
    TrainingSeed,
    VoxelSize,
    output_option,
    show,
)

app = typer.Typer()


@app.command()
def train(
    data: DataDir,
    output: Annotated[Path, output_option("The folder for the model.")],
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
    background_channel: BackgroundChannel = None,
    marker_origin: MarkerOrigin = None,
    checked: Checked = False,
    memory: Memory = None,
) -> None:
    """Train a model on clicked points. If it is stopped, the same command continues."""
    jaxcell.train(**locals())


@app.command()
def crossval(
    data: Annotated[Path, Argument(help="Labelled images, or a folder of them for each group.")],
    output: Annotated[Path | None, output_option("A .csv file for the table.")] = None,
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
    background_channel: BackgroundChannel = None,
    marker_origin: MarkerOrigin = None,
    checked: Checked = False,
    memory: Memory = None,
    as_json: AsJson = False,
) -> None:
    """Train without each fold or group in turn, and score on it. If stopped, it continues."""
    options = {name: value for name, value in locals().items() if name != "as_json"}
    table = jaxcell.crossval(**options)
    print(json.dumps(table.rows) if as_json else table)


@app.command()
def tune(
    model: Annotated[str, Argument(help="A model's folder, or 'bundled'.")],
    data: DataDir,
    output: Annotated[
        Path | None, output_option("Save a copy here. Default: update the card.")
    ] = None,
    voxel_size: VoxelSize = None,
    diameter: Diameter = None,
    dark: Dark = None,
    max_distance: Annotated[float | None, Option(help="In µm. Default: a cell's radius.")] = None,
    trials: Annotated[int, Option(help="Steps of the search.")] = 50,
    seed: Seed = 0,
    axes: Axes = None,
    channel: Channel = None,
    background_channel: BackgroundChannel = None,
    marker_origin: MarkerOrigin = None,
    checked: Checked = False,
) -> None:
    """Tune a model's detector on labelled images, in seconds."""
    if output is None and model.lower() == "bundled" and not Path(model).exists():
        raise jaxcell.InputError("The bundled model stays as it is. Name the tuned one with -o.")
    jaxcell.tune(**locals())


@app.command()
def suggest(
    image: Image,
    output: Annotated[Path, output_option("The folder to add the crops and their points to.")],
    count: Annotated[int, Option(help="How many crops.")] = 4,
    model: ModelName = None,
    voxel_size: VoxelSize = None,
    diameter: Diameter = None,
    dark: Dark = None,
    axes: Axes = None,
    channel: Channel = None,
    background_channel: BackgroundChannel = None,
) -> None:
    """Cut out the crops that are most worth labelling next."""
    jaxcell.suggest(**locals())


@app.command()
def pretrain(
    config: Annotated[Path, Argument(help="A TOML recipe, such as configs/bundled-3d.toml.")],
    output: Annotated[Path, output_option("The folder for the model.")],
    data: Annotated[Path | None, Option(help="The folder of the real sets that it names.")] = None,
) -> None:
    """Train a general model on simulated images, and on real ones if the recipe has any."""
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
    show(jaxcell.evaluate(**options).as_dict(), as_json)
