"""Label images, maps and outlines, as other programs open them."""

import json
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

import numpy as np

from jaxcell._core import Json, Lengths, tiles_of
from jaxcell.io.images import Volume

# Tells the outlines of `segment` from a file of points.
OUTLINES = "jaxcell outlines"
TILE, TILES_AT_ONCE, WRITERS = 256, 32, 4


def ome_metadata(voxel_size: Lengths) -> Json:
    axes = "ZYX"[-len(voxel_size) :]
    return {"axes": axes, **{f"PhysicalSize{a}": s for a, s in zip(axes, voxel_size, strict=True)}}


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


def write_geojson(path: Path, cells: Iterable[tuple[int, np.ndarray, Mapping[str, float]]]) -> None:
    """QuPath's detections, from each one's id, ring of (y, x) in pixels, and measurements."""
    with path.open("w", encoding="utf-8") as file:
        file.write(f'{{"type":"FeatureCollection","name":"{OUTLINES}","features":[')
        for count, (number, ring, measurements) in enumerate(cells):
            feature = {
                "type": "Feature",
                "geometry": {"type": "Polygon", "coordinates": [ring[:, ::-1].tolist()]},
                "properties": {
                    "objectType": "detection",
                    "name": str(number),
                    "measurements": measurements,
                },
            }
            file.write(("," if count else "") + "\n" + json.dumps(feature, separators=(",", ":")))
        file.write("\n]}\n")
