"""F1 on test/ against the number of labelled cells, from scratch and fine-tuned."""

import argparse
import shutil
import tempfile
from pathlib import Path

import numpy as np
from datasets import SETS, command, f1_of, hardware

from jaxcell import open_image, read_points
from jaxcell.io.folders import labelled_images_in, stem

# 100 labels and one minute should come this close to all labels.
TARGET_GAP = 0.03
IMAGES = 4


def label_boxes(source, target, count, voxel_size):
    """Copy a few images, each with only one box of its cells labelled: `count` cells in all."""
    rng = np.random.default_rng(0)
    pairs = labelled_images_in(source)
    share = count / min(IMAGES, len(pairs))
    for index in rng.permutation(len(pairs)):
        image, table = pairs[index]
        points, shape = read_points(table), open_image(image).shape
        centre = points[rng.integers(len(points))]
        distances = np.sort(np.abs((points - centre) * voxel_size).max(axis=1))
        reach = distances[min(round(share), count, len(points)) - 1] / np.array(voxel_size)
        start, stop = np.clip(np.rint([centre - reach, centre + reach + 1]), 0, shape)
        inside = points[((points + 0.5 >= start) & (points + 0.5 < stop)).all(axis=1)][:count]
        axes = "zyx"[-len(shape) :]
        names = [f"{axis}_{end}" for end in ("start", "stop") for axis in axes]
        shutil.copy(image, target)
        for name, rows, header in ("", inside, axes), ("_regions", [[*start, *stop]], names):
            path = target / f"{stem(image)}{name}.csv"
            np.savetxt(path, rows, "%g", ",", header=",".join(header), comments="")
        count -= len(inside)
        if count <= 0:
            return


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that holds the sets")
    parser.add_argument("--sets", nargs="+", choices=SETS, default=list(SETS))
    parser.add_argument("--labels", nargs="+", default=["25", "100", "all"])
    parser.add_argument("--starts", nargs="+", default=["fine-tune", "scratch"])
    parser.add_argument("--minutes", type=float, default=1)
    args = parser.parse_args()
    print(f"{hardware()}. Target: with 100 labels, within {TARGET_GAP} of accuracy.py's F1.")
    for name in args.sets:
        for count in args.labels:
            with tempfile.TemporaryDirectory() as data, tempfile.TemporaryDirectory() as model:
                source = args.data / name / "train"
                if count == "all":
                    shutil.copytree(source, data, dirs_exist_ok=True)
                else:
                    label_boxes(source, Path(data), int(count), SETS[name].voxel_size)
                for start in args.starts:
                    options = [*SETS[name].options, "--minutes", args.minutes, f"--{start}"]
                    command("train", data, "-o", model, *options)
                    f1 = f1_of(name, args.data / name / "test", "--model", model)
                    print(f"{name}, {count} labels, {start}: F1 {f1:.3f}", flush=True)


if __name__ == "__main__":
    main()
