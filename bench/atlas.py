"""Registration and counting on the Allen atlas: a known warp, a real brain, ten million cells.

python bench/atlas.py DATA
"""

import csv
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import nrrd
import numpy as np
import pyarrow.csv
import tifffile

import jaxcell
from jaxcell.atlas.reference import read_ontology
from jaxcell.phantoms import photograph
from jaxcell.phantoms.brains import KnownWarp

DIVISIONS = ["Isocortex", "OLF", "HPF", "CTXsp", "STR", "PAL", "TH", "HY", "MB", "P", "MY", "CB"]
TARGETS = {"division": 0.95, "register_s": 180, "volume_error": 0.15, "count_s": 60}


def timed(*arguments):
    start = time.perf_counter()
    subprocess.run([sys.executable, "-m", "jaxcell", *map(str, arguments)], check=True)
    return time.perf_counter() - start


def register(folder, image, output, *options):
    atlas = [
        "--atlas",
        folder / "annotation_50.nrrd",
        "--ontology",
        folder / "structure_graph_1.json",
    ]
    template = ["--template", folder / "average_template_50.nrrd"]
    return timed("register", image, "-o", output, *atlas, *template, *options)


def known_warp(folder, work, ontology, seed):
    # Allen's arrays run from anterior, superior and left, and are symmetric.
    ids, template = (
        nrrd.read(folder / f"{n}_50.nrrd")[0] for n in ("annotation", "average_template")
    )
    rng, extent, shape = np.random.default_rng(seed), np.multiply(ids.shape, 50.0), (220, 200, 228)
    warp = KnownWarp.random(extent, rng, bend=0.025)
    image = photograph(3 * warp.image(template.astype("f4"), shape), rng)
    points = rng.uniform(0, extent, (200_000, 3))
    wanted = {ontology.find(name) for name in DIVISIONS}

    def division(numbers):
        of = {n: next(iter(wanted.intersection(ontology.lineage(n))), 0) for n in set(numbers)}
        return np.array([of[n] for n in numbers])

    points = points[division(warp.look_up(ids, points).tolist()) > 0]
    # From asr to ila, by hand.
    tifffile.imwrite(
        work / "warped.tif", image.transpose(1, 2, 0)[::-1, ::-1], photometric="minisblack"
    )
    voxels = points / extent * shape - 0.5
    cells = np.c_[shape[1] - 1 - voxels[:, 1], shape[2] - 1 - voxels[:, 2], voxels[:, 0]]
    size, output = "40,50,60", work / f"warped{seed}"
    register(folder, work / "warped.tif", output, "--voxel-size", size, "--orientation", "ila")
    jaxcell.count(
        cells, work / "c.csv", registration=output, voxel_size=size, assign=work / "a.csv"
    )
    found = pyarrow.csv.read_csv(work / "a.csv")
    same = division(found["region_id"].to_pylist()) == division(warp.look_up(ids, points).tolist())
    truth = warp(points)
    sides = (
        np.where(truth[:, 2] < extent[2] / 2, "right", "left") == found["hemisphere"].to_pylist()
    )
    error = np.linalg.norm(np.transpose([c.to_numpy() for c in found.columns[-3:]]) - truth, axis=1)
    print(
        f"known warp {seed}: {same.mean():.1%} of {len(points)} cells in their division (target "
        f"{TARGETS['division']:.0%}), {sides.mean():.1%} on their side, median error "
        f"{np.median(error):.0f} µm"
    )


def real_brain(folder, work, ontology):
    size = ["--voxel-size", "50,40,40"]
    seconds = register(
        folder, folder / "sample_brain.tif", work / "real", *size, "--orientation", "psl"
    )
    print(f"sample_brain.tif: {seconds:.0f} s (target {TARGETS['register_s']})")
    table = jaxcell.count([], registration=work / "real", voxel_size=size[1], only=DIVISIONS)
    with (folder / "brainreg_output/volumes.csv").open() as file:
        theirs = [(ontology.find(row[0]), float(row[3])) for row in list(csv.reader(file))[1:]]
    for row in table.rows[: len(DIVISIONS)]:
        volume = sum(v for number, v in theirs if row["region_id"] in ontology.lineage(number))
        print(f"  {row['acronym']}: {row['volume_mm3'] / volume - 1:+.1%} against brainreg")

    for count in 10**6, 10**7:
        points = np.random.default_rng(0).uniform(0, (269, 192, 270), (count, 3)).round(3)
        columns = dict(zip("zyx", points.T, strict=True))
        columns |= dict.fromkeys(["score", "radius_um", "intensity"], points[:, 0])
        pyarrow.csv.write_csv(pyarrow.table(columns), work / "cells.csv")
        options = [work / "cells.csv", "-o", work / "counts.csv", "--registration", work / "real"]
        seconds = timed("count", *options, *size)
        assigned = timed("count", *options, *size, "--assign", work / "each.csv")
        print(f"{count:,} cells: {seconds:.1f} s, {assigned:.1f} s with --assign (target 60)")


if __name__ == "__main__":
    folder = Path(sys.argv[1], "atlas")
    ontology = read_ontology(folder / "structure_graph_1.json")
    with tempfile.TemporaryDirectory() as work:
        for seed in 0, 1:
            known_warp(folder, Path(work), ontology, seed)
        real_brain(folder, Path(work), ontology)
