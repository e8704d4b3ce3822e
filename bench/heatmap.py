"""The level, the power and the speed of `heatmap`'s cluster test: 6 against 6 in the Allen atlas.

Cells are Poisson, at 2000 in a mm³. Animals differ by 10% overall and 20% in each region.
"""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np
from datasets import hardware, run

from jaxcell.atlas.atlas_maps import AtlasGrid
from jaxcell.atlas.reference import Atlas
from jaxcell.statistics.clusters import FORMING_P, find_clusters

IS_SECOND, BALL, RADIUS = np.arange(12) >= 6, np.array([5000, 4200, 3500]), 500
PEER = f"""
import sys, time, nibabel, numpy as np
from nilearn.maskers import NiftiMasker
from nilearn.mass_univariate import permuted_ols
maps = np.load(sys.argv[1])
inside = ~np.isnan(maps[0])
masker = NiftiMasker(nibabel.Nifti1Image(inside.astype("u1"), np.eye(4))).fit()
start = time.perf_counter()
permuted_ols((np.arange(12) >= 6)[:, None] * 1.0, maps[:, inside], n_perm=924, masker=masker,
    threshold={FORMING_P}, n_jobs=2, output_type="dict", verbose=0)
print(time.perf_counter() - start)
"""


def simulated(grid, rng, fold=1):
    brain, (_, regions) = grid.ids > 0, np.unique(grid.ids, return_inverse=True)
    away = np.linalg.norm((np.argwhere(brain) + 0.5) * grid.step - BALL, axis=1)
    room, maps = grid.smooth(brain)[brain], np.full((12, *grid.shape), np.nan, "f4")
    for own, is_second in zip(maps, IS_SECOND, strict=True):
        rates = (
            2000
            * (grid.step / 1000) ** 3
            * rng.lognormal(0, 0.1)
            * rng.lognormal(0, 0.2, regions.max() + 1)
        )
        cells = np.zeros(grid.shape)
        cells[brain] = rng.poisson(
            rates[regions[brain]] * np.where(is_second & (away < RADIUS), fold, 1)
        )
        own[brain] = np.cbrt(grid.smooth(cells)[brain] / room)
    return maps


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that holds atlas/")
    parser.add_argument("part", choices=["level", "power", "speed"])
    parser.add_argument("--studies", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--peers-python", help="one that has nilearn")
    args = parser.parse_args()
    atlas = Atlas.open(args.data / "atlas/annotation_100.nrrd")
    rng = np.random.default_rng(args.seed)
    grid = AtlasGrid.of(atlas, None, None, 12)
    print(hardware())
    if args.part == "speed":
        maps, start = simulated(grid, rng, 2), time.perf_counter()
        find_clusters(maps, IS_SECOND, 924, rng)
        print(f"All 924 permutations: {(seconds := time.perf_counter() - start):.1f} s (target 60)")
        if args.peers_python:
            with tempfile.NamedTemporaryFile(suffix=".npy") as file:
                np.save(file.name, maps)
                theirs = float(run(args.peers_python, "-c", PEER, file.name)[0].split()[-1])
            print(f"Nilearn: {theirs:.1f} s, {theirs / seconds:.1f} times as long (target 2)")
        return
    hits, errors = 0, []
    for _ in range(args.studies):
        found = find_clusters(simulated(grid, rng, 1 + (args.part == "power")), IS_SECOND, 924, rng)
        if len(found.p) and found.p[0] < 0.05:
            hits += 1
            errors.append(
                np.linalg.norm((np.argwhere(found.labels == 1).mean(0) + 0.5) * grid.step - BALL)
            )
    print(f"{hits} of {args.studies} studies show a cluster")
    if args.part == "power":
        inside = np.sum(np.less(errors, RADIUS))
        print(f"{inside} in the ball; the median lies {np.median(errors):.0f} µm off")


if __name__ == "__main__":
    main()
