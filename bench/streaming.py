"""Memory and time of `train` on 0.2 and 2 Gvoxels of labelled stacks, under `--memory 2GB`."""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import tifffile
from datasets import SETS, hardware
from whole_brain import MEMORY, at_most, measured

NAME, REPEATS, STEPS = "nuclei-lightsheet", (2, 5, 5), 1000


def write_stack(source, folder):
    """One labelled stack, repeated along each axis."""
    image = tifffile.imread(source.with_suffix(".tif"))
    corners = np.argwhere(np.ones(REPEATS)) * image.shape
    points = (np.loadtxt(source, delimiter=",", skiprows=1) + corners[:, None]).reshape(-1, 3)
    tifffile.imwrite(folder / "0.tif", stack := np.tile(image, REPEATS), compression="zstd")
    np.savetxt(folder / "0.csv", points, "%.2f", ",", header="z,y,x", comments="")
    return stack.size


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that holds the sets")
    parser.add_argument("--stacks", nargs="+", type=int, default=[4, 40])
    args = parser.parse_args()
    print(hardware())
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        voxels = write_stack(min((args.data / NAME / "train").glob("*.csv")), folder)
        for count in args.stacks:
            for copy in (folder / f"{i}{end}" for i in range(count) for end in (".tif", ".csv")):
                if not copy.exists():
                    copy.hardlink_to(copy.with_stem("0"))
            options = "-o", folder / "model", "--steps", STEPS, *SETS[NAME].options
            seconds, peak = measured("train", folder, *options)
            gigavoxels = count * voxels / 1e9
            print(
                f"{gigavoxels:.2f} Gvoxels: {seconds:.0f} s, GB {at_most(peak / 1e9, MEMORY / 1e9)}"
            )


if __name__ == "__main__":
    main()
