"""The rate of `detect` from each format beside that from memory, and what lossy JPEG-2000 costs.

Files are written by the tests' writers and read from the page cache. Each rate is the best
of three, without compiling.
"""

import argparse
import io
import os
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import imagecodecs
import numpy as np
import tifffile
from datasets import SETS, hardware, mirrored_planes, verdict
from PIL import Image

import jaxcell
from jaxcell.cli.heap import tune_for_blocks

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
import files

TARGET = 0.8
CHUNK = (64, 128, 128)


def converted(path, array):
    return jaxcell.convert(array, path.with_suffix(".ome.zarr"), voxel_size=files.SIZE)


WRITERS = {
    "TIFF stack": files.tiff_stack,
    "TIFF planes": files.tiff_planes,
    "TIFF planes, Deflate": partial(
        files.tiff_planes, compression="zlib", compressionargs={"level": 1}
    ),
    "TIFF planes, LZW": partial(files.tiff_planes, compression="lzw"),
    "OME-Zarr 0.4, Blosc LZ4": partial(files.ome_zarr, chunk=CHUNK),
    "OME-Zarr 0.5 from convert": converted,
    "N5, gzip": partial(files.n5, chunk=CHUNK),
    "Precomputed, raw": partial(files.precomputed, chunk=CHUNK),
    "Imaris, gzip": partial(files.imaris, chunk=(16, 128, 128)),
    "BigDataViewer": files.bigdataviewer,
    "CZI, zstd": files.czi,
    "NIfTI": files.nifti,
    "NIfTI, gzip": partial(files.nifti, suffix=".nii.gz"),
    "NRRD": files.nrrd,
    "NRRD, gzip": partial(files.nrrd, encoding="gzip"),
    "JPEG-2000 planes": files.jpeg2000_planes,
}


def rate_of(image, voxels, options):
    start = time.perf_counter()
    jaxcell.detect(image, **options)
    return voxels / 1e6 / (time.perf_counter() - start)


def decoder_rate(folder):
    """On all cores, from memory."""
    streams = [path.read_bytes() for path in sorted(folder.iterdir())[::4]]
    start = time.perf_counter()
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        voxels = sum(plane.size for plane in pool.map(imagecodecs.jpeg2k_decode, streams))
    return voxels / (time.perf_counter() - start) / 1e6


def rates(args):
    known = SETS[args.set]
    options = {"voxel_size": known.voxel_size, "diameter": known.diameter, "dark": False}
    volume = np.stack(list(mirrored_planes(args.data / args.set / "test", args.megavoxels)))
    from_memory = [rate_of(volume, volume.size, options) for _ in range(3)]
    for name in args.formats:
        with tempfile.TemporaryDirectory() as scratch:
            path = WRITERS[name](Path(scratch) / "a", volume)
            rate = max(rate_of(path, volume.size, options) for _ in range(4))  # the first compiles
            from_memory.append(rate_of(volume, volume.size, options))
            in_memory = max(from_memory[-3:])
            allowed, limit = in_memory, ""
            if "JPEG" in name:  # the same cores decode and compute
                limit = f", decoder {(decoder := decoder_rate(path)):.1f}"
                allowed = 1 / (1 / in_memory + 1 / decoder)
        print(
            f"{name}: {rate:.1f} Mvoxel/s, in memory {in_memory:.1f}{limit}: "
            f"{rate / allowed:.2f} ({verdict(rate / allowed, TARGET)})",
            flush=True,
        )


def lossy(plane, ratio):
    stream = io.BytesIO()
    Image.fromarray(plane).save(stream, "JPEG2000", irreversible=True, quality_layers=[ratio])
    return imagecodecs.jpeg2k_decode(stream.getvalue())


def cost_of_compression(args):
    for name in "nuclei-lightsheet", "embryo":
        known, folder = SETS[name], args.data / name / "test"
        options = {"voxel_size": known.voxel_size, "diameter": known.diameter, "dark": False}
        stacks = {p.stem: tifffile.imread(p.with_suffix(".tif")) for p in folder.glob("*.csv")}
        scores = []
        for change in (lambda plane: plane), partial(lossy, ratio=20):
            found = {
                stem: jaxcell.detect(np.stack([change(plane) for plane in stack]), **options)
                for stem, stack in stacks.items()
            }
            scores.append(jaxcell.evaluate(found, folder, known.max_distance).f1)
        print(f"{name}: F1 {scores[0]:.3f}, and {scores[1]:.3f} after 20x JPEG-2000")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that holds the sets")
    parser.add_argument("--set", default="nuclei-lightsheet", help="its texture and cell size")
    parser.add_argument("--megavoxels", type=float, default=120)
    parser.add_argument("--formats", nargs="*", choices=WRITERS, default=list(WRITERS))
    args = parser.parse_args()
    print(hardware())
    tune_for_blocks(None)
    rates(args)
    if any("JPEG" in name for name in args.formats):
        cost_of_compression(args)


if __name__ == "__main__":
    main()
