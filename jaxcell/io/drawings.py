"""Label images, maps and outlines, as other programs open them."""

import io
import json
import zipfile
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np

from jaxcell._core import Json, Lengths, tiles_of
from jaxcell.io.images import Volume

# Tells the outlines of `segment` from a file of points.
OUTLINES = "jaxcell outlines"
# ImageJ keeps whole-number coordinates in 16 bits, beside the exact ones.
MAX_ROI_COORDINATE = 32_000
TILE, TILES_AT_ONCE, WRITERS = 256, 32, 4


def ome_metadata(voxel_size: Lengths) -> Json:
    axes = "ZYX"[-len(voxel_size) :]
    return {"axes": axes, **{f"PhysicalSize{a}": s for a, s in zip(axes, voxel_size, strict=True)}}


def tiff_bytes(values: np.ndarray, voxel_size: Lengths) -> bytes:
    """A small, calibrated OME-TIFF."""
    import tifffile

    stored, buffer = values.astype("f4" if values.dtype.kind == "f" else "u2"), io.BytesIO()
    about: Json = {"photometric": "minisblack", "ome": True, "metadata": ome_metadata(voxel_size)}
    tifffile.imwrite(buffer, stored, compression="zlib", compressionargs={"level": 1}, **about)
    return buffer.getvalue()


def write_tiff(path: Path, volume: Volume) -> None:
    """A calibrated, tiled OME-TIFF, of which only a few tiles are in memory at a time."""
    import tifffile

    def tiles() -> Iterator[np.ndarray]:
        piece = (1, TILE, TILE * TILES_AT_ONCE)[-volume.ndim :]
        for values in map(volume.read, tiles_of(volume.shape, piece)):
            rows = values.reshape(-1, values.shape[-1])
            yield from (rows[:, x : x + TILE] for x in range(0, rows.shape[1], TILE))

    tifffile.imwrite(
        path,
        tiles(),
        shape=volume.shape,
        dtype=volume.dtype,
        tile=(TILE, TILE),
        compression="zlib",
        compressionargs={"level": 1},
        buffersize=1 << 24,
        maxworkers=WRITERS,
        bigtiff=np.prod(volume.shape, dtype=float) * volume.dtype.itemsize > 4e9,
        photometric="minisblack",
        ome=True,
        software="jaxcell",
        metadata=ome_metadata(volume.known_voxel_size),
    )


class Outline(NamedTuple):
    """`ring` is (y, x) in pixels from the image's corner, and `label` the cell's class."""

    id: int
    ring: np.ndarray
    measurements: Mapping[str, float]
    label: str


def write_geojson(path: Path, cells: Iterable[Outline]) -> None:
    """As QuPath's detections."""
    with path.open("w", encoding="utf-8") as file:
        file.write(f'{{"type":"FeatureCollection","name":"{OUTLINES}","features":[')
        for count, (number, ring, measurements, label) in enumerate(cells):
            feature = {
                "type": "Feature",
                "geometry": {"type": "Polygon", "coordinates": [ring[:, ::-1].tolist()]},
                "properties": {
                    "objectType": "detection",
                    "name": str(number),
                    "measurements": measurements,
                    **({"classification": {"name": label}} if label else {}),
                },
            }
            file.write(("," if count else "") + "\n" + json.dumps(feature, separators=(",", ":")))
        file.write("\n]}\n")


def write_roi_set(path: Path, cells: Iterable[Outline]) -> None:
    """For ImageJ's ROI Manager. Each is named by its id and its class."""
    from roifile import ROI_TYPE, ImagejRoi

    with zipfile.ZipFile(path, "w") as archive:
        for number, ring, _, label in cells:
            exact = ring[:-1, ::-1].astype(np.float32)
            roi = ImagejRoi.frompoints(
                exact.clip(0, MAX_ROI_COORDINATE), name=f"{number} {label}".strip()
            )
            roi.roitype, roi.subpixel_coordinates = ROI_TYPE.POLYGON, exact
            entry = zipfile.ZipInfo(f"{number}.roi")
            # A field of our own, which other programs pass over.
            entry.extra = b"jc" + len(OUTLINES).to_bytes(2, "little") + OUTLINES.encode()
            archive.writestr(entry, roi.tobytes())
