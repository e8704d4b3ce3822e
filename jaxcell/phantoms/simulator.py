"""A random tissue under a random microscope, varied enough to train on."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxcell._core import Lengths, Shape
from jaxcell.phantoms.canvas import Canvas
from jaxcell.phantoms.cells import (
    PACKED,
    SPARSE,
    TILING,
    Population,
    brightness_of,
    populate,
    shape_cells,
    stain,
    visible_centres,
)
from jaxcell.phantoms.clutter import (
    clutter,
    negative_nuclei,
    neuropil,
    processes,
    puncta,
    tissue_mask,
)
from jaxcell.phantoms.microscope import (
    bright_field,
    fluorescence,
    illuminated,
    smeared_along_z,
    through_optics,
)
from jaxcell.phantoms.plain import Centres, Picture

EMPTY_SHARE = 0.06
# In fluorescence, and in bright field: glia with their processes, and a marker among negatives.
BRANCHED_SHARE, MARKER_SHARE = (0.15, 0.27), (0.4, 0.12)
BRIGHT_FIELD_SHARE = {2: 0.5, 3: 0.04}
# Over the tissue's own light, a cell adds at least the first share, and a negative one the second.
FAINTEST_CELL, BRIGHTEST_NEGATIVE = 1.25, 0.42
# Of a usual cell's optical density.
COUNTERSTAIN = 0.19
# Of stained sections: those that may have been cut out along a drawn outline, onto white.
CUT_OUT_SHARE = 0.4
# A thinner cell is drawn on finer planes, which are then averaged.
LEAST_PLANES = 2.0
# Only where there are so few cells in the room of one can long smears be told apart.
FEW_CELLS, SMEARED_SHARE = 0.12, 0.3


class Simulated(NamedTuple):
    """`centres` are in voxels. `dark` is true for a stained bright-field image."""

    image: Picture
    centres: Centres
    dark: bool


def simulate(
    shape: Shape,
    voxel_size: Lengths,
    diameter: float,
    seed: int | Sequence[int] | np.random.Generator = 0,
    dark: bool | None = None,
) -> Simulated:
    """A 2D or 3D image of a random tissue, with the centres of its cells.

    Args:
        shape: Of the image.
        voxel_size: In µm.
        diameter: Of a typical cell, in µm.
        seed: Chooses the tissue, the stain, the clutter and the optics.
        dark: True for bright field, and false for fluorescence. By default the seed chooses.

    >>> image, centres, dark = simulate((20, 64, 64), (3, 1, 1), diameter=9, seed=1)
    >>> image.shape, centres.shape[1]
    ((20, 64, 64), 3)
    """
    cell, rng = diameter / np.array(voxel_size), np.random.default_rng(seed)
    finer = np.ones(len(shape), int)
    finer[:-2] = np.ceil(LEAST_PLANES / cell[:-2])
    canvas, fine = Canvas(tuple(shape), cell, rng), Canvas(tuple(shape * finer), cell * finer, rng)
    dark = canvas.chance(BRIGHT_FIELD_SHARE[len(shape)]) if dark is None else dark
    is_branched = canvas.chance(BRANCHED_SHARE[dark])
    signal, centres = _sample(fine, dark, is_branched)
    if len(shape) == 3 and len(centres) < FEW_CELLS * fine.room and canvas.chance(SMEARED_SHARE):
        signal = smeared_along_z(fine, signal)
    image = through_optics(fine, signal).reshape(shape[0], -1, *shape[1:]).mean(axis=1)
    centres = np.clip((centres + 0.5) / finer - 0.5, 0, np.subtract(shape, 1))
    if dark:
        palest = 1.2 if is_branched else 0.17 if len(shape) == 2 else 0.4
        density = canvas.log_between(palest, 5 if is_branched else 1.8)
        image = bright_field(canvas, image, density)
        if len(shape) == 2 and canvas.chance(CUT_OUT_SHARE):
            kept = tissue_mask(canvas) > 0.5
            image[~kept], centres = 255, centres[kept[tuple(np.rint(centres).astype(int).T)]]
        return Simulated(image, centres, dark)
    image = fluorescence(canvas, illuminated(canvas, image), not len(centres))
    return Simulated(image, centres, dark)


def _sample(canvas: Canvas, dark: bool, is_branched: bool) -> tuple[np.ndarray, np.ndarray]:
    """The signal, in units of a usual cell's, and the centres."""
    is_marker = not is_branched and canvas.chance(MARKER_SHARE[dark])
    tissue, level = tissue_mask(canvas), canvas.log_between(0.3 if is_marker else 0.01, 1.6)
    sparse = is_branched or canvas.chance(0.65 if is_marker else 0.1)
    crowd = TILING if dark and is_branched else SPARSE if sparse else PACKED
    holds_cells = np.zeros_like(tissue) if canvas.chance(EMPTY_SHARE) else tissue
    cells = populate(canvas, holds_cells, crowd, has_glia=dark and not is_branched)
    if dark and is_branched:  # people give a size that takes in the roots of the processes
        cells = cells._replace(radii=0.92 * cells.radii)
    signal, centres = np.zeros(canvas.shape, np.float32), np.empty((0, canvas.ndim))
    if len(cells.radii):
        shapes = shape_cells(canvas, cells)
        least: Any = 0.9 if is_branched else 0 if dark else FAINTEST_CELL * level
        if not dark:  # a small spot has to be bright to be no granule
            least = least * np.maximum(0.5 / cells.radii, 1) ** 2
        is_wide = not (dark or is_branched) and canvas.chance(0.6 if sparse else 0.1)
        signal = stain(canvas, cells, shapes, brightness_of(canvas, cells, least, is_wide))
        centres = visible_centres(canvas, cells, shapes)
    others = (
        processes(canvas, cells.centres, dark)
        if is_branched
        else clutter(canvas, cells.centres, dark)
    )
    if is_marker or (is_branched and canvas.chance(0.3)):
        most = canvas.between(0.3, 1) * (COUNTERSTAIN if dark else BRIGHTEST_NEGATIVE * level)
        others += negative_nuclei(canvas, populate(canvas, tissue).centres, most)
    elif canvas.ndim == 2 and canvas.chance(0.3):
        others += _out_of_focus_cells(canvas, tissue) * (1 if dark else min(2 * level, 1))
    if not dark and canvas.chance(0.5 if is_marker else 0.15):
        others += puncta(canvas)
    if not dark and canvas.chance(0.65 if sparse else 0.15):
        others += max(level, 0.2) * _autofluorescent_cells(canvas, populate(canvas, tissue))
    roughness = canvas.log_between(0.1, 0.8) if dark else canvas.log_between(0.1, 1.6)
    ground = neuropil(canvas, min(level, 0.5) if dark else level, roughness)
    return np.maximum(signal, tissue * others) + tissue * ground, centres


def _autofluorescent_cells(canvas: Canvas, cells: Population) -> np.ndarray:
    """Unlabelled cells with a dim, patchy cytoplasm, in units of the tissue's light."""
    if not len(cells.radii):
        return np.zeros(canvas.shape, np.float32)
    cells = cells._replace(radii=cells.radii * canvas.between(0.4, 0.9))
    glow = canvas.rng.exponential(canvas.log_between(0.08, 0.3), len(cells.radii)).clip(0, 0.65)
    light = stain(canvas, cells, shape_cells(canvas, cells), glow)
    grain = canvas.between(0.2, 0.8)
    return light * np.exp(grain * canvas.field(canvas.between(0.2, 0.5)) - grain**2 / 2)


def _out_of_focus_cells(canvas: Canvas, tissue: np.ndarray) -> np.ndarray:
    """Cells deeper in a section, too faint and blurred to be counted."""
    centres = populate(canvas, tissue).centres[::3]
    heights = canvas.rng.uniform(0, canvas.between(0.05, 0.22), len(centres))
    return canvas.splat(centres, heights, canvas.between(0.25, 0.5))
