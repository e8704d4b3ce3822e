"""A reader and a writer for each kind of points file, and the choice between them."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

from jaxcell._core import InputError, PathLike, listed, log
from jaxcell._core.classes import Classes, markers_in, markers_of
from jaxcell.io.drawings import OUTLINES
from jaxcell.io.formats import is_image
from jaxcell.io.points import annotations, exports, geojson, imagej, label_images, plain, vaa3d, xml
from jaxcell.io.points.columns import find_points
from jaxcell.io.points.marks import Columns, Context, Export, Marks, Others
from jaxcell.io.tables import MAX_TABLE_BYTES, WORKBOOK_SUFFIXES

__all__ = ["Context", "Export", "Marks", "Others"]

READERS: dict[str, Callable[[Path, Context], Marks]] = {
    **dict.fromkeys([".csv", ".tsv", ".txt", ".xls"], plain.read_table),
    **dict.fromkeys(WORKBOOK_SUFFIXES, plain.read_table),
    **dict.fromkeys([".yml", ".yaml"], plain.read_cellfinder_yaml),
    ".parquet": plain.read_parquet,
    ".marker": vaa3d.read_markers,
    ".apo": vaa3d.read_cloud,
    ".xml": xml.read_xml,
    **dict.fromkeys([".roi", ".zip"], imagej.read_rois),
    **dict.fromkeys([".geojson", ".json"], geojson.read_geojson),
}
# Other things have these suffixes too. In a folder, one of these words near its start tells.
SIGNS = {
    ".txt": (b"Centroid X",),
    ".xls": (b"\tX\tY",),
    ".xml": (f"<{xml.COUNTER}".encode(), f"<{xml.MBF}".encode()),
    **dict.fromkeys([".yml", ".yaml"], (xml.COUNTER.encode(),)),
    ".zip": (b".roi",),
    ".json": (b'"Feature"',),
}
# By name, the suffixes that a format goes by. The first that has a suffix is its default.
WRITERS: dict[str, tuple[tuple[str, ...], Callable[[Path, Export], None]]] = {
    "table": ((".csv", ".parquet"), plain.write_table),
    "napari": ((".csv",), plain.write_napari),
    "fiji": ((".csv",), exports.write_fiji),
    "imaris": ((".csv",), exports.write_imaris),
    "qupath": ((".tsv", ".txt"), exports.write_qupath),
    "geojson": ((".geojson",), geojson.write_geojson),
    "vaa3d": ((".marker",), vaa3d.write_markers),
    "bcfind": ((".marker",), vaa3d.write_bcfind),
    "apo": ((".apo",), vaa3d.write_cloud),
    "cell-counter": ((".xml",), xml.write_counter),
    "cellfinder": ((".xml",), partial(xml.write_counter, cellfinder=True)),
    "stereo-investigator": ((".xml",), xml.write_stereo_investigator),
    "imagej": ((".roi", ".zip"), imagej.write_rois),
    "labels": ((".tif", ".tiff"), label_images.write_label_image),
    "neuroglancer": ((".precomputed",), annotations.write_annotations),
}


def is_points(path: PathLike) -> bool:
    """Whether a file holds points. The outlines of `segment` only go with their table."""
    suffix = (path := Path(path)).suffix.lower()
    if suffix not in READERS or not path.is_file():
        return False
    if suffix in WORKBOOK_SUFFIXES:
        return find_points(path) is not None
    if suffix not in (*SIGNS, ".geojson"):
        return True
    return any(sign in _start(path) for sign in SIGNS.get(suffix, (b"",))) and not is_outlines(path)


def is_outlines(path: Path) -> bool:
    """Whether `segment` wrote it."""
    return OUTLINES.encode() in _start(path)


def _start(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(4096)


def read_marks(
    path: Path, context: Context, kind: str | None = None, time: int | None = None
) -> Marks:
    """The cells of a file: of every class or of one `kind`, and of one time point."""
    if context.marker_origin not in (None, 0, 1):
        raise InputError(f"`marker_origin` must be 0 or 1, not {context.marker_origin}.")
    if not path.exists():
        raise InputError(f"{path} does not exist. Check the path.")
    if is_image(path):
        return label_images.read_centres(path, context)
    if path.is_dir():
        raise InputError(f"{path} is a folder, and not a file of points.")
    if path.stat().st_size > MAX_TABLE_BYTES and path.suffix.lower() != ".parquet":
        raise InputError(f"{path} is past {MAX_TABLE_BYTES >> 30} GB. Only Parquet may be larger.")
    marks = READERS.get(path.suffix.lower(), plain.read_table)(path, context)
    if not np.isfinite(marks.positions).all():
        raise InputError(f"{path} has points without a position. Remove them.")
    kept = _of_kind(marks, kind, path) & _at_time(marks, time, path)
    return marks if kept.all() else marks.where(kept)


def _of_kind(marks: Marks, kind: str | None, path: Path) -> np.ndarray:
    kinds = np.empty(0, str) if marks.kinds is None else marks.kinds
    counts = dict(zip(*(a.tolist() for a in np.unique(kinds, return_counts=True)), strict=True))
    if kind is not None:
        classes = Classes.of(marks.classes, markers_of([marks.classes]))
        if str(kind) in counts and markers_in(str(kind))[0] not in classes.markers:
            return kinds == str(kind)
        return classes.of_type(str(kind), path)
    wanted = [name for name in counts if name not in marks.unwanted]
    if len(wanted) < len(counts) or (len(counts) > 1 and not marks.others):
        each = [
            f"{name or 'none'} ({n}{', left out' if name not in wanted else ''})"
            for name, n in counts.items()
        ]
        log.warning("%s has the types %s. convert `type` takes one.", path, listed(each, 10))
    return np.ones(len(marks.positions), bool) if marks.kinds is None else np.isin(kinds, wanted)


def _at_time(marks: Marks, time: int | None, path: Path) -> np.ndarray:
    times = np.zeros(min(len(marks.positions), 1)) if marks.times is None else marks.times
    known = np.unique(times).astype(int).tolist()
    if (len(known) > 1 and time is None) or (known and time not in (None, *known)):
        raise InputError(
            f"{path} has the time points {listed(known, 10)}. Choose one with convert `time`."
        )
    return np.ones(1, bool) if time is None else times == time


def writer_for(path: Path, name: str | None) -> Callable[[Path, Export], None]:
    suffix = path.suffix.lower()
    if name is not None and name.lower() not in WRITERS:
        raise InputError(f"`format` is one of {', '.join(WRITERS)}, not {name}.")
    choices = [WRITERS[name.lower()]] if name else list(WRITERS.values())
    for suffixes, writer in choices:
        if suffix in suffixes:
            return writer
    every = dict.fromkeys(suffix for suffixes, _ in choices for suffix in suffixes)
    raise InputError(f"Cannot write points as {path}: the name ends in {', '.join(every)}.")


def as_rank(points: np.ndarray, ndim: int, name: object) -> np.ndarray:
    """Points for an image of this rank. A 2D image is the plane z = 0."""
    if not len(points):
        return np.empty((0, ndim))
    if points.shape[1] == 3 and ndim == 2 and np.abs(points[:, 0]).max() <= 0.5:
        return points[:, 1:]
    if points.shape[1] != ndim:
        raise InputError(f"{name} has {points.shape[1]}D points, where {ndim}D ones are needed.")
    return points
