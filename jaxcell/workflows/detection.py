"""`jaxcell detect`."""

import time
from dataclasses import asdict, replace
from importlib.metadata import version
from pathlib import Path
from typing import Any

from jaxcell.detection import Model, find_cells
from jaxcell.detection.model import BUNDLED
from jaxcell.errors import InputError
from jaxcell.geometry import positive
from jaxcell.io import Volume, open_image
from jaxcell.io.folders import images_in, stem
from jaxcell.io.images import is_image, is_path
from jaxcell.io.outputs import check_writable
from jaxcell.io.points import is_as_detected, read_record, record_path, write_cells
from jaxcell.points import Cells
from jaxcell.progress import duration, log
from jaxcell.workflows.models import choose_model


def detect(
    image: Any,
    output: str | Path | None = None,
    *,
    model: str | Path | Model | None = None,
    voxel_size: Any = None,
    diameter: float | None = None,
    dark: bool | None = None,
    threshold: float | None = None,
    axes: str | None = None,
    channel: int | None = None,
) -> Cells | dict[str, Cells]:
    """Find the cells in a path or array, and write them to the CSV file `output`.

    `model` is a model, its folder, or "none" for the blob detector alone; by default the bundled
    model runs, and guesses `diameter` and `dark` if need be. These two and `threshold` override a
    trained model's. A folder of images gives a dict by stem, and `output` is then a folder.
    """
    is_folder = is_path(image) and Path(image).is_dir() and not is_image(Path(image))
    images = images_in(Path(image)) if is_folder else {"": image}
    volumes = {name: open_image(each, voxel_size, axes, channel) for name, each in images.items()}
    tables = {}
    if output is not None:
        tables = {name: Path(output, f"{name}.csv" if is_folder else "") for name in images}
        for name, table in tables.items():
            _check_table_output(table, images[name])
    if threshold is not None:
        positive(threshold, "--threshold")
    network, diameter, dark = choose_model(model, list(volumes.values()), diameter, dark)

    results = {}
    for name, volume in volumes.items():
        start = time.monotonic()
        cells = find_cells(volume, network, diameter, dark, threshold)
        record = {
            "jaxcell": version("jaxcell"),
            "input": str(Path(images[name]).resolve()) if is_path(images[name]) else None,
            "axes": axes,
            "channel": channel,
            "model": _describe(network),
        }
        results[name] = replace(cells, record=record | cells.record)
        _log_result(volume, cells, time.monotonic() - start)
    # Only now, so that an unreadable image leaves no folder that looks complete.
    for name, table in tables.items():
        write_cells(results[name], table)
    return results if is_folder else results[""]


def _describe(model: Model | None) -> dict[str, Any] | None:
    if model is None:
        return None
    card, is_bundled = model.card, model.path and model.path.parent == BUNDLED
    return {
        "path": "bundled" if is_bundled else model.path and str(model.path.resolve()),
        "architecture": asdict(card.architecture),
        "voxel_size": card.voxel_size,
        "diameter": card.diameter,
        "seed": card.training["seed"],
        "steps": card.training["steps"],
    }


def _check_table_output(table: Path, image: Any) -> None:
    source = Path(image).resolve() if is_path(image) else None
    check_writable(table, [source] if source else [])
    if table.suffix.lower() != ".csv" or table.is_dir():
        raise InputError(f"Cannot write {table}: the output is a file whose name ends in .csv.")
    ours = read_record(table)
    if record_path(table).exists() and not ours:
        raise InputError(f"Writing {table} would replace {record_path(table)}. Choose another -o.")
    beside = source and table.resolve().parent == source.parent and stem(table) == stem(source)
    if (beside or ours) and table.exists() and not is_as_detected(table):
        raise InputError(
            f"Writing {table} would replace points that were marked or corrected. "
            "Choose another -o, or delete that file."
        )


def _log_result(volume: Volume, cells: Cells, seconds: float) -> None:
    if len(cells):
        log.info("%s: %d cells in %s", volume.name, len(cells), duration(seconds))
        return
    top, threshold = cells.record["top_score"], cells.record["detector"]["threshold"]
    why = " What passed it was an edge or noise." if top > threshold else ""
    message = "%s: no cells. The top score is %.3g and the threshold %.3g.%s"
    log.warning(message, volume.name, top, threshold, why)
