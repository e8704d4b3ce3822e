"""ImageJ's ROIs: one in a .roi file, or the ROI Manager's in a .zip."""

import zipfile
from pathlib import Path
from typing import Any

import numpy as np

from jaxcell._core import InputError
from jaxcell.io.drawings import MAX_ROI_COORDINATE
from jaxcell.io.formats import reading
from jaxcell.io.points.marks import Context, Export, Marks, centroid
from jaxcell.io.tables import MAX_TABLE_BYTES

AREAS = "POLYGON", "RECT", "OVAL", "FREEHAND", "TRACED"
OUTLINE = "outline"
# The format counts a ROI's points in 16 bits.
POINTS_IN_A_ROI = 60_000


def rois_in(path: Path) -> list[Any]:
    from roifile import ImagejRoi

    if path.suffix.lower() != ".zip":
        return [ImagejRoi.frombytes(path.read_bytes())]
    with zipfile.ZipFile(path) as archive:
        members = [m for m in archive.infolist() if m.filename.lower().endswith(".roi")]
        members = [m for m in members if not Path(m.filename).name.startswith(".")]
        if not members and archive.infolist():
            raise InputError(f"{path} holds no ROI of ImageJ.")
        if sum(member.file_size for member in members) > MAX_TABLE_BYTES:
            raise InputError(f"{path} unpacks to more than {MAX_TABLE_BYTES >> 30} GB, the limit.")
        return [ImagejRoi.frombytes(archive.read(member)) for member in members]


def read_rois(path: Path, context: Context) -> Marks:
    """Points, or where there are none the centroids of outlines."""
    rows, kinds = [np.empty((0, 5))], list[str]()
    with reading(str(path)):
        for roi in (rois := rois_in(path)):
            pages: Any = roi.position
            if roi.roitype.name == "POINT":
                own = np.reshape(roi.coordinates(), (-1, 2))
                counters = np.zeros(len(own), int) if roi.counters is None else roi.counters
                kinds += map(str, counters.tolist())
                if roi.counter_positions is not None and roi.counter_positions.any():
                    pages = roi.counter_positions
            elif roi.roitype.name in AREAS:
                rings = [centroid(ring) for ring in roi.coordinates(multi=True)]
                own = np.array([max(rings, key=lambda ring: ring[1])[0] - 0.5])
                kinds.append(OUTLINE)
            else:
                continue
            is_one_page = np.ptp(pages) == 0
            places = np.broadcast_arrays(
                pages, roi.z_position * is_one_page, roi.t_position, own[:, 0]
            )
            rows.append(np.c_[np.transpose(places[:3]), own[:, ::-1]])
    if rois and not kinds:
        raise InputError(f"{path} holds only lines or angles. Mark cells with points or outlines.")
    table = np.concatenate(rows)
    pages, planes, frames = table[:, :3].T
    z, times = context.planes_and_times(pages)
    z, times = np.where(planes > 0, planes - 1, z), np.where(frames > 0, frames - 1, times)
    positions = np.c_[z, table[:, 3:]] if table[:, :2].any() else table[:, 3:]
    unwanted = (OUTLINE,) if set(kinds) != {OUTLINE} else ()
    return Marks(positions, np.array(kinds, str), unwanted, times)


def _multipoint(points: np.ndarray, slices: np.ndarray, name: str) -> Any:
    from roifile import ROI_OPTIONS, ROI_TYPE, ImagejRoi

    exact = points[:, :-3:-1].astype(np.float32)
    roi = ImagejRoi.frompoints(exact.clip(0, MAX_ROI_COORDINATE), name=name)
    roi.roitype, roi.options = ROI_TYPE.POINT, ROI_OPTIONS.SUB_PIXEL_RESOLUTION
    roi.subpixel_coordinates = exact
    if points.shape[1] == 3:
        roi.counters = np.zeros(len(points), np.uint8)
        roi.counter_positions = slices.astype(np.uint32)
    return roi


def write_rois(path: Path, points: Export) -> None:
    parts = (slice(i, i + POINTS_IN_A_ROI) for i in range(0, len(points.zyx), POINTS_IN_A_ROI))
    slices = points.slices
    rois = [
        _multipoint(points.positions[part], slices[part], f"cells-{number}")
        for number, part in enumerate(parts, 1)
    ]
    if path.suffix.lower() == ".zip":
        with zipfile.ZipFile(path, "w") as archive:
            for roi in rois:
                archive.writestr(zipfile.ZipInfo(f"{roi.name}.roi"), roi.tobytes())
    elif len(rois) == 1:
        path.write_bytes(rois[0].tobytes())
    else:
        raise InputError(f"A .roi file holds 1 to {POINTS_IN_A_ROI:,} points. Write a .zip.")
