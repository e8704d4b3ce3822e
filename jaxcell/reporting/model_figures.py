"""The curves and pictures of a training."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from matplotlib.figure import Figure

from jaxcell._core import log
from jaxcell.io.tables import as_csv
from jaxcell.models import Model
from jaxcell.models.storage import EXPERTS_PICTURE, LOSS_PICTURE, LOSS_TABLE
from jaxcell.reporting.style import encoded
from jaxcell.training.fit import LOSS_COLUMNS, Fitted
from jaxcell.training.routing import patches_by_expert

PATCHES_SHOWN = 8


def loss_picture(curve: np.ndarray) -> Figure:
    """From rows of step, loss and validation loss, which is NaN where it was not measured."""
    figure = Figure(figsize=(6, 4), layout="constrained")
    axes = figure.subplots()
    axes.plot(curve[:, 0], curve[:, 1], linewidth=1, label="Training")
    axes.plot(*curve[np.isfinite(curve[:, 2])][:, [0, 2]].T, ".-", label="Validation")
    axes.set(xlabel="Step", ylabel="Cross-entropy", ylim=(0, None))
    axes.legend()
    return figure


def experts_picture(patches: Sequence[np.ndarray]) -> Figure:
    """A row for each expert with some of its patches, projected along z and on one grey scale."""
    flat = [taken.max(axis=1, initial=-np.inf) if taken.ndim == 4 else taken for taken in patches]
    low, high = np.percentile(np.concatenate(flat), [0.5, 99.5])
    figure = Figure(figsize=(PATCHES_SHOWN + 1.5, len(flat) + 0.4))
    figure.suptitle("Patches of the labelled images by their top expert, the surest first")
    height, width = flat[0].shape[1:]
    rows = np.full((len(flat), height + 2, PATCHES_SHOWN, width + 2), np.nan)
    for row, taken in zip(rows, flat, strict=True):
        row[1:-1, : len(taken), 1:-1] = taken[:PATCHES_SHOWN].swapaxes(0, 1)
    axes = figure.add_axes((0.15, 0.01, 0.84, 0.9), frameon=False, xticks=[])
    extent = 0, PATCHES_SHOWN, len(flat) - 0.5, -0.5
    axes.imshow(rows.reshape(-1, rows[0, 0].size), "gray", vmin=low, vmax=high, extent=extent)
    shares = (len(taken) / sum(map(len, flat)) for taken in flat)
    axes.set_yticks(range(len(flat)), [f"Expert {k}: {s:.0%}" for k, s in enumerate(shares, 1)])
    return figure


def with_attachments(fitted: Fitted) -> Model:
    """The model, with the curves and pictures of its training."""
    files = {
        LOSS_TABLE: as_csv(LOSS_COLUMNS, fitted.curve),
        LOSS_PICTURE: encoded(loss_picture(np.array(fitted.curve, float))),
    }
    if fitted.model.card.architecture.experts:
        patches = patches_by_expert(fitted.model, fitted.samples)
        log.info("The experts take %s patches of a sample", ", ".join(str(len(p)) for p in patches))
        files[EXPERTS_PICTURE] = encoded(experts_picture(patches))
    return replace(fitted.model, attachments=files)
