"""Each cell's region, hemisphere and position in the atlas, as a table."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from jaxcell._core.classes import CLASS
from jaxcell.atlas.counting import Counted
from jaxcell.atlas.counts import SIDES, describe_regions, ids_and_sides
from jaxcell.atlas.parcellations import in_pieces
from jaxcell.io.cell_tables import Words, arrow_table, table_writer

ATLAS_COLUMNS = ("from_anterior_um", "from_superior_um", "from_right_um")


def write_assigned(path: Path, each: Sequence[Counted], with_images: bool) -> None:
    """The rows are those of the cells' tables, in their order."""
    has_sides = any(own.tally.has_sides for own in each)
    tables = (arrow_table(path, _columns(own, with_images, has_sides)) for own in each)
    with table_writer(path, next(tables)) as writer:
        for table in tables:
            writer.write_table(table)


def _columns(counted: Counted, with_image: bool, has_sides: bool) -> dict[str, np.ndarray | Words]:
    slab, (ids, sides) = counted.slab, ids_and_sides(counted.keys)
    present, index = np.unique(ids, return_inverse=True)
    regions = np.array([counted.tally.lines.get(n, [n])[0] for n in present.tolist()], int)
    columns: dict[str, np.ndarray | Words] = (
        {"image": Words([slab.name], 0 * index)} if with_image else {}
    )
    columns |= dict(zip("zyx"[-slab.points.shape[1] :], slab.points.T, strict=True))
    if slab.classes.markers:
        columns[CLASS] = slab.classes.labels
    columns["region_id"] = regions[index]
    if counted.ontology:
        columns["acronym"] = Words(describe_regions(regions, counted.ontology)["acronym"], index)
    if has_sides:
        columns["hemisphere"] = Words(SIDES, sides)
    if warp := counted.warp:
        places = (slab.points + 0.5) * slab.image.voxel_size
        moved = in_pieces(warp)(places).round(1)
        moved[((places < 0) | (places > warp.extent)).any(axis=1)] = np.nan
        columns |= dict(zip(ATLAS_COLUMNS, moved.T, strict=True))
    return columns
