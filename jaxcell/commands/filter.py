"""`jaxcell filter`."""

from pathlib import Path

from jaxcell._core import Cells, InputError, LengthsLike, PathLike, PointsLike, positive
from jaxcell._core.types import ManyPoints
from jaxcell.detection.filtering import Limits, parse_limits, within_limits
from jaxcell.io import is_path, local_paths
from jaxcell.io.cell_tables import TableOutput
from jaxcell.io.located import tables_of


def filter(
    cells: ManyPoints,
    output: PathLike | None = None,
    *,
    threshold: float | None = None,
    min: Limits = None,
    max: Limits = None,
    type: str | None = None,
    voxel_size: LengthsLike | None = None,
) -> Cells | dict[str, Cells]:
    """Keep the cells within some limits, with no new search. The record says what was dropped.

    Args:
        cells: A table, `Cells`, or a folder or dict of them.
        output: A .csv or .parquet table; for a folder, a folder.
        threshold: The least score. It gives what `detect` would have given with it.
        min: The least values of some columns, as {"contrast": 0.3} or "contrast=0.3".
        max: The greatest, likewise.
        type: Keeps the cells with these markers: "pv", "cfos+pv", or "pv only".
        voxel_size: In µm, where nothing records it.
    """
    limits = [*parse_limits(min, "min"), *parse_limits(max, "max")]
    if threshold is None and not limits and type is None:
        raise InputError("Give `threshold`, `type`, `min` or `max`, such as `min='contrast=0.3'`.")
    threshold = None if threshold is None else positive(threshold, "`threshold`")
    tables = tables_of(cells)
    inputs = set(local_paths(*tables.values()))
    outputs = {
        name: TableOutput(Path(output, name + _suffix(table) if name else ""), inputs)
        for name, table in tables.items()
        if output is not None
    }
    kept = {
        n: within_limits(table, threshold, limits, type, voxel_size) for n, table in tables.items()
    }
    for name, table in outputs.items():
        table.write(kept[name])
    return kept.get("", kept)


def _suffix(table: PointsLike) -> str:
    return ".parquet" if is_path(table) and Path(table).suffix.lower() == ".parquet" else ".csv"
