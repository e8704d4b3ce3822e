"""Detection on an accelerator beside PyTorch and CuPy, its agreement with the CPU, and training.

The input is a labelled set's first image, mirrored out. Peers run in this environment.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import jax
import numpy as np
from datasets import SETS, mirrored_volume, run, verdict

import jaxcell

TARGET_GVOXELS, TARGET_RATIO = 2, 10


def timed(call):
    start = time.perf_counter()
    return call(), time.perf_counter() - start


def on_cpu(volume, name, scratch):
    np.save(scratch / "part.npy", volume)
    code = (
        "import sys, numpy, jaxcell; jaxcell.detect(numpy.load(sys.argv[1]), sys.argv[2], "
        f"voxel_size={SETS[name].voxel_size}, diameter={SETS[name].diameter}, dark=False)"
    )
    words = [sys.executable, "-c", code, scratch / "part.npy", scratch / "cpu.csv"]
    subprocess.run(words, env=os.environ | {"JAX_PLATFORMS": "cpu"}, check=True)
    return scratch / "cpu.csv"


def measure(name, args, scratch):
    known = SETS[name]
    sizes = {"voxel_size": known.voxel_size, "diameter": known.diameter}
    volume = mirrored_volume(args.data / name / "train", 1000 * args.gigavoxels)
    seconds = []
    for _ in range(4):
        cells, took = timed(lambda: jaxcell.detect(volume, dark=False, **sizes))
        seconds.append(took)
    rate = volume.size / np.median(seconds[1:]) / 1e9
    print(
        f"{name}: {volume.shape}, {len(cells)} cells; first call {seconds[0]:.1f} s, then "
        f"{np.round(seconds[1:], 2)} s: {rate:.2f} Gvoxel/s ({verdict(rate, TARGET_GVOXELS)})"
    )
    part = volume[:128, :512, :512]
    ours, theirs = jaxcell.detect(part, dark=False, **sizes), on_cpu(part, name, scratch)
    print(f"  against the CPU, within 0.1 µm: {jaxcell.evaluate(ours, theirs, 0.1)}")
    geometry = ["--voxel-size", *known.voxel_size, "--diameter", known.diameter]
    script = Path(__file__).with_name("peers.py")
    output, _ = run(sys.executable, script, "unet_gpu", scratch / "part.npy", *geometry)
    peer = float(output.split()[-1]) / 1000
    ratio = rate / peer
    print(f"  unet and DoG: {peer:.3f} Gvoxel/s; {ratio:.1f}x ({verdict(ratio, TARGET_RATIO)})")
    if args.train:
        model, took = timed(lambda: jaxcell.train(args.data / name / "train", minutes=1, **sizes))
        print(f"  train --minutes 1: {model.card.training['steps']} steps in {took:.0f} s")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that holds the sets")
    parser.add_argument("--sets", nargs="+", default=["nuclei-lightsheet", "embryo"])
    parser.add_argument("--gigavoxels", type=float, default=8)
    parser.add_argument("--train", action="store_true", help="time training too")
    args = parser.parse_args()
    print(f"{jax.devices()[0].device_kind}, {os.cpu_count()} cores, jax {jax.__version__}")
    for name in args.sets:
        with tempfile.TemporaryDirectory() as scratch:
            measure(name, args, Path(scratch))


if __name__ == "__main__":
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # leave room for the peers
    main()
