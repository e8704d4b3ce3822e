"""`jaxcell colocalise`."""

from pathlib import Path

from jaxcell._core import Cells, InputError, LengthsLike, PathLike, log, positive
from jaxcell._core.classes import markers_in
from jaxcell._core.types import ManyPoints, Names
from jaxcell.detection.colocalisation import Side, check_same_tissue, colocalised
from jaxcell.evaluation.scoring import pairs_of
from jaxcell.io import local_paths
from jaxcell.io.cell_tables import TableOutput
from jaxcell.io.located import points_name, with_all_columns


def colocalise(
    first: ManyPoints,
    second: ManyPoints,
    output: PathLike | None = None,
    *,
    max_distance: float,
    names: Names = "a,b",
    voxel_size: LengthsLike | None = None,
) -> Cells | dict[str, Cells]:
    """Pair the cells of two channels one to one, and give each cell its `class`.

    A small shift between the channels is found and allowed for. The record's `colocalised` has
    the number of cells with `both` markers, and the number expected `by_chance`.

    Args:
        first: A table, `Cells`, a data frame or an array; or a folder or dict of them.
        second: Likewise.
        output: A .csv or .parquet table; for folders, a folder.
        max_distance: Between the two centres of one cell, in µm.
        names: Of the two markers, such as "cfos,pv".
        voxel_size: In µm, where nothing records it.
    """
    distance = positive(max_distance, "`max_distance`")
    given = names.split(",") if isinstance(names, str) else names
    markers = [marker for name in given for marker in markers_in(name)]
    if not len(markers) == len(set(map(str.casefold, markers))) == 2:
        raise InputError("`names` are two different markers, such as cfos,pv.")
    pairs, found = pairs_of(first, second), {}
    inputs = set(local_paths(*(table for pair in pairs.values() for table in pair)))
    outputs = {
        name: TableOutput(Path(output, name and f"{name}.csv"), inputs)
        for name in pairs
        if output is not None
    }
    for name, pair in pairs.items():
        a, b = (
            Side(marker, points_name(table), with_all_columns(table, voxel_size))
            for marker, table in zip(markers, pair, strict=True)
        )
        check_same_tissue(a, b)
        found[name] = colocalised(a, b, distance)
    for name, table in outputs.items():
        table.write(found[name])
    if len(found) > 1:
        totals = (
            sum(c.record["colocalised"][key] for c in found.values())
            for key in ("both", "by_chance")
        )
        log.info("In all, %d cells have both; %.1f are expected by chance", *totals)
    return found.get("", found)
