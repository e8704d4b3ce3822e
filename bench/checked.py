"""How often the interval of `count --checked` holds the true count, with a detector that is biased.

The labels stand in for the user's corrections. Stereology's estimate is from the same boxes.
"""

import argparse
from pathlib import Path

import numpy as np
from datasets import SETS
from scipy import stats

import jaxcell
from jaxcell.atlas.slabs import open_slabs
from jaxcell.fractionator.checked import corrected, draw_boxes


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that holds the sets")
    parser.add_argument("--sets", nargs="+", choices=SETS, default=["nissl-mouse", "dsb2018-fluo"])
    parser.add_argument("--boxes", type=int, default=30)
    args = parser.parse_args()
    for name in args.sets:
        known, folder = SETS[name], args.data / name / "test"
        found = jaxcell.detect(
            folder, voxel_size=known.voxel_size, diameter=known.diameter, dark=known.dark
        )
        # It drops the quarter that it is least sure of.
        least = np.percentile(np.concatenate([cells.score for cells in found.values()]), 25)
        found = {key: cells[cells.score > least] for key, cells in found.items()}
        truth = {
            key: jaxcell.read_points(folder / f"{key}.csv").reshape(-1, len(known.voxel_size))
            for key in found
        }
        total, true = (sum(map(len, each.values())) for each in (found, truth))
        slabs, rng, rows = open_slabs(found, None, None), np.random.default_rng(0), []
        for _ in range(200):
            draws = draw_boxes(slabs, known.diameter, args.boxes, rng)
            x, y = (
                np.array([d.box.contains(np.asarray(each[d.image])).sum() for d in draws])
                for each in (found, truth)
            )
            chances = np.array([draw.chance for draw in draws])
            _, low, high = corrected(total, x, y, chances)
            # Blind to the detector, each box stands for as many as its size says.
            room = sum(np.prod(slab.image.shape) for slab in slabs)
            blind = y * room / np.array([draw.box.size for draw in draws])
            widths = [
                2 * stats.t.ppf(0.975, len(y) - 1) * stats.sem(each)
                for each in (y / chances, blind)
            ]
            rows.append([low <= true <= high, high - low, *widths])
        covered, ours, weighed, blind = np.mean(rows, axis=0)
        print(
            f"{name}: {total} found of {true}; covered {covered:.1%} (target 90 to 98%); "
            f"±{ours / 2 / true:.1%}, which is {ours / blind:.2f} of stereology's (target 0.67), "
            f"and {ours / weighed:.2f} of that with the boxes' chances"
        )


if __name__ == "__main__":
    main()
