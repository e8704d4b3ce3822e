"""What a sample holds that is not a cell."""

from functools import partial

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
    canvas: Canvas,
    starts: np.ndarray,
    length: float,
    width: float,
    taper: float,
    tangled: bool = False,
) -> np.ndarray:
    """Wandering tubes of height up to 1, which fade by `taper` and are beaded."""
    rng, along = canvas.rng, np.arange(0, length, FIBRE_STEP)
    headings = canvas.directions(len(starts)) + canvas.directions(1) * (
        0 if tangled else canvas.between(0, 3)
    )
    bend = canvas.between(0.1, 0.35) if tangled else canvas.between(0.01, 0.1)
    bends = rng.normal(0, bend, (len(starts), len(along), canvas.ndim))
    steps = headings[:, None] + bends.cumsum(axis=1)
    steps *= FIBRE_STEP * canvas.cell / np.linalg.norm(steps, axis=2, keepdims=True)
    heights = rng.uniform(0.3, 1, (len(starts), 1)) * np.exp(-taper * along / length)
    beads = np.sin(along * canvas.between(2, 8) + rng.uniform(0, 7, (len(starts), 1)))
    heights *= (
        (1 + canvas.between(0, 0.3) * beads) * FIBRE_STEP / max(2.5 * width, 1 / canvas.cell.max())
    )
    points = starts[:, None] + steps.cumsum(axis=1)
    return canvas.splat(points.reshape(-1, canvas.ndim), heights.ravel(), width)


def _anywhere(canvas: Canvas, density: float) -> np.ndarray:
    count = canvas.rng.poisson(density * canvas.room)
    return canvas.rng.uniform(-0.2, 1.1, (count, canvas.ndim)) * canvas.shape


def processes(canvas: Canvas, cells: np.ndarray, is_stained: bool) -> np.ndarray:
    """Of glia: thick ones from each soma, and a swollen mesh from somata that lie elsewhere."""
    rng = canvas.rng
    starts = np.repeat(cells, rng.integers(2, 6, len(cells)), axis=0)
    own = fibres(canvas, starts, canvas.between(1.5, 4), canvas.between(0.07, 0.15), 1.2, True)
    crowd = canvas.log_between(*(1, 8) if is_stained else (0.2, 4)) / (canvas.ndim - 1) ** 2
    mesh = fibres(
        canvas,
        _anywhere(canvas, crowd),
        canvas.between(0.8, 3),
        canvas.between(0.06, 0.15),
        0.5,
        True,
    )
    if is_stained:  # most processes cross a thin section, and show as grains
        grains = _anywhere(canvas, canvas.log_between(0.3, 6))
        mesh += canvas.splat(grains, rng.exponential(0.7, len(grains)), canvas.between(0.08, 0.15))
    mesh *= np.exp(canvas.between(0.1, 0.5) * canvas.field(canvas.between(0.4, 1)))
    thick, thin = canvas.between(0.4, 1), canvas.between(0.15, 0.7) + (0.25 if is_stained else 0)
    mesh = np.tanh(mesh)
    if is_stained and canvas.chance(0.65):
        share = canvas.between(0.5, 1)
        mesh = np.maximum(share * _felt(canvas), (1.3 - share) * mesh)
    mesh = np.maximum(thick * np.tanh(1.5 * own), thin * mesh)
    if is_stained:  # where processes cross or swell, the stain is nearly as deep as a soma's
        knots = _anywhere(canvas, canvas.log_between(0.1, 1.5))
        heights = canvas.between(0.3, 0.9) * rng.random(len(knots))
        mesh += (1 - mesh).clip(0) * np.tanh(
            1.5 * canvas.splat(knots, heights, canvas.between(0.1, 0.2))
        )
    return mesh


