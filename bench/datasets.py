"""The labelled sets that the benchmarks know. docs/benchmarks.md credits their sources."""

import json
import math
import os
import platform
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np


class DataSet(NamedTuple):
    voxel_size: tuple[float, ...]
    diameter: float
    max_distance: float
    dark: bool = False

    @property
    def options(self):
        return ["--voxel-size", ",".join(map(str, self.voxel_size)), "--diameter", self.diameter]


SETS = {
    "cfos-lightsheet": DataSet((6, 1.62, 1.62), 9, 7),
    "microglia-lightsheet": DataSet((4, 1.6, 1.6), 13, 8),
    "cfos-hippocampus": DataSet((0.625, 0.625), 9, 5),
    "tracer-macaque": DataSet((2.59, 2.59), 16, 10),
    "iba1-dab": DataSet((0.7, 0.7), 9, 7, dark=True),
    "nissl-mouse": DataSet((0.46, 0.46), 7, 4, dark=True),
    "nissl-rat": DataSet((0.346, 0.346), 10, 5, dark=True),
    "dsb2018-fluo": DataSet((1, 1), 21, 10),
    "dsb2018-small": DataSet((1, 1), 12, 6),
    "nuclei-lightsheet": DataSet((4, 0.75, 0.75), 10, 5),
    "embryo": DataSet((1.75, 0.8, 0.8), 14, 6),
}


def labelled_images(folder):
    """Each image's name, its voxels and its points, without jaxcell."""
    from imageio.v3 import imread

    ndim = len(SETS[folder.parent.name].voxel_size)
    for table in sorted(folder.glob("*.csv")):
        image = imread(next(p for p in folder.glob(f"{table.stem}.*") if p != table))
        rows = [line.split(",")[:ndim] for line in table.read_text().split()[1:]]
        yield table.stem, image, np.array(rows, float).reshape(-1, ndim)


def first_image(folder):
    import tifffile

    return tifffile.imread(min(p for p in folder.glob("*.tif") if "_labels" not in p.name))


def _first_image(folder, megavoxels):
    """With the padding that mirrors it out to a volume half as deep as it is wide."""
    image = first_image(folder)
    depth = math.ceil((megavoxels * 1e6 / 4) ** (1 / 3))
    shape = (depth, 2 * depth, 2 * depth)
    return image, [(0, max(0, want - have)) for want, have in zip(shape, image.shape, strict=True)]


def mirrored_volume(folder, megavoxels):
    return np.pad(*_first_image(folder, megavoxels), "symmetric")


def mirrored_planes(folder, megavoxels):
    """With a little new noise, so that no codec gains from the repeats."""
    (image, more), rng = _first_image(folder, megavoxels), np.random.default_rng(0)
    for z in np.pad(np.arange(len(image)), more[0], "symmetric"):
        plane = np.pad(image[z], more[1:], "symmetric").astype("u2")
        yield plane + rng.integers(0, 4, plane.shape, "u1")


def run(*words):
    """A command's output and its wall time in seconds."""
    start = time.perf_counter()
    result = subprocess.run(list(map(str, words)), capture_output=True, text=True)
    if result.returncode:
        sys.exit(result.stderr)
    return result.stdout, time.perf_counter() - start


def measured(*words):
    """A command's seconds and peak memory. A child's peak starts at its parent's size."""
    launcher = (
        "import resource, subprocess, sys, time; start = time.perf_counter(); "
        "subprocess.run(sys.argv[1:], stdout=sys.stderr, check=True); "
        "print(time.perf_counter() - start, resource.getrusage(-1).ru_maxrss * 1024)"
    )
    return tuple(map(float, run(sys.executable, "-c", launcher, *words)[0].split()))


def command(*args):
    return run(sys.executable, "-m", "jaxcell", *args)


def accuracy_of(name, folder, *options):
    """F1 and found over true cells, pooled over labelled images, with these options of detect."""
    with tempfile.TemporaryDirectory() as found:
        command("detect", folder, "-o", found, *SETS[name].options[:2], *options)
        distance = SETS[name].max_distance
        scores, _ = command("evaluate", found, folder, "--max-distance", distance, "--json")
    scores = json.loads(scores)
    return scores["f1"], (scores["tp"] + scores["fp"]) / (scores["tp"] + scores["fn"])


def f1_of(name, folder, *options):
    return accuracy_of(name, folder, *options)[0]


def processor():
    cpuinfo = Path("/proc/cpuinfo")
    lines = cpuinfo.read_text().splitlines() if cpuinfo.exists() else []
    names = [line.split(":")[1].strip() for line in lines if line.startswith("model name")]
    return f"{os.cpu_count()} cores of {names[0] if names else platform.processor()}"


def hardware():
    return f"{processor()}, {' '.join(command('info')[0].splitlines()[0].split())}"


def verdict(value, target):
    return f"target {target:g}: {'met' if value >= target else 'MISSED'}"
