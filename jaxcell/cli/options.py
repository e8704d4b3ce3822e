"""Options that several commands take, and how they print."""

import json
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from jaxcell.progress import aligned

DataDir = Annotated[Path, Argument(help="Images, each with a points file of the same stem.")]
VoxelSize = Annotated[str | None, Option(metavar="Z,Y,X", help="In µm. Default: from the file.")]
Diameter = Annotated[float | None, Option(help="A typical cell's diameter in µm.")]
Dark = Annotated[bool | None, Option("--dark/--bright", help="Cells against their background.")]
Axes = Annotated[str | None, Option(help="The stored axes, such as zcyx. Default: from the file.")]
Channel = Annotated[
    str | None, Option(metavar="N,N", help="Those with the cells, from 0. Default: the model's.")
]
BackgroundChannel = Annotated[int | None, Option(help="The channel with autofluorescence alone.")]
Checked = Annotated[
    bool, Option("--checked", help="Suggested points that are unchanged were seen to be right.")
]
MarkerOrigin = Annotated[int | None, Option(help="Whether Vaa3D's files count from 0 or 1.")]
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


def output_option(what: str) -> Any:
    return Option("--output", "-o", help=what)


def show(facts: dict[str, Any], as_json: bool) -> None:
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
