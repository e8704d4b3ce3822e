"""What a sample holds that is not a cell."""

import numpy as np
from scipy import special

from jaxcell.phantoms.canvas import Canvas

FIBRE_STEP = 0.06


def tissue_mask(canvas: Canvas) -> np.ndarray:
    """1 in tissue and 0 outside it, with a sharp or a soft edge."""
    if canvas.chance(0.7):
        return np.ones(canvas.shape, np.float32)
    inside = canvas.field(canvas.log_between(10, 30))
    return special.expit(
        (inside - np.quantile(inside.ravel()[::97], canvas.between(0.1, 0.7)))
        * canvas.log_between(8, 100)
    ).astype(np.float32)


def fibres(
    canvas: Canvas, starts: np.ndarray, length: float, width: float, taper: float
) -> np.ndarray:
    """Wandering tubes of height up to 1, which fade by `taper` and are beaded."""
    rng, along = canvas.rng, np.arange(0, length, FIBRE_STEP)
    headings = canvas.directions(len(starts)) + canvas.directions(1) * canvas.between(0, 3)
    bends = rng.normal(0, canvas.between(0.01, 0.1), (len(starts), len(along), canvas.ndim))
    steps = headings[:, None] + bends.cumsum(axis=1)
    steps *= FIBRE_STEP * canvas.cell / np.linalg.norm(steps, axis=2, keepdims=True)
    heights = rng.uniform(0.3, 1, (len(starts), 1)) * np.exp(-taper * along / length)
    beads = np.sin(along * canvas.between(2, 8) + rng.uniform(0, 7, (len(starts), 1)))
    heights *= (
        (1 + canvas.between(0, 0.3) * beads) * FIBRE_STEP / max(2.5 * width, 1 / canvas.cell.max())
    )
    points = starts[:, None] + steps.cumsum(axis=1)
    return canvas.splat(points.reshape(-1, canvas.ndim), heights.ravel(), width)


def clutter(canvas: Canvas, cells: np.ndarray) -> np.ndarray:
    """Neurites, passing fibres, vessels and specks, in units of a cell's brightness."""
    rng, image = canvas.rng, np.zeros(canvas.shape, np.float32)

    def anywhere(density: float) -> np.ndarray:
        count = rng.poisson(density * canvas.room)
        return rng.uniform(-0.2, 1.1, (count, canvas.ndim)) * canvas.shape

    if len(cells) and canvas.chance(0.4):
        starts = rng.choice(cells, round(len(cells) * canvas.between(0.3, 2.5)))
        neurites = fibres(canvas, starts, canvas.log_between(1, 6), canvas.between(0.05, 0.13), 2)
        image += canvas.log_between(0.3, 1.3) * neurites
    if canvas.chance(0.35):
        passing = fibres(
            canvas, anywhere(canvas.log_between(0.005, 0.15)), 10, canvas.between(0.04, 0.12), 0
        )
        image += canvas.log_between(0.1, 1.2) * passing
    if canvas.chance(0.2):
        vessels = fibres(
            canvas, anywhere(canvas.log_between(0.002, 0.015)), 25, canvas.between(0.13, 0.3), 0
        )
        image += canvas.log_between(0.2, 1.5) * vessels
    if canvas.chance(0.25):
        specks = anywhere(canvas.log_between(0.01, 0.4))
        heights = rng.exponential(canvas.log_between(0.1, 0.6), len(specks))
        image += canvas.splat(specks, heights, canvas.between(0.03, 0.07))
    return image


def neuropil(canvas: Canvas, roughness: float) -> np.ndarray:
    """The tissue's own uneven signal, in units of a cell's brightness, with unstained cells."""
    rng, level = canvas.rng, canvas.log_between(0.03, 2.5)
    texture = np.zeros(canvas.shape, np.float32)
    fine, cell_sized = canvas.log_between(0.2, 0.6), canvas.log_between(0.6, 1.6)
    for scale, most in (fine, 0.12), (cell_sized, 0.09), (4, 0.25):
        field = canvas.field(scale)
        if canvas.chance(0.4):  # lumpy, as dim processes are
            field = (np.exp(0.4 * field) - 1) / 0.4
        texture += most * roughness * rng.random() * field
    if canvas.chance(0.3):
        holes = rng.uniform(
            0, canvas.shape, (rng.poisson(canvas.between(0.03, 0.4) * canvas.room), canvas.ndim)
        )
        shade = canvas.splat(holes, np.ones(len(holes)), canvas.between(0.2, 0.35))
        texture -= min(level, roughness * canvas.between(0.1, 0.5)) * np.tanh(1.5 * shade)
    return np.maximum(level + texture, 0)
