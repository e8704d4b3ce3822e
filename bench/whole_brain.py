"""Memory and time from 0.5 to 5 Gvoxels of plane files, under a mask, and for ten million cells.

Each figure is that of a whole process under `--memory 2GB`. It needs 15 GB of disk, and Linux.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import datasets
import numpy as np
import tifffile
from datasets import SETS, hardware, mirrored_planes

MEMORY = 2e9
# The largest volume's peak and time per voxel, over the smallest's; and a 10% mask's time.
FLAT, LINEAR, MASKED = 1.15, 1.15, 0.2
MANY_CELLS = 10_000_000


def measured(*words):
    return datasets.measured(sys.executable, "-m", "jaxcell", *words, "--memory=2GB")


def detect(image, table, *options):
    seconds, peak = measured("detect", image, "-o", table, *options)
    return seconds, peak, json.loads(table.with_suffix(".json").read_text())["cells"]


def write_planes(args, gigavoxels, scratch):
    """The folder, and its number of voxels."""
    folder, voxels = Path(tempfile.mkdtemp(dir=scratch)), 0
    for z, plane in enumerate(mirrored_planes(args.data / args.set / "test", 1000 * gigavoxels)):
        zstd = {"compression": "zstd", "compressionargs": {"level": 1}}
        tifffile.imwrite(folder / f"z{z}.tif", plane, **zstd)
        voxels += plane.size
    return folder, voxels


def at_most(value, target):
    return f"{value:.3g} (at most {target:g}: {'met' if value <= target else 'MISSED'})"


def scaling(args, scratch):
    options, runs = SETS[args.set].options, []
    for gigavoxels in args.gigavoxels:
        folder, voxels = write_planes(args, gigavoxels, scratch)
        seconds, peak, cells = detect(folder, scratch / "cells.csv", *options)
        runs.append((seconds / voxels, peak))
        print(
            f"{voxels / 1e9:.2f} Gvoxels: {cells} cells in {seconds:.1f} s, "
            f"{voxels / seconds / 1e6:.1f} Mvoxel/s; peak GB {at_most(peak / 1e9, MEMORY / 1e9)}",
            flush=True,
        )
    (small_time, small_peak), (large_time, large_peak) = runs[0], runs[-1]
    print(f"Peak, large over small: {at_most(large_peak / small_peak, FLAT)}")
    print(f"Time per voxel, large over small: {at_most(large_time / small_time, LINEAR)}")

    offsets = np.abs(np.stack(np.mgrid[-1:1:50j, -1:1:100j, -1:1:100j]))
    for name, distance in ("box", offsets.max(axis=0)), ("ball", np.linalg.norm(offsets, axis=0)):
        tifffile.imwrite(
            scratch / "mask.tif", (distance <= np.quantile(distance, 0.1)).astype("u1")
        )
        masked = detect(folder, scratch / "cells.csv", "--mask", scratch / "mask.tif", *options)[0]
        print(f"A {name} of 10% as mask: {masked:.1f} s, {at_most(masked / seconds, MASKED)}")


def converting(args, scratch):
    for gigavoxels in args.gigavoxels:
        folder, voxels = write_planes(args, gigavoxels, scratch)
        seconds, peak = measured(
            "convert", folder, f"{folder}.ome.zarr", *SETS[args.set].options[:2]
        )
        print(
            f"Converting {voxels / 1e9:.2f} Gvoxels: {voxels / seconds / 1e6:.0f} Mvoxel/s; "
            f"peak GB {at_most(peak / 1e9, MEMORY / 1e9)}"
        )


def record_many_cells(scratch):
    """A run of 12 Gvoxels whose blocks are all done, with random candidates as in packed tissue."""
    import tensorstore

    from jaxcell.blockwise import Result, RunRecord
    from jaxcell.blockwise.machines import Machine
    from jaxcell.detection.job import open_job
    from jaxcell.detection.preparation import prepare

    spec = {"driver": "zarr3", "kvstore": f"file://{scratch}/many.zarr/"}
    array = tensorstore.open(spec, create=True, dtype="uint16", shape=(1000, 3500, 3500)).result()
    rng, known = np.random.default_rng(0), SETS["nuclei-lightsheet"]
    array[:20] = rng.integers(0, 9, 3500, "u2")
    sizes = {"voxel_size": known.voxel_size, "diameter": known.diameter}
    job = open_job(scratch / "many.zarr", scratch / "many.csv", dark=False, **sizes)
    with RunRecord.open(job.output, job.identity) as record:
        search = prepare(job, Machine.here(job.budget), record)[""]
        for block in search.plan.layout:
            box = search.frame.voxels_under(block.write)
            count = round(1.15 * MANY_CELLS * box.size / array.size)
            low, high = [*box.start, 0.4, 3, 100, 1], [*box.stop, 1, 6, 900, 1]
            rows = rng.uniform(low, high, (count, 7)) - [0.5, 0.5, 0.5, 0, 0, 0, 0]
            record.add(0, Result(block.write, rows[np.argsort(rows[:, 0])], 1))


def merging(_, scratch):
    # In a process of its own, because a child's peak starts at its parent's size.
    code = f"import whole_brain as w; w.record_many_cells(w.Path({str(scratch)!r}))"
    subprocess.run([sys.executable, "-c", code], cwd=Path(__file__).parent, check=True)
    options = "--bright", *SETS["nuclei-lightsheet"].options
    seconds, peak, cells = detect(scratch / "many.zarr", scratch / "many.csv", *options)
    print(f"Merging {cells} cells: {seconds:.1f} s; peak GB {at_most(peak / 1e9, MEMORY / 1e9)}")


def main():
    parts = {"scaling": scaling, "converting": converting, "merging": merging}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that holds the sets")
    parser.add_argument("--set", default="nuclei-lightsheet")
    parser.add_argument("--gigavoxels", type=float, nargs="+", default=[0.5, 5])
    parser.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
    args = parser.parse_args()
    print(hardware())
    for part in args.parts:
        with tempfile.TemporaryDirectory() as scratch:
            parts[part](args, Path(scratch))


if __name__ == "__main__":
    main()
