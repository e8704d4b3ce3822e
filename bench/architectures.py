"""Parameters, speed and F1 of each architecture, trained from scratch for the same time."""

import argparse
from pathlib import Path

from datasets import SETS, command, f1_of, hardware, mirrored_volume, verdict
from peers import best_seconds

import jaxcell
from jaxcell.nets import count_parameters
from jaxcell.nets.config import BCFIND

NAME, TARGET = "nuclei-lightsheet", 0.6


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that holds the sets")
    parser.add_argument("models", type=Path, help="where to keep the models, by architecture")
    parser.add_argument("--arch", nargs="+", default=["compact", *BCFIND])
    parser.add_argument("--minutes", type=float, default=3)
    args = parser.parse_args()
    folder, size = args.data / NAME, SETS[NAME].voxel_size
    volume = mirrored_volume(folder / "test", 32)
    print(hardware())
    for arch in args.arch:
        options = [*SETS[NAME].options, "--arch", arch, "--scratch", "--minutes", args.minutes]
        _, seconds = command("train", folder / "train", "-o", args.models / arch, *options)
        f1 = f1_of(NAME, folder / "test", "--model", args.models / arch)
        model = jaxcell.load_model(args.models / arch)
        detecting = best_seconds(
            lambda m=model: jaxcell.detect(volume, model=m, voxel_size=size), 2
        )
        print(
            f"{arch}: {count_parameters(model.variables):,} parameters, "
            f"{volume.size / detecting / 1e6:.1f} Mvoxel/s, F1 {f1:.3f} ({verdict(f1, TARGET)}), "
            f"{model.card.training['steps']} steps in {seconds:.0f} s",
            flush=True,
        )


if __name__ == "__main__":
    main()
