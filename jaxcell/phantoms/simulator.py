"""A random tissue under a random microscope, varied enough to train on."""

from typing import Any, NamedTuple

import numpy as np

from jaxcell.geometry import Lengths, Shape
from jaxcell.phantoms.canvas import Canvas
from jaxcell.phantoms.cells import populate, shape_cells, stain, visible_centres
from jaxcell.phantoms.clutter import clutter, neuropil, tissue_mask
from jaxcell.phantoms.microscope import bright_field, fluorescence, through_optics

EMPTY_SHARE = 0.04
BRIGHT_FIELD_SHARE = {2: 0.5, 3: 0.05}


class Simulated(NamedTuple):
    """`centres` are in voxels. `dark` is true for a stained bright-field image."""

    image: np.ndarray
    centres: np.ndarray
    dark: bool


def simulate(shape: Shape, voxel_size: Lengths, diameter: float, seed: Any = 0) -> Simulated:
    """A 2D or 3D image. The seed chooses the tissue, the stain, the clutter and the optics.

    >>> image, centres, dark = simulate((20, 64, 64), (3, 1, 1), diameter=9, seed=1)
    >>> image.shape, centres.shape[1]
    ((20, 64, 64), 3)
    """
    canvas = Canvas(tuple(shape), diameter / np.array(voxel_size), np.random.default_rng(seed))
    tissue = tissue_mask(canvas)
    cells = populate(canvas, tissue * (not canvas.chance(EMPTY_SHARE)))
    signal, centres = np.zeros(shape, np.float32), np.empty((0, canvas.ndim))
    if len(cells.radii):
        shapes = shape_cells(canvas, cells)
        signal, centres = stain(canvas, cells, shapes), visible_centres(canvas, cells, shapes)
    signal = np.maximum(signal, tissue * clutter(canvas, cells.centres))
    if canvas.ndim == 2 and canvas.chance(0.3):
        signal += tissue * _out_of_focus_cells(canvas, tissue) * np.exp(-signal)
    dark = canvas.chance(BRIGHT_FIELD_SHARE[canvas.ndim])
    roughness = canvas.log_between(0.1, 0.8) if dark else canvas.log_between(0.3, 1.8)
    image = through_optics(canvas, signal + tissue * neuropil(canvas, roughness))
    return Simulated((bright_field if dark else fluorescence)(canvas, image), centres, dark)


def _out_of_focus_cells(canvas: Canvas, tissue: np.ndarray) -> np.ndarray:
    """Cells deeper in a section, too faint and blurred to be counted."""
    centres = populate(canvas, tissue).centres[::3]
    heights = canvas.rng.uniform(0, canvas.between(0.05, 0.22), len(centres))
    return canvas.splat(centres, heights, canvas.between(0.25, 0.5))
