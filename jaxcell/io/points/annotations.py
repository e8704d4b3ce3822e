"""Neuroglancer's precomputed annotations, with an index by id and a pyramid by place."""

import json
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from jaxcell._core import Json
from jaxcell.io.points.marks import Export

PER_CHUNK, MAX_LEVELS = 10_000, 20
PER_MINISHARD = 2000


def write_annotations(folder: Path, points: Export) -> None:
    """Positions are voxels from the first one's centre, as Neuroglancer shows an OME-Zarr."""
    origin = [points.image.origin.get(axis, 0) if points.image else 0 for axis in "xyz"]
    xyz, size = points.zyx[:, ::-1] + origin, points.sizes[::-1]
    lower = np.floor(xyz.min(axis=0, initial=-0.5))
    upper = np.maximum(
        np.floor(xyz.max(axis=0, initial=0)) + 1,
        np.ceil(np.add((1, *points.reach)[:-4:-1], origin)),
    )
    measures = {n: points.columns[n] for n in ("score", "radius_um") if n in points.columns}
    rows = np.column_stack([xyz, *measures.values()]).astype("<f4")
    folder.mkdir()
    info = {
        "@type": "neuroglancer_annotations_v1",
        "dimensions": {axis: [step * 1e-6, "m"] for axis, step in zip("xyz", size, strict=True)},
        **{"lower_bound": lower.tolist(), "upper_bound": upper.tolist()},
        "annotation_type": "POINT",
        "properties": [{"id": name, "type": "float32"} for name in measures],
        "relationships": [],
        "by_id": {"key": "by_id", "sharding": _write_by_id(folder / "by_id", rows)},
        "spatial": list(_write_levels(folder, rows, xyz - lower, upper - lower, size)),
    }
    (folder / "info").write_text(json.dumps(info, indent=2))


def _write_levels(
    folder: Path, rows: np.ndarray, places: np.ndarray, extent: np.ndarray, size: np.ndarray
) -> Iterator[Json]:
    """Each level holds a random part of what the coarser ones left."""
    left, grid = np.random.default_rng(0).permutation(len(rows)), np.ones(3, int)
    for level in range(MAX_LEVELS):
        cells = np.ravel_multi_index(
            tuple((places[left] * grid / extent).astype(int).T), tuple(grid)
        )
        fullest = np.unique(cells, return_counts=True)[1].max(initial=1)
        taken = len(left) if level == MAX_LEVELS - 1 else -(-len(left) * PER_CHUNK // fullest)
        (chunks := folder / f"spatial{level}").mkdir()
        order = np.argsort(cells[:taken], kind="stable")
        numbers, starts = np.unique(cells[order], return_index=True)
        for number, ids in zip(numbers, np.split(left[order], starts[1:]), strict=False):
            parts = np.array(len(ids), "<u8"), rows[ids], ids.astype("<u8")
            name = "_".join(map(str, np.unravel_index(number, tuple(grid))))
            (chunks / name).write_bytes(b"".join(part.tobytes() for part in parts))
        shapes = {"grid_shape": grid.tolist(), "chunk_size": (extent / grid).tolist()}
        yield {"key": chunks.name, **shapes, "limit": PER_CHUNK}
        if not len(left := left[taken:]):
            return
        sides = extent * size / grid
        grid = grid * np.where(sides > sides.max() / 2, 2, 1)


def _write_by_id(folder: Path, rows: np.ndarray) -> Json:
    """One shard: its index, then for each minishard the rows and their own index."""
    bits, width = (len(rows) // PER_MINISHARD).bit_length(), rows.itemsize * rows.shape[1]
    spans, body = [], bytearray()
    for minishard in range(1 << bits):
        ids = np.arange(minishard, len(rows), 1 << bits)
        offsets = np.where(np.arange(len(ids)) == 0, len(body), 0)
        body += rows[ids].tobytes()
        start = len(body)
        body += np.array([np.diff(ids, prepend=0), offsets, 0 * ids + width], "<u8").tobytes()
        spans.append([start, len(body)])
    folder.mkdir()
    (folder / "0.shard").write_bytes(np.array(spans, "<u8").tobytes() + body)
    return {
        "@type": "neuroglancer_uint64_sharded_v1",
        **{"hash": "identity", "preshift_bits": 0, "minishard_bits": bits, "shard_bits": 0},
        **{"minishard_index_encoding": "raw", "data_encoding": "raw"},
    }
