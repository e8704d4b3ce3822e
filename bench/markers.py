"""Classes on real sets, the share of double positives by both routes, and speed."""

import argparse
import shutil
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import tifffile
from datasets import command, hardware, verdict

import jaxcell
from jaxcell.phantoms.markers import DIAMETER, SIZE, double_label, share_of

# Voxel size, diameter, the distance of a match, channels, and the targets.
SETS = {
    "tracer-macaque": (2.59, 16, 10, None, {"with class": 0.82}),
    "cfos-pv-hippocampus": (0.625, 10, 6, (0, 1), {"cfos": 0.82, "pv": 0.85}),
}


def real(data, minutes, seed):
    for name, (size, diameter, distance, channel, targets) in SETS.items():
        options = {"diameter": diameter, "channel": channel, "minutes": minutes, "seed": seed}
        model = jaxcell.train(data / name / "train", voxel_size=size, masks=False, **options)
        found = jaxcell.detect(data / name / "test", model=model, voxel_size=size)
        scores = jaxcell.evaluate(found, data / name / "test", distance).details
        f1 = {key: own["f1"] for key, own in scores["classes"].items()}
        f1["with class"] = scores["f1_with_class"]
        print(name, model.card.training["steps"], "steps", scores["confusion"])
        for key, value in f1.items():
            print(f"  {key}: {value:.3f}", verdict(value, targets[key]) if key in targets else "")


def shares(minutes, seed):
    """Trained where only 2% are double positive."""
    data, read = [double_label(0.02, i) for i in range(2)], {"axes": "cyx", "voxel_size": SIZE}
    options = read | {"diameter": DIAMETER, "seed": seed}
    both = jaxcell.train(data, channel=(0, 1), minutes=minutes, **options)
    each = [
        jaxcell.train(
            [
                (image, cells[cells["class"].str.contains(marker)][["y", "x"]])
                for image, cells in data
            ],
            channel=channel,
            minutes=minutes / 2,
            **options,
        )
        for channel, marker in enumerate(["cfos", "pv"])
    ]
    for share in 0, 0.05, 0.2, 0.5, 0.8:
        image, cells = double_label(share, 9, side=1000, count=2000)
        apart = (jaxcell.detect(image, model=model, **read) for model in each)
        routes = (
            jaxcell.detect(image, model=both, **read),
            jaxcell.colocalise(*apart, max_distance=5, names="cfos,pv"),
        )
        errors = [100 * (share_of(found) - share_of(cells)) for found in routes]
        met = "met" if max(map(abs, errors)) <= 2 else "MISSED"
        print(
            "{:.0%}: off by {:+.1f} points by classes, {:+.1f} by colocalise ({})".format(
                share, *errors, met
            )
        )


def seconds(work):
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def speed():
    rng, folder = np.random.default_rng(0), Path(tempfile.mkdtemp())
    a = rng.uniform(0, 3000, (10**6, 3))
    b = np.r_[a[:300_000] + rng.normal(0, 1, (300_000, 3)), rng.uniform(0, 3000, (700_000, 3))]
    for name, points in ("a", a), ("b", b):
        jaxcell.Cells(points, *np.ones((3, len(points)), "f4"), (1.0,) * 3).save(
            folder / f"{name}.csv"
        )
    _, taken = command(
        "colocalise",
        folder / "a.csv",
        folder / "b.csv",
        "-o",
        folder / "c.csv",
        "--max-distance",
        5,
    )
    print(f"colocalise, 10⁶ with 10⁶: {taken:.1f} s ({'met' if taken <= 10 else 'MISSED'})")

    image = np.tile(double_label(0.3, 0, side=1000, count=2000)[0], (1, 8, 8))[[0, 1, 1]]
    tifffile.imwrite(
        path := folder / "a.tif",
        image,
        photometric="minisblack",
        compression="zlib",
        tile=(512, 512),
    )
    options = {"axes": "cyx", "voxel_size": SIZE}
    search = partial(jaxcell.detect, path, diameter=DIAMETER, dark=False, channel=0, **options)
    works = (
        search,
        partial(search, measure=(1, 2)),
        lambda: [jaxcell.open_image(path, channel=c, **options)[...] for c in (1, 2)],
    )
    plain, measured, reading = (min(seconds(work) for _ in range(3)) for work in works)
    print(f"detect {plain:.2f} s; --measure adds {measured - plain:.2f}; reading {reading:.2f}")
    shutil.rmtree(folder)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["real", "shares", "speed"])
    parser.add_argument("data", type=Path, nargs="?", help="the folder that holds the sets")
    parser.add_argument("--minutes", type=float, default=2)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    print(hardware())
    if args.part == "real":
        real(args.data, args.minutes, args.seed)
    elif args.part == "shares":
        shares(args.minutes, args.seed)
    else:
        speed()


if __name__ == "__main__":
    main()
