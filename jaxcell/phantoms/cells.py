"""Simulated nuclei and somata: where they lie, their shapes and their staining."""

from typing import NamedTuple

import numpy as np
from scipy import special
from scipy.spatial import KDTree

from jaxcell._core import Box
from jaxcell.phantoms.canvas import Canvas

# A cell that a face of the image cuts is labelled if this share of it shows.
VISIBLE_SHARE = {2: 0.2, 3: 0.3}
# The ranges of cells that are tried in the room of one.
SPARSE, TILING, PACKED = (0.003, 0.12), (0.02, 0.15), (0.1, 2.5)


class Population(NamedTuple):
    """Centres in voxels, and radii in diameters. `small` marks glia among neurons."""

    centres: np.ndarray
    radii: np.ndarray
    small: np.ndarray


def populate(
    canvas: Canvas, tissue: np.ndarray, crowd: tuple[float, float] = PACKED, has_glia: bool = False
) -> Population:
    """A sparse field, clusters, a layer or packed tissue. A general stain also `has_glia`."""
    rng, ndim = canvas.rng, canvas.ndim
    usual = 0.17 if has_glia else 0.06
    size = 0.5 * np.exp(rng.normal(usual, 0.21) if ndim == 2 else rng.normal(0, 0.17))
    tries = canvas.log_between(*crowd)
    crowding = np.float32(1)
    if canvas.chance(0.5):
        field = canvas.field(canvas.log_between(3, 12))
        layout = field - canvas.between(0, 1) if canvas.chance(0.6) else 0.3 - np.abs(field)
        crowding = np.maximum(special.expit(8 * layout), canvas.log_between(0.005, 0.3))
        tries *= 2.5
    count = rng.poisson(tries * canvas.room / (2 * size) ** ndim)
    margin = 0.4 * canvas.cell
    centres = rng.uniform(-margin - 0.5, canvas.shape + margin - 0.5, (count, ndim))
    centres = centres[rng.random(count) < (crowding * tissue)[canvas.voxels_under(centres)]]

    small = rng.random(len(centres)) < canvas.or_zero(
        canvas.between(0.05, 0.4), 0.75 if has_glia else 0.2
    )
    spread = canvas.between(0.05, 0.3 if has_glia else 0.2)
    radii = size * np.exp(spread * rng.normal(size=len(centres)).clip(-2, 2))
    radii *= np.where(
        small,
        canvas.between(0.35 if has_glia else 0.55, 0.7),
        1 + small.sum() / max(len(small), 1) / 2,
    )
    # In a section, cells lie over each other.
    kept = _apart(centres / canvas.cell, radii * canvas.between(0.5 if ndim == 2 else 0.7, 1.05))
    return Population(centres[kept], radii[kept], small[kept])


def _apart(centres: np.ndarray, radii: np.ndarray) -> np.ndarray:
    """A mask of the balls that remain when each in turn removes the later ones that it touches."""
    kept = [True] * len(centres)
    pairs = KDTree(centres).query_pairs(2 * radii.max(initial=0), output_type="ndarray")
    touching = np.linalg.norm(np.diff(centres[pairs], axis=1)[:, 0], axis=1) < radii[pairs].sum(1)
    for first, later in sorted(pairs[touching].tolist()):
        kept[later] &= not kept[first]
    return np.array(kept, bool)


class Territories(NamedTuple):
    """For each voxel its cell, and how far out it lies in that cell and the next: 1 is the rim."""

    owner: np.ndarray
    depth: np.ndarray
    next_depth: np.ndarray


def shape_cells(canvas: Canvas, cells: Population) -> Territories:
    """Ellipsoids, warped and pressed against their neighbours."""
    rng, ndim, count = canvas.rng, canvas.ndim, len(cells.radii)
    stretch = rng.normal(0, canvas.between(0.05, 0.28), (count, ndim, 1)).clip(-0.5, 0.5)
    if canvas.chance(0.2):  # spindles, as in vessel walls and white matter
        is_long = rng.random(count) < canvas.between(0.1, 0.8)
        stretch[is_long] *= 0.3
        stretch[is_long, 0, 0] -= rng.uniform(0.5, 1.65 if ndim == 2 else 1, is_long.sum())
    turns = np.linalg.qr(rng.normal(size=(count, ndim, ndim)))[0]
    common = np.eye(ndim) + canvas.between(0, 0.12) * rng.normal(size=(ndim, ndim)).clip(-2, 2)
    if ndim == 3:
        common[:, 0] /= canvas.log_between(0.8, 1.6)
    to_unit = turns * np.exp(stretch - stretch.mean(axis=1, keepdims=True)) @ common
    to_unit /= cells.radii[:, None, None] * canvas.cell
    reaches = 1.4 * np.linalg.norm(np.linalg.inv(to_unit), axis=2) + 0.5

    warp, scale = canvas.between(0.01, 0.15 if ndim == 2 else 0.06), canvas.between(0.7, 1.3)
    grid = np.indices(canvas.shape, np.float32)
    grid += np.stack([canvas.field(scale) * np.float32(warp * width) for width in canvas.cell])
    grid = np.ascontiguousarray(np.moveaxis(grid, 0, -1))
    owner = np.zeros(canvas.shape, int)
    depth, next_depth = np.full((2, *canvas.shape), 9, np.float32)
    for i, (centre, matrix, reach) in enumerate(zip(cells.centres, to_unit, reaches, strict=True)):
        box = Box.of(centre - reach, centre + reach + 1).clipped(canvas.shape).slices
        squared = np.square((grid[box] - centre) @ matrix.T) @ np.ones(ndim)
        next_depth[box] = np.clip(squared, depth[box], next_depth[box])
        owner[box][squared < depth[box]] = i
        depth[box] = np.minimum(depth[box], squared)
    return Territories(owner, np.sqrt(depth), np.sqrt(next_depth))


