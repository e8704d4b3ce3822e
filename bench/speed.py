"""The whole `jaxcell detect` command beside its peers, on a large volume of real texture."""

import argparse
import sys
import tempfile
from pathlib import Path

import numpy as np
import tensorstore
from datasets import SETS, command, hardware, mirrored_volume, run, verdict

# How many times faster than each peer. "none" is `--model none` against blob_dog.
TARGETS = {
    "embryo": {"unet": 20, "blob_dog": 6, "stardist": 10, "none": 10},
    "nuclei-lightsheet": {"unet": 10, "blob_dog": 4, "stardist": 10, "none": 10},
}
BUNDLED_TARGET = 0.8
PEER_BOX = np.s_[:128, :256, :256]


def write_zarr(path, volume):
    """With the compressor that zarr-python gives version 2 arrays by default."""
    compressor = {"id": "blosc", "cname": "lz4", "clevel": 5, "shuffle": 1}
    spec = {
        "driver": "zarr",
        "kvstore": {"driver": "file", "path": str(path)},
        "metadata": {"chunks": [64, 128, 128], "compressor": compressor},
    }
    store = tensorstore.open(spec, create=True, dtype=volume.dtype, shape=volume.shape).result()
    store.write(volume).result()


def compare(name, args, scratch):
    volume = mirrored_volume(args.data / name / "test", args.megavoxels)
    write_zarr(scratch / "volume.zarr", volume)
    np.save(scratch / "part.npy", volume[PEER_BOX])
    megavoxels = volume.size / 1e6
    print(f"{name}: {volume.shape} {volume.dtype}, {megavoxels:.0f} Mvoxels", flush=True)
    del volume

    def ours(label, *model):
        options = ["-o", scratch / "cells.csv", *model, *SETS[name].options]
        _, seconds = command("detect", scratch / "volume.zarr", *options)
        cells = (scratch / "cells.csv").read_bytes().count(b"\n") - 1
        rate = megavoxels / seconds
        print(f"  {label}: {rate:.1f} Mvoxel/s, {cells} cells in {seconds:.1f} s", flush=True)
        return rate

    trained = ours("jaxcell", "--model", args.models / f"{name}-0")
    share = ours("bundled") / trained
    print(f"  bundled / trained: {share:.2f} ({verdict(share, BUNDLED_TARGET)})")
    blobs = ours("--model none", "--model", "none")
    geometry = ["--voxel-size", *SETS[name].voxel_size, "--diameter", SETS[name].diameter]
    for peer in ("unet", "blob_dog", "stardist"):
        script = Path(__file__).with_name("peers.py")
        output, _ = run(args.peers_python, script, peer, scratch / "part.npy", *geometry)
        rate = float(output.split()[-1])
        ratios = [("jaxcell", trained / rate, TARGETS[name][peer])]
        if peer == "blob_dog":
            ratios.append(("--model none", blobs / rate, TARGETS[name]["none"]))
        results = "; ".join(f"{who} {r:.1f}x ({verdict(r, target)})" for who, r, target in ratios)
        print(f"  {peer}: {rate:.2f} Mvoxel/s; {results}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that holds the sets")
    parser.add_argument("models", type=Path, help="the models that accuracy.py left")
    parser.add_argument("--peers-python", default=sys.executable, help="has requirements.txt")
    parser.add_argument("--sets", nargs="+", choices=TARGETS, default=list(TARGETS))
    parser.add_argument("--megavoxels", type=float, default=500)
    args = parser.parse_args()
    print(hardware())
    for name in args.sets:
        with tempfile.TemporaryDirectory() as scratch:
            compare(name, args, Path(scratch))


if __name__ == "__main__":
    main()
