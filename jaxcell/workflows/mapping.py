"""`jaxcell map`."""

from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np

from jaxcell import figures
from jaxcell.errors import InputError
from jaxcell.figures.cells import map_picture
from jaxcell.geometry import parse_lengths, reach_of
from jaxcell.io import Volume
from jaxcell.io.drawings import MAP, write_tiff
from jaxcell.io.formats import TIFF_SUFFIXES
from jaxcell.io.outputs import atomic, check_output
from jaxcell.io.places import local_paths
from jaxcell.morphology.descriptors import PERIODS
from jaxcell.morphology.maps import Map, bin_cells
from jaxcell.workflows.tables import column_of, located

DEFAULT_BIN = 100.0
TALLIES = ("count", "density")


def map(
    cells: Any,
    output: str | Path | None = None,
    *,
    value: str = "density",
    bin_size: Any = DEFAULT_BIN,
    figure: str | Path | None = None,
    voxel_size: Any = None,
) -> Map:
    """The "count", the "density" or the mean of a column, in bins of `bin_size` µm.

    `cells` is a table, `Cells` or an array of positions. `output` is a calibrated TIFF, and gets
    a `figure` of the same stem beside it unless that names another place. A 3D map's figure pools
    all its planes.
    """
    inputs = local_paths(cells)
    if output is not None:
        check_output(Path(output), TIFF_SUFFIXES[:2], MAP, inputs)
        figure = figure or Path(output).with_suffix(".png")
    if figure is not None:
        check_output(Path(figure), figures.SUFFIXES, figures.SIGNATURE, inputs)
    marks, known = located(cells, voxel_size, None, 2)
    points, size, ndim = marks.positions, known.voxel_size, len(known.voxel_size)
    if not len(points) and not known.shape:
        raise InputError(f"{known.name} has no cells and no record of an image to map.")
    shape = known.shape or reach_of(points)
    known._replace(shape=shape).check_holds(points)
    bins = parse_lengths(bin_size, "--bin")
    if len(bins) not in (1, ndim):
        raise InputError(f"--bin is one length in µm, or one for each of {ndim} axes.")
    bins *= ndim // len(bins)

    name = value.lower() if value.lower() in TALLIES else value
    values = None if name in TALLIES else column_of(marks, name, cells)
    period = PERIODS.get(name.lower())
    extent, positions = tuple(np.multiply(shape, size).tolist()), (points + 0.5) * size
    result = bin_cells(positions, extent, bins, name, values, period)
    with ExitStack() as writing:
        if output is not None:
            image = Volume.of(result.values, bins)
            write_tiff(writing.enter_context(atomic(Path(output))), image, MAP)
        if figure is not None:
            pooled = bin_cells(positions, extent, (*extent[:-2], *bins[-2:]), name, values, period)
            picture = figures.encoded(map_picture(pooled, period), Path(figure).suffix)
            writing.enter_context(atomic(Path(figure))).write_bytes(picture)
    return result
