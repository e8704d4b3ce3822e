"""`jaxcell map`."""

from functools import partial
from pathlib import Path

import numpy as np

from jaxcell._core import InputError, LengthsLike, PathLike, PointsLike
from jaxcell._core.geometry import parse_lengths, reach_of
from jaxcell.atlas.density import Map, bin_cells
from jaxcell.atlas.searched import Searched
from jaxcell.io import Output, Volume, local_paths
from jaxcell.io.drawings import write_tiff
from jaxcell.io.formats import TIFF_SUFFIXES
from jaxcell.io.located import column_of, located, of_type
from jaxcell.reporting.cell_figures import map_picture
from jaxcell.reporting.style import FIGURE_SUFFIXES, encoded
from jaxcell.segmentation.descriptors import PERIODS

DEFAULT_BIN = 100.0
TALLIES = ("count", "density")


def map(
    cells: PointsLike,
    output: PathLike | None = None,
    *,
    value: str = "density",
    type: str | None = None,
    bin_size: LengthsLike = DEFAULT_BIN,
    figure: PathLike | None = None,
    voxel_size: LengthsLike | None = None,
) -> Map:
    """Map the cells' number, their density or the mean of a column on a grid.

    Args:
        cells: A table, `Cells`, a data frame or an array of positions.
        output: A calibrated TIFF.
        value: "count", "density", or the name of a column.
        type: Only the cells with these markers, as for `filter`.
        bin_size: In µm.
        figure: A picture, by default beside the output. That of a 3D map pools all its planes.
        voxel_size: In µm, where nothing records it.
    """
    inputs = local_paths(cells)
    saved = output and Output(Path(output), "map", TIFF_SUFFIXES[:2], inputs)
    figure = figure or (output and Path(output).with_suffix(".png"))
    drawn = figure and Output(Path(figure), "figure", FIGURE_SUFFIXES, inputs)
    marks, known = located(cells, voxel_size, None, 2)
    marks = of_type(marks, type, cells)
    points, size, ndim = marks.positions, known.voxel_size, len(known.voxel_size)
    if not len(points) and not known.shape:
        raise InputError(f"{known.name} has no cells and no record of an image to map.")
    shape = known.shape or reach_of(points)
    known._replace(shape=shape).check_holds(points)
    bins = parse_lengths(bin_size, "`bin_size`")
    if len(bins) not in (1, ndim):
        raise InputError(f"`bin_size` is one length in µm, or one for each of {ndim} axes.")
    bins *= ndim // len(bins)

    name = value.lower() if value.lower() in TALLIES else value
    values = None if name in TALLIES else column_of(marks, name, cells)
    period = PERIODS.get(name.lower())
    extent, positions = tuple(np.multiply(shape, size).tolist()), (points + 0.5) * size
    binned = partial(
        bin_cells, name=name, values=values, period=period, searched=Searched.of(known)
    )
    result = binned(positions, extent, bins)
    if drawn:
        pooled = binned(positions, extent, (*extent[:-2], *bins[-2:]))
        drawn.write(encoded(map_picture(pooled, period), drawn.path.suffix))
    if saved:
        with saved.writing() as scratch:
            write_tiff(scratch, Volume.of(result.values, bins))
    return result