def visible_centres(canvas: Canvas, cells: Population, shapes: Territories) -> np.ndarray:
    """The centroid of what shows of each cell, which is where a person would click."""
    inside = np.nonzero(shapes.depth < 1.15)
    weights = np.minimum((1.15 - shapes.depth[inside]) / 0.3, 1)
    sums = np.array(
        [
            np.bincount(shapes.owner[inside], weights * along, len(cells.radii))
            for along in (1, *inside)
        ]
    )
    ball = np.pi if canvas.ndim == 2 else 4 * np.pi / 3
    shown = (
        sums[0] > VISIBLE_SHARE[canvas.ndim] * ball * cells.radii**canvas.ndim * canvas.cell.prod()
    )
    return (sums[1:, shown] / sums[0, shown]).T


def brightness_of(
    canvas: Canvas, cells: Population, least: float | np.ndarray, wide: bool
) -> np.ndarray:
    """Around 1; or if the range is `wide`, as for an activity marker, up to a hundredfold."""
    rng, count = canvas.rng, len(cells.radii)
    logs = canvas.between(0.1, 0.6) * rng.normal(size=count).clip(-1.9, 2.5)
    if wide:
        logs = rng.exponential(canvas.between(0.5, 1.3), count).clip(0, np.log(100)) - 0.5
    return np.maximum(np.exp(logs) * np.where(cells.small, canvas.log_between(0.7, 3), 1), least)


def stain(
    canvas: Canvas, cells: Population, shapes: Territories, brightness: np.ndarray
) -> np.ndarray:
    """The cells' signal: flat or domed, with texture, a hollow nucleus or a nucleolus."""
    rng, count, depth = canvas.rng, len(cells.radii), shapes.depth

    def of_owner(values: np.ndarray) -> np.ndarray:
        return values.astype(np.float32)[shapes.owner]

    def within(distance: np.ndarray, radius: float, softness: float) -> np.ndarray:
        return special.expit((radius - distance) / softness)

    softness = canvas.log_between(0.03, 0.14) * (1 + 0.4 * (canvas.ndim - 2))
    signal = within(depth, 1, softness) * (1 - canvas.between(0, 0.6) * np.minimum(depth, 1) ** 2)
    signal *= 1 + canvas.between(-0.8, 0.7) * within(shapes.next_depth - depth, 0.1, 0.05) * within(
        shapes.next_depth, 1.1, softness
    )
    if canvas.chance(0.35):
        hollow = np.where(cells.small, 0, rng.uniform(0, canvas.between(0.2, 1), count))
        off_centre = depth + 0.12 * canvas.field(1.0)
        signal *= 1 - of_owner(hollow) * within(off_centre, canvas.between(0.45, 0.8), 0.07)
    if canvas.chance(0.4):
        spots = rng.integers(count, size=round(count * canvas.log_between(0.5, 3)))
        offsets = 0.3 * rng.normal(size=(len(spots), canvas.ndim)) * cells.radii[spots, None]
        heights = rng.uniform(0.3, 1, len(spots)) * canvas.between(-0.7, 1.6)
        nucleoli = canvas.splat(
            cells.centres[spots] + offsets * canvas.cell, heights, canvas.between(0.04, 0.09)
        )
        signal = np.maximum(signal + nucleoli * within(depth, 0.9, 0.05), 0)
    for scale, most in (canvas.log_between(0.12, 0.4), 0.35), (0.8, 0.2):
        signal *= np.exp(most * rng.random() ** 2 * canvas.field(scale))
    return signal * of_owner(brightness)