def _felt(canvas: Canvas) -> np.ndarray:
    """Processes too many and fine to follow: a net of ridges, with knots, from 0 to 1."""
    scale = canvas.log_between(0.25, 0.65)
    ridges = np.exp(-((canvas.field(2 * scale) / canvas.between(0.35, 0.8)) ** 2))
    felt = canvas.between(0, 2) * ridges + canvas.field(scale) + 0.4 * canvas.field(3 * scale)
    return special.expit(canvas.between(0.7, 1.7) * (felt - canvas.between(0.7, 2)))


def puncta(canvas: Canvas) -> np.ndarray:
    """Dim spots, smaller than any cell: cut dendrites, boutons and blurred granules."""
    spots = _anywhere(canvas, canvas.log_between(0.05, 1.2))
    heights = canvas.rng.exponential(canvas.log_between(0.06, 0.25), len(spots))
    return canvas.splat(spots, np.minimum(heights, 0.7), canvas.between(0.09, 0.19))


def negative_nuclei(canvas: Canvas, centres: np.ndarray, most: float) -> np.ndarray:
    """Nuclei that only glow faintly or take up a counterstain, at `most` this bright."""
    heights = most * canvas.rng.uniform(canvas.between(0, 0.6), 1, len(centres))
    if canvas.chance(0.5):
        return np.minimum(canvas.splat(centres, heights, canvas.between(0.18, 0.4)), most)
    sigma = canvas.between(0.25, 0.4)
    cover = canvas.splat(centres, np.ones(len(centres)), sigma)
    own = canvas.splat(centres, heights, sigma) / np.maximum(cover, 1e-3)
    return own * special.expit(12 * (cover - 0.45))


def clutter(canvas: Canvas, cells: np.ndarray, is_stained: bool) -> np.ndarray:
    """Neurites, passing fibres, vessels and lipofuscin, in units of a cell's brightness."""
    rng, image = canvas.rng, np.zeros(canvas.shape, np.float32)
    anywhere = partial(_anywhere, canvas)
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
    if canvas.chance(0.25 if is_stained else 0.45):
        specks = anywhere(canvas.log_between(0.01, 0.8))
        if canvas.chance(0.4):  # granules huddle in the cytoplasm of an unstained cell
            specks = np.repeat(specks, rng.geometric(0.6, len(specks)), axis=0)
            specks += 0.3 * rng.normal(size=specks.shape) * canvas.cell
        heights = rng.exponential(canvas.log_between(0.1, 0.6 if is_stained else 1.6), len(specks))
        image += canvas.splat(specks, heights, canvas.between(0.03, 0.07 if is_stained else 0.11))
    return image


def neuropil(canvas: Canvas, level: float, roughness: float) -> np.ndarray:
    """The tissue's own uneven signal, in units of a cell's brightness, with dark holes."""
    rng = canvas.rng
    texture = np.zeros(canvas.shape, np.float32)
    fine, cell_sized = canvas.log_between(0.2, 0.6), canvas.log_between(0.6, 1.6)
    for scale, most in (fine, 0.12), (cell_sized, 0.09), (4, 0.25):
        field = canvas.field(scale)
        if canvas.chance(0.4):  # lumpy, as dim processes are
            field = (np.exp(0.4 * field) - 1) / 0.4
        texture += most * roughness * rng.random() * field
    shade = np.zeros(canvas.shape, np.float32)
    if canvas.chance(0.35):  # unstained cells, and vessels in cross-section
        holes = _anywhere(canvas, canvas.log_between(0.01, 0.5))
        shade += canvas.splat(holes, np.ones(len(holes)), canvas.between(0.2, 0.45))
    if canvas.chance(0.15):
        vessels = _anywhere(canvas, canvas.log_between(0.002, 0.03))
        shade += fibres(canvas, vessels, 12, canvas.between(0.1, 0.4), 0)
    shade = special.expit(12 * (shade - 0.45)) if canvas.chance(0.5) else np.tanh(1.5 * shade)
    return np.maximum(level + texture, 0) * (1 - canvas.between(0.1, 0.85) * shade)
