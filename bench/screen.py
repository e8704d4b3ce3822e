"""The cells that the screen costs: the bundled models with it and without, on the 3D sets."""

import argparse
from pathlib import Path
from unittest.mock import patch

import numpy as np
from datasets import SETS, labelled_images, verdict

import jaxcell
from jaxcell.models import Detector
from jaxcell.phantoms import simulate

KEPT = 0.998


def report(name, images, voxel_size, diameter):
    kept = total = 0
    for image, dark in images:
        options = {"voxel_size": voxel_size, "diameter": diameter, "dark": dark}
        cells = jaxcell.detect(image, **options)
        with patch.object(Detector, "is_screened", False):
            every = jaxcell.detect(image, **options)
        kept, total = kept + jaxcell.evaluate(cells, every, diameter / 10).tp, total + len(every)
    print(f"{name}: {kept} of {total} ({verdict(kept / total, KEPT)})", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that holds the sets")
    args = parser.parse_args()
    for size in (3.3, 1.5, 1.5), (7, 1.7, 1.7):
        drawn = (
            simulate((20, 96, 96), size, 10, np.random.default_rng([5, i])) for i in range(100)
        )
        report(f"simulated at {size}", ((image, dark) for image, _, dark in drawn), size, 10)
    for name, known in SETS.items():
        if len(known.voxel_size) == 2:
            continue
        images = ((image, known.dark) for _, image, _ in labelled_images(args.data / name / "test"))
        report(name, images, known.voxel_size, known.diameter)


if __name__ == "__main__":
    main()
