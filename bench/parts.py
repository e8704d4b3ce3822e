"""Registration of parts of a real brain, whose true place in the atlas is known."""

import argparse
import time
from pathlib import Path

import nrrd
import numpy as np
import tifffile

import jaxcell

# Of 132 × 80 × 114 voxels of 100 µm, from anterior, superior and right.
CUTS = {
    "whole": np.s_[:],
    "hind 4 mm": np.s_[92:],
    "front 5 mm": np.s_[:50],
    "slab of 3 mm": np.s_[55:85],
    "hemisphere and 1 mm": np.s_[:, :, :67],
    "top 4 mm": np.s_[:, :40],
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that holds atlas/")
    parser.add_argument("--only", type=int, nargs="+", default=range(2 * len(CUTS)))
    args = parser.parse_args()
    folder = args.data / "atlas"
    brain = tifffile.imread(folder / "brainreg_output/downsampled_standard.tiff")
    ids = nrrd.read(str(folder / "annotation_100.nrrd"))[0]
    atlas = {
        "atlas": folder / "annotation_100.nrrd",
        "template": folder / "average_template_100.nrrd",
    }
    cases = [(name, in_medium) for in_medium in (False, True) for name in CUTS]
    for name, in_medium in (cases[i] for i in args.only):
        kept = np.zeros(ids.shape, bool)
        kept[CUTS[name]] = True
        cells = np.random.default_rng(0).permutation(np.argwhere(kept & (ids > 0)))[:5000]
        image = np.where(kept, brain, np.percentile(brain, 5)) if in_medium else brain[CUTS[name]]
        corner, start = 0 if in_medium else np.argwhere(kept)[0], time.perf_counter()
        fit = jaxcell.register(image, orientation="asr", voxel_size=100, **atlas)
        seconds = time.perf_counter() - start
        off = np.linalg.norm(
            fit.to_atlas((cells - corner + 0.5) * 100) - (cells + 0.5) * 100, axis=1
        )
        table = jaxcell.count(cells - corner, registration=fit, voxel_size=100)
        volume = table["volume_mm3"][table["region_id"] > 0].sum() / (ids[kept] > 0).sum() * 1000
        print(
            f"{name}{', in medium' * in_medium}: {np.mean(off > 500):.1%} over 500 µm (target 5%), "
            f"median {np.median(off):.0f} µm, volume × {volume:.2f}, {seconds:.0f} s",
            fit.record["warning"] or "",
            flush=True,
        )


if __name__ == "__main__":
    main()
