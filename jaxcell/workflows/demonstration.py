"""`jaxcell demo`."""

from pathlib import Path
from typing import cast

import numpy as np

from jaxcell.errors import InputError
from jaxcell.figures import encoded
from jaxcell.figures.cells import overlay_picture
from jaxcell.io import open_image
from jaxcell.io.labelled import write_labelled
from jaxcell.io.outputs import atomic, check_writable
from jaxcell.metrics import Scores
from jaxcell.phantoms import make_phantom
from jaxcell.points import Cells
from jaxcell.progress import log
from jaxcell.workflows.detection import detect
from jaxcell.workflows.evaluation import evaluate
from jaxcell.workflows.reporting import report
from jaxcell.workflows.simulated_study import ORIENTATION, write_study
from jaxcell.workflows.training import train

SHAPE, VOXEL_SIZE, DIAMETER, CELLS = (40, 160, 160), (2.0, 0.8, 0.8), 10.0, 450


def demo(output: str | Path | None = None, *, minutes: float = 0.7, seed: int = 0) -> Scores:
    """Train on one phantom, detect in another, and save both with the result and its report.

    `output` is a new or empty folder; by default jaxcell-demo, numbered if that exists.
    """
    folder = _new_folder(output, "jaxcell-demo")
    log.info("Making two phantoms of %d cells in %s", CELLS, folder)
    _write_phantom(folder / "train", 2 * abs(seed))
    image, truth = _write_phantom(folder / "test", 2 * abs(seed) + 1)
    model = train(folder / "train", folder / "model", diameter=DIAMETER, minutes=minutes, seed=seed)
    cells = cast(Cells, detect(image, folder / "cells.csv", model=model))
    scores = evaluate(cells, truth, DIAMETER / 2)
    title = f"Found (circles) and true (crosses) cells near the middle plane. F1 {scores.f1:.3f}"
    with atomic(folder / "result.png") as picture:
        picture.write_bytes(encoded(overlay_picture(open_image(image), cells, truth, title)))
    report(folder / "cells.csv", folder / "report.html", truth=truth, max_distance=DIAMETER / 2)
    return scores


def demo_brains(output: str | Path | None = None, *, seed: int = 0) -> Path:
    """Write a simulated atlas, two groups of brains, their true cells and a sample sheet."""
    write_study(folder := _new_folder(output, "jaxcell-brains"), seed)
    log.info(
        "Saved an atlas, brains of orientation %s and a sample sheet in %s", ORIENTATION, folder
    )
    return folder


def _new_folder(output: str | Path | None, name: str) -> Path:
    folder, number = Path(name if output is None else output), 1
    while output is None and folder.exists():
        number += 1
        folder = Path(f"{name}-{number}")
    check_writable(folder)
    if folder.exists() and (folder.is_file() or any(folder.iterdir())):
        raise InputError(f"{folder} exists and is not empty. Choose a new folder with -o.")
    return folder


def _write_phantom(folder: Path, seed: int) -> tuple[Path, np.ndarray]:
    image, centres = make_phantom(SHAPE, VOXEL_SIZE, DIAMETER, CELLS, seed)
    write_labelled(folder / "phantom.tif", image, VOXEL_SIZE, centres)
    return folder / "phantom.tif", centres
