"""An atlas's borders and the cells over a section. It is plain pixels, because there are many."""

from dataclasses import replace
from pathlib import Path

import imagecodecs
import numpy as np

from jaxcell._core import Json, Shape, round_up
from jaxcell.atlas.counts import LEFT, ids_and_sides
from jaxcell.atlas.parcellations import Parcellation
from jaxcell.atlas.sections import SectionWarp
from jaxcell.atlas.slabs import Slab
from jaxcell.blockwise import Budget
from jaxcell.blockwise.shrinking import shrunk
from jaxcell.io import Reading
from jaxcell.io.formats import open_source
from jaxcell.io.views import coarsest
from jaxcell.reporting.fields import BORDER_COLOURS, borders_of, class_colours

PIXELS = 1200
CELL_COLOUR = "#ff3d9a"


def section_overlay(slab: Slab, regions: Parcellation) -> bytes:
    """A PNG. Borders are orange in the right hemisphere and blue in the left."""
    keys = regions.keys[...]
    shape = round_up(np.multiply(keys.shape, PIXELS / max(keys.shape)), 1)
    rows, columns = ((np.arange(n) * old // n) for n, old in zip(shape, keys.shape, strict=True))
    ids, sides = ids_and_sides(keys[np.ix_(rows, columns)])
    picture = _tissue(slab, regions, shape)[..., None].repeat(3, axis=-1)
    border = borders_of(ids.clip(0))
    picture[border] = (
        0.25 * picture[border] + 0.75 * BORDER_COLOURS[(sides[border] == LEFT).astype(int)]
    )
    pixels, labels = (255 * picture).astype(np.uint8), slab.classes.labels
    places = ((slab.points + 0.5) / slab.image.shape * shape).astype(int)
    dot = np.indices((2, 2) if len(places) > 5000 else (4, 4)).reshape(2, -1).T - 1
    for label in np.unique(labels).tolist():
        own = (places[labels == label, None] + dot).reshape(-1, 2).clip(0, np.subtract(shape, 1))
        colour = class_colours(slab.classes).get(label, CELL_COLOUR)
        pixels[tuple(own.T)] = list(bytes.fromhex(colour[1:]))
    return bytes(imagecodecs.png_encode(pixels, level=1))


def _tissue(slab: Slab, regions: Parcellation, shape: Shape) -> np.ndarray:
    """From 0 to 1: the picture that was aligned, or else the cells' own image, or else nothing."""
    assert isinstance(regions.warp, SectionWarp)
    placement, record = regions.warp.placement, slab.image.record
    source, how = placement.file.with_name(placement.picture), Reading()
    if not source.is_file() or open_source(source).sizes.get("c", 1) > 1:
        source = Path(record.get("input") or source)
        place: Json = {name: record.get(name) for name in ("axes", "channel", "time", "series")}
        how = Reading.of(**place)
    if not source.exists():
        return np.zeros(shape)
    volume = replace(how.open(source), voxel_size=(1.0, 1.0))
    volume = coarsest(volume, how.coarser_levels(source), max(volume.shape) / PIXELS).grey
    small = shrunk(volume, tuple(np.minimum(shape, volume.shape).tolist()), Budget.of())
    low, high = np.percentile(small, [0.5, 99.5])
    grey = small[
        np.ix_(*(np.arange(n) * old // n for n, old in zip(shape, small.shape, strict=True)))
    ]
    return np.clip((grey - low) / (high - low or 1), 0, 1)
