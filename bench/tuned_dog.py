"""A plain difference of Gaussians in SciPy, tuned on each set's train/ and scored on its test/.

The scale and the threshold are tuned, and so is whether it runs on the image or on its logarithm.
"""

import argparse
import itertools
from pathlib import Path

import numpy as np
from datasets import SETS, labelled_images
from scipy import ndimage

from jaxcell.metrics import Scores
from jaxcell.metrics.matching import candidate_pairs, most_pairs

SIGMAS = (0.14, 0.2, 0.28, 0.4)  # in diameters
RATIO = 1.6
# The thresholds that are tried find so many times the true number of cells.
COUNTS = np.geomspace(0.4, 2, 17)


def peaks(image, known, sigma, logarithm):
    """Positions in µm, and heights."""
    size, image = np.array(known.voxel_size), image.astype("f4")
    grey = image[..., :3] @ np.float32([0.299, 0.587, 0.114]) if image.ndim > len(size) else image
    grey = (np.log(grey + 10) if logarithm else grey) * (-1 if known.dark else 1)
    fine, coarse = (
        ndimage.gaussian_filter(grey, sigma * known.diameter * n / size) for n in (1, RATIO)
    )
    response = fine - coarse
    window = 2 * np.ceil(0.25 * known.diameter / size).astype(int) + 1
    is_peak = (response == ndimage.maximum_filter(response, window)) & (response > 0)
    return np.argwhere(is_peak) * size, response[is_peak]


def scores(found, images, known, threshold):
    total = Scores()
    for (positions, heights), (*_, points) in zip(found, images, strict=True):
        kept = positions[heights > threshold]
        graph = candidate_pairs(kept, points * known.voxel_size, known.max_distance)
        hits = int((most_pairs(graph) >= 0).sum()) if graph.nnz else 0
        total += Scores(hits, len(kept) - hits, len(points) - hits)
    return total


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that holds the sets")
    parser.add_argument("--sets", nargs="+", choices=SETS, default=list(SETS))
    args = parser.parse_args()
    for name in args.sets:
        known, trials = SETS[name], []
        train, test = (list(labelled_images(args.data / name / s)) for s in ("train", "test"))
        cells = sum(len(points) for *_, points in train)
        for setting in itertools.product(SIGMAS, (False, True)):
            found = [peaks(image, known, *setting) for _, image, _ in train]
            heights = np.sort(np.concatenate([own for _, own in found]))[::-1]
            for threshold in heights.take((COUNTS * cells).astype(int), mode="clip"):
                trials.append((scores(found, train, known, threshold).f1, setting, threshold))
        _, setting, threshold = max(trials)
        found = [peaks(image, known, *setting) for _, image, _ in test]
        print(
            f"{name}: F1 {scores(found, test, known, threshold).f1:.3f}, with {setting}", flush=True
        )


if __name__ == "__main__":
    main()
