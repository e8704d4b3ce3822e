"""`jaxcell demo`."""

from pathlib import Path
from typing import cast

import numpy as np
from matplotlib.figure import Figure

from jaxcell._core import Cells, PathLike, log
from jaxcell.atlas.simulated_study import ORIENTATION, write_study
from jaxcell.commands.detect import detect
from jaxcell.commands.evaluate import evaluate
from jaxcell.commands.report import report
from jaxcell.commands.train import train
from jaxcell.io import Output
from jaxcell.io.annotated import write_labelled
from jaxcell.metrics import Scores
from jaxcell.phantoms import make_phantom
from jaxcell.reporting.cell_figures import plot_cells
from jaxcell.reporting.style import encoded

SHAPE, VOXEL_SIZE, DIAMETER, CELLS = (40, 160, 160), (2.0, 0.8, 0.8), 10.0, 450


def demo(output: PathLike | None = None, *, minutes: float = 0.7, seed: int = 0) -> Scores:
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
    axes = plot_cells(cells, image, None, Figure((9, 9)).subplots(), truth)
    axes.set_title(f"Found (circles) and true (crosses) cells in the middle. F1 {scores.f1:.3f}")
    Output(folder / "result.png", "figure").write(encoded(cast(Figure, axes.figure)))
    report(folder / "cells.csv", folder / "report.html", truth=truth, max_distance=DIAMETER / 2)
    return scores


def demo_brains(output: PathLike | None = None, *, seed: int = 0) -> Path:
    """Write a simulated atlas, two groups of brains, their true cells, a sheet and a study.toml."""
    write_study(folder := _new_folder(output, "jaxcell-brains"), seed)
    log.info(
        "Saved an atlas, brains of orientation %s and a sample sheet in %s", ORIENTATION, folder
    )
    return folder


def _new_folder(output: PathLike | None, name: str) -> Path:
    folder, number = Path(name if output is None else output), 1
    while output is None and folder.exists():
        number += 1
        folder = Path(f"{name}-{number}")
    Output(folder, "demonstration")
    return folder


def _write_phantom(folder: Path, seed: int) -> tuple[Path, np.ndarray]:
    image, centres = make_phantom(SHAPE, VOXEL_SIZE, DIAMETER, CELLS, seed)
    write_labelled(folder / "phantom.tif", image, VOXEL_SIZE, centres)
    return folder / "phantom.tif", centres
