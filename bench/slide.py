"""`segment` on a JPEG-tiled RGB slide under `--memory 2GB`, beside StarDist 2D."""

import argparse
import json
import tempfile
from pathlib import Path

import numpy as np
import tifffile
from datasets import SETS, hardware, run, verdict
from imageio.v3 import imread
from whole_brain import MEMORY, at_most, measured

NAME, TILE, TARGET = "nissl-mouse", 256, 6


def write_slide(path, images, side):
    """A mosaic of the set's images, whose own edges do not fall on those of the tiles."""
    size = len(images[0])

    def tiles():
        for corner in np.ndindex(-(-side // TILE), -(-side // TILE)):
            (i, y), (j, x) = (np.divmod(TILE * c + np.arange(TILE), size) for c in corner)
            yield images[(i[:, None] * 4 + j) % len(images), y[:, None], x]

    options = {"tile": (TILE, TILE), "compression": "jpeg", "photometric": "rgb"}
    tifffile.imwrite(path, tiles(), shape=(side, side, 3), dtype="u1", **options)


def stardist_rate(args, folder, image):
    """That of a model trained for a short while, which has objects to suppress and draw."""
    here, tile = Path(__file__).parent, folder / "tile.npy"
    np.save(tile, np.pad(image, [(0, 524), (0, 524), (0, 0)], "symmetric"))
    sizes = "--voxel-size", 1, "--diameter", 1
    bound = run(args.peers_python, here / "peers.py", "stardist_2d", tile, *sizes)[0].split()[-1]
    training = here / "stardist_f1.py", args.data / NAME, folder / "found", "--minutes", 1.5
    timed = run(args.peers_python, *training)[0].splitlines()[-1]
    print(f"StarDist 2D: {timed}; untrained, without objects, {float(bound):.2f}")
    return float(timed.split()[-2])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that holds the sets")
    parser.add_argument("model", type=Path, help="a model of nissl-mouse, trained with masks")
    parser.add_argument("--peers-python", required=True, help="a Python with StarDist")
    parser.add_argument("--sides", nargs="+", type=int, default=[6300, 20_000])
    args = parser.parse_args()
    tables = sorted((args.data / NAME / "test").glob("*.csv"))
    images = np.stack([imread(table.with_suffix(".png"))[..., :3] for table in tables])
    print(hardware())
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        theirs = stardist_rate(args, folder, images[0])
        for side in args.sides:
            write_slide(folder / "slide.tif", images, side)
            options = "--model", args.model, "--labels", folder / "labels.tif", *SETS[NAME].options
            seconds, peak = measured(
                "segment", folder / "slide.tif", "-o", folder / "n.csv", *options
            )
            cells, rate = (
                json.loads((folder / "n.json").read_text())["cells"],
                side**2 / seconds / 1e6,
            )
            print(
                f"{side}²: {cells} cells in {seconds:.0f} s, {rate:.2f} Mpixel/s, "
                f"{rate / theirs:.1f}x ({verdict(rate / theirs, TARGET)}); "
                f"peak GB {at_most(peak / 1e9, MEMORY / 1e9)}",
                flush=True,
            )


if __name__ == "__main__":
    main()
