"""`jaxcell evaluate`."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from jaxcell.errors import InputError
from jaxcell.geometry import as_voxel_size, positive
from jaxcell.io import read_points
from jaxcell.io.cells import read_record
from jaxcell.io.folders import points_in, regions_beside, stem
from jaxcell.io.formats import is_image, open_source
from jaxcell.io.places import is_path
from jaxcell.io.points import as_rank
from jaxcell.io.regions import read_regions
from jaxcell.metrics import Scores, score_points
from jaxcell.points import Cells


def evaluate(
    found: Any,
    truth: Any,
    max_distance: float,
    *,
    voxel_size: Any = None,
    regions: str | Path | None = None,
    marker_origin: int | None = None,
) -> Scores:
    """Match found points to true ones, one to one within `max_distance` µm.

    Each side is a points file, `Cells` or an array of voxel positions. Two folders, or dicts by
    stem, give scores pooled over their files. Without `voxel_size`, it comes from the
    detection's record or from the image beside a points file. Only the labelled `regions` (a
    table of boxes or a mask) count; by default those in a `_regions` file beside the truth.
    """
    max_distance = positive(max_distance, "--max-distance")
    total = Scores()
    for pair in _pairs(found, truth):
        both = [_positions(side, marker_origin) for side in pair]
        ndim = min((points.shape[1] for points in both if len(points)), default=0)
        if ndim:
            size = _voxel_size(pair, voxel_size, ndim)
            ours, theirs = (as_rank(p, ndim, _name(s)) for p, s in zip(both, pair, strict=True))
            marked = regions or (is_path(pair[1]) and regions_beside(Path(pair[1])))
            counted = None
            if marked:
                shape = next((known.shape for known in _recorded(pair) if known.shape), None)
                labelled = read_regions(Path(marked), ndim, shape)
                theirs, counted = theirs[labelled.contains(theirs)], labelled.contains(ours)
            total += score_points(ours * size, theirs * size, max_distance, counted)
    return total


def _name(side: Any) -> str:
    return str(side) if is_path(side) else "the points given"


def _pairs(found: Any, truth: Any) -> list[tuple[Any, Any]]:
    for side in (found, truth):
        if is_path(side) and not Path(side).exists():
            raise InputError(f"{side} does not exist. Check the path.")
    ours, theirs = (
        points_in(Path(side)) if is_path(side) and Path(side).is_dir() else side
        for side in (found, truth)
    )
    if isinstance(ours, Mapping) != isinstance(theirs, Mapping):
        raise InputError(
            f"Cannot compare {_name(found)} with {_name(truth)}: give two files or two folders."
        )
    if not isinstance(ours, Mapping):
        return [(found, truth)]
    for name in sorted(ours.keys() ^ theirs.keys()):
        has, lacks = (found, truth) if name in ours else (truth, found)
        raise InputError(
            f"{name} is in {_name(has)} but not in {_name(lacks)}. Each needs its pair."
        )
    if not ours:
        raise InputError(f"There are no points files in {_name(found)}. Check the path.")
    return [(ours[name], theirs[name]) for name in ours]


def _positions(side: Any, marker_origin: int | None) -> np.ndarray:
    if is_path(side):
        return read_points(side, marker_origin)
    points = np.asarray(side, float)
    if len(points) and not (points.shape[1:] in ((2,), (3,)) and np.isfinite(points).all()):
        raise InputError(
            f"Points are finite z, y, x or y, x rows; these have shape {points.shape}."
        )
    return points


def _voxel_size(pair: tuple[Any, Any], option: Any, ndim: int) -> tuple[float, ...]:
    recorded = (known.voxel_size for known in _recorded(pair) if known.voxel_size)
    size = option if option is not None else next(recorded, None)
    if size is None:
        raise InputError(
            f"Nothing records the voxel size of {_name(pair[0])}. "
            f"Give it in µm with --voxel-size {','.join('ZYX'[-ndim:])}."
        )
    return as_voxel_size(size, ndim, _name(pair[0]))


class _Recorded(NamedTuple):
    shape: Any = None
    voxel_size: Any = None


def _recorded(pair: tuple[Any, Any]) -> Iterator[_Recorded]:
    """What is known of the image, from a detection's record or from beside a table."""
    for side in pair:
        if isinstance(side, Cells):
            yield _Recorded(side.record.get("shape"), side.voxel_size)
        elif is_path(side) and (record := read_record(Path(side))):
            yield _Recorded(record["shape"], record["voxel_size"])
        elif is_path(side):
            for image in Path(side).parent.iterdir():
                if stem(image) == stem(Path(side)) and is_image(image):
                    source = open_source(image)
                    yield _Recorded(source.space_shape, source.voxel_size)
