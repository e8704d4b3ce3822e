import json
import shutil
import subprocess
import sys

import imageio.v3 as iio
import numpy as np
import pytest
import tifffile
from scenes import scene, write_labelled

from jaxcell.cli import main

CENTRES = [[10, 20, 30], [12, 50, 20], [5, 45, 60], [15, 70, 70]]
SIZES = "--voxel-size 2,0.8,0.8 --diameter 10"


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Runs a command line in a folder that holds data/a.tif and data/a.csv."""
    monkeypatch.chdir(tmp_path)
    write_labelled(tmp_path / "data/a", scene((20, 80, 90), CENTRES), CENTRES)

    def command(line):
        return main(line.split()), *capsys.readouterr()

    return command


def test_detect_then_evaluate(run, models, tmp_path):
    shutil.copytree(models[3].path, "model")
    assert run("detect data/a.tif -o out/cells.csv --model model --voxel-size 2,.8,.8")[:2] == (
        0,
        "",
    )
    table = np.genfromtxt("out/cells.csv", delimiter=",", names=True)
    assert table.dtype.names == ("z", "y", "x", "score", "radius_um", "intensity", "contrast")
    np.testing.assert_allclose(table[["z", "y", "x"]].tolist(), sorted(CENTRES), atol=0.8)
    record = json.loads((tmp_path / "out/cells.json").read_text())
    assert record["input"] == str((tmp_path / "data/a.tif").resolve())
    assert (record["version"], record["voxel_size"], record["diameter"]) == (2, [2, 0.8, 0.8], 10)
    _, out, _ = run("evaluate out/cells.csv data/a.csv --max-distance 2 --json")
    shares = {"precision": 1, "recall": 1, "f1": 1, "count_error": 0}
    assert json.loads(out) == shares | {"tp": 4, "fp": 0, "fn": 0}


def test_a_folder_of_labelled_images(run):
    shutil.copy("data/a.tif", "data/a_labels.tif")
    assert run(f"detect data -o found --model none {SIZES}")[0] == 0
    assert "f1            1.0000" in run("evaluate found data --max-distance 2")[1]


def test_a_table_is_replaced_only_until_it_is_corrected(run, tmp_path):
    line = f"detect data/a.tif -o cells.csv --model none {SIZES}"
    assert run(line)[0] == run(line)[0] == 0
    corrected = (tmp_path / "cells.csv").read_text() + "1,2,3\n"
    (tmp_path / "cells.csv").write_text(corrected)
    assert "corrected" in run(line)[2]
    assert (tmp_path / "cells.csv").read_text() == corrected


def test_info(run, models):
    shutil.copytree(models[2].path, "model")
    image, model = (json.loads(run(f"info {path} --json")[1]) for path in ("data/a.tif", "model"))
    assert (image["shape"], image["type"]) == ("20 x 80 x 90", "uint16")
    assert "unknown" in image["voxel size"]
    assert (model["diameter"], model["voxel size"]) == ("10 µm", "0.7 x 0.7 µm")
    assert image["device"].startswith(("cpu", "gpu", "tpu"))


def test_demo(run):
    status, out, _ = run("demo --minutes 0.1")
    assert status == 0
    assert float(out.split()[1]) > 0.9
    assert iio.imread("jaxcell-demo/result.png").std() > 20


def test_help_imports_nothing_heavy():
    code = "import sys, jaxcell.cli; jaxcell.cli.main(['--help']); print(*sys.modules)"
    out = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True
    ).stdout.split()
    assert "detect" in out
    assert not {"jax", "numpy", "scipy"} & set(out)


def truncate(folder):
    (folder / "data/a.tif").write_bytes((folder / "data/a.tif").read_bytes()[:100_000])


def add_infinity(folder):
    image = tifffile.imread(folder / "data/a.tif").astype("f4")
    image[19, 3, 4] = np.inf
    tifffile.imwrite(folder / "data/a.tif", image)


def writing(name, text):
    return lambda folder: (folder / name).write_text(text)


def writing_mask(value, size):
    metadata = {"axes": "ZYX", **{f"PhysicalSize{axis}": size for axis in "ZYX"}}
    mask = np.full((4, 4, 4), value, "u1")
    return lambda folder: tifffile.imwrite(
        folder / "m.ome.tif", mask, photometric="minisblack", metadata=metadata
    )


DETECT, TRAIN = f"detect data/a.tif --model none {SIZES} -o", f"train data {SIZES} -o"
MISTAKES = {
    "missing image": (None, f"detect b.tif {SIZES} -o c.csv", "b.tif does not exist"),
    "missing folder": (None, f"train other {SIZES} -o m", "other does not exist"),
    "missing model": (None, f"detect data/a.tif {SIZES} --model m -o c.csv", "m does not exist"),
    "missing table": (None, "evaluate b.csv data/a.csv --max-distance 1", "b.csv does not exist"),
    "truncated, detect": (truncate, f"{DETECT} c.csv", "a.tif is truncated"),
    "truncated, train": (truncate, f"{TRAIN} m", "a.tif is truncated"),
    "infinity, detect": (
        add_infinity,
        f"{DETECT} new/c.csv",
        "infinite values, such as at voxel (19, 3, 4)",
    ),
    "infinity, train": (add_infinity, f"{TRAIN} m", "a.tif holds infinite"),
    "points outside": (writing("data/a.csv", "z,y,x\n30,2,1"), f"{TRAIN} m", "outside data/a.tif"),
    "no points file": (lambda f: (f / "data/a.csv").unlink(), f"{TRAIN} m", "has no points file"),
    "no points": (writing("data/a.csv", ""), f"{TRAIN} m", "all empty"),
    "no voxel size, detect": (None, "detect data/a.tif --diameter 9 -o c.csv", "--voxel-size"),
    "no voxel size, train": (None, "train data --diameter 9 -o m", "--voxel-size"),
    "zero voxel size": (None, f"{DETECT} c.csv --voxel-size 0,1,1", "above 0"),
    "2D voxel size": (None, f"{DETECT} c.csv --voxel-size 1,1", "is 3D"),
    "diameter in mm": (None, f"{DETECT} c.csv --diameter 0.01", "both in µm"),
    "no diameter": (None, "detect data --voxel-size 1 --model none -o m", "--diameter"),
    "unwritable table": (writing("file", ""), f"{DETECT} file/c.csv", "Cannot write file/c.csv"),
    "unwritable model": (writing("file", ""), f"{TRAIN} file/m", "Cannot write file/m"),
    "over the image": (None, f"{DETECT} data/a.tif", "would replace the input"),
    "over the labels": (None, f"{DETECT} data/a.csv", "would replace"),
    "over a folder's labels": (None, f"detect data {SIZES} -o data", "would replace"),
    "over other JSON": (writing("c.json", "{}"), f"{DETECT} c.csv", "c.json holds something else"),
    "over the data": (None, f"{TRAIN} data", "than jaxcell's own model"),
    "two budgets": (None, f"{TRAIN} m --minutes 1 --steps 5", "not both"),
    "missing mask": (None, f"{DETECT} c.csv --mask m.tif", "m.tif does not exist"),
    "empty mask": (writing_mask(0, 20), f"{DETECT} c.csv --mask m.ome.tif", "0 everywhere"),
    "mask of a part": (writing_mask(1, 2), f"{DETECT} c.csv --mask m.ome.tif", "spans 8 x 8 x 8"),
    "little memory": (None, f"{DETECT} new/c.csv --memory 50MB", "Give --memory"),
    "shard past the end": (None, f"{DETECT} c.csv --shard 5/4", "such as 3/16"),
    "missing scratch": (None, f"{DETECT} c.csv --scratch nowhere", "Check --scratch"),
    "map over a folder": (None, f"detect data/a.tif {SIZES} -o c.csv --probability data", "input"),
    "over a record's place": (writing("c.csv.run", ""), f"{DETECT} c.csv", "is in the way"),
    "unknown option": (None, f"{DETECT} c.csv --diametre 3", "--diametre"),
}


@pytest.mark.parametrize("mistake", MISTAKES)
def test_a_mistake_gets_one_line_and_changes_no_file(run, tmp_path, mistake):
    prepare, line, cause = MISTAKES[mistake]
    if prepare:
        prepare(tmp_path)

    def files():
        return {path: path.is_file() and path.read_bytes() for path in tmp_path.rglob("*")}

    before = files()
    status, out, err = run(line)
    assert (status, out, err.count("\n")) == (2, "", 1)
    assert cause in err
    assert files() == before
