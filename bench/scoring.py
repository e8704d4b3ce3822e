"""`jaxcell evaluate` on a million points against a million, from CSV files to the scores."""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np
from datasets import command, hardware

from jaxcell.metrics import match_points

TARGET_SECONDS = 60
SPACING, MAX_DISTANCE = 10.0, 5.0


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--points", type=int, default=1_000_000)
    count = parser.parse_args().points
    rng = np.random.default_rng(0)
    truth = rng.uniform(0, SPACING * count ** (1 / 3), (count, 3))
    found = rng.permutation(truth + rng.normal(0, 2, truth.shape))
    print(hardware())
    with tempfile.TemporaryDirectory() as scratch:
        tables = Path(scratch, "found.csv"), Path(scratch, "truth.csv")
        for table, points in zip(tables, (found, truth), strict=True):
            np.savetxt(table, points, "%.3f", ",", header="z,y,x", comments="")
        options = ["--voxel-size", 1, "--max-distance", MAX_DISTANCE, "--json"]
        scores, seconds = command("evaluate", *tables, *options)
    print(f"evaluate: {seconds:.1f} s (target {TARGET_SECONDS} s), {scores.strip()}")
    start = time.perf_counter()
    pairs = match_points(found, truth, MAX_DISTANCE)
    print(f"match_points: {time.perf_counter() - start:.1f} s, {len(pairs)} pairs")


if __name__ == "__main__":
    main()
