"""Where in the template a brain, or a part of one, lies before any fitting."""

from typing import NamedTuple

import numpy as np
from scipy import fft, ndimage

from jaxcell._core import Box
from jaxcell.atlas.alignment import Brain
from jaxcell.atlas.warps import interpolated

# The template's longest side has this many voxels: in the search, and where ways to lie compete.
FINE, COARSE = 44, 26
# The sample's lengths over the template's. Clearing shrinks or swells tissue.
ZOOMS = 1.07 ** np.arange(-7, 7)
# A sample that covers more of the template is a whole brain.
WHOLE = 0.9


class Placement(NamedTuple):
    """A sample's point p lies at p / zoom + corner in the template, both in µm.

    `covered` is the share of the template's tissue that it holds.
    """

    correlation: float
    zoom: float
    corner: np.ndarray
    covered: float

    @property
    def is_whole(self) -> bool:
        return self.covered > WHOLE

    def applied(self, sample: Brain, template: Brain) -> Brain:
        """The sample, with the centre and the radius of the whole brain that it is a part of."""
        centre = (template.centre - self.corner) * self.zoom
        return sample._replace(centre=centre, radius=template.radius * self.zoom)


def place(sample: Brain, template: Brain, voxels: int = FINE) -> Placement:
    """By the correlation over the upright sample's tissue and its rim, at every shift and zoom."""
    step = template.extent.max() / voxels
    theirs, their_tissue = _on_grid(template, step)
    # In proportion to a whole brain too, however far that is.
    zooms = [*(ZOOMS if voxels == FINE else ZOOMS[1::2]), sample.radius / template.radius]
    return max(
        (_best_shift(sample, theirs, their_tissue, step, zoom) for zoom in zooms),
        key=lambda p: p[0],
    )


def smaller(brain: Brain, voxels: int) -> Brain:
    """With at most about so many along its longest side."""
    factor = max(brain.extent.max() / voxels, brain.step.max())
    values, tissue = _on_grid(brain, factor)
    return brain._replace(
        values=values, tissue=tissue > 0.5, extent=np.multiply(values.shape, factor)
    )


def _on_grid(brain: Brain, step: float) -> tuple[np.ndarray, np.ndarray]:
    """Its values, and the share of tissue."""
    counts = np.maximum(np.floor(brain.extent / step), 1)
    spans = zip(counts, brain.step, strict=True)
    indices = [(np.arange(count) + 0.5) * step / own + 0.5 for count, own in spans]
    widths = np.maximum(np.rint(step / brain.step), 1).astype(int)
    values, tissue = (
        interpolated(np.pad(ndimage.uniform_filter(each, widths, np.float32), 1), indices)
        for each in (brain.values, brain.tissue.astype(np.float32))
    )
    return values, tissue


def _best_shift(
    sample: Brain, theirs: np.ndarray, their_tissue: np.ndarray, step: float, zoom: float
) -> Placement:
    ours, tissue = _on_grid(sample, step * zoom)
    mask = ndimage.binary_dilation(tissue > 0.3, iterations=2)
    if mask.sum() < 27 or tissue.sum() > 1.5 * their_tissue.sum():
        return Placement(-1, zoom, np.zeros(3), 0)
    (used,) = ndimage.find_objects(mask.astype(np.uint8))
    ours, mask = ours[used], mask[used].astype(np.float32)
    ours = (ours - ours[mask > 0].mean()) * mask
    shape = [
        fft.next_fast_len(n + m // 2 + 1, True)
        for n, m in zip(np.maximum(theirs.shape, ours.shape), ours.shape, strict=True)
    ]
    plain, squared, weights, window = (
        fft.rfftn(each, shape) for each in (theirs, theirs**2, ours, mask)
    )
    products, sums, squares = (
        fft.irfftn(a * b.conj(), shape)
        for a, b in ((plain, weights), (plain, window), (squared, window))
    )
    energy = float((ours**2).sum())
    spread = np.maximum(squares - sums**2 / mask.sum(), 0.02 * energy + 1e-9)
    correlations = products / np.sqrt(spread * energy + 1e-20)
    best = np.array(np.unravel_index(correlations.argmax(), shape))
    shift = np.where(best + np.array(ours.shape) / 2 > shape, best - shape, best)
    corner = (shift - [span.start for span in used]) * step
    places = np.argwhere(ndimage.binary_dilation(tissue > 0.3)) + np.rint(corner / step).astype(int)
    covered = their_tissue[tuple(places[Box.whole(theirs.shape).covers(places.T)].T)].sum()
    return Placement(
        float(correlations.max()), float(zoom), corner, float(covered / their_tissue.sum())
    )
