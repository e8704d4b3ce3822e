"""Measured channels, classes and colocalisation."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import roifile
import shapely
import tifffile

import jaxcell
from jaxcell import InputError
from jaxcell._core.classes import Classes
from jaxcell.cli import main
from jaxcell.phantoms import make_phantom
from jaxcell.phantoms.markers import DIAMETER, SIZE, double_label, share_of

pytestmark = pytest.mark.usefixtures("in_scratch")
READ = {"axes": "cyx", "voxel_size": SIZE}
CELLS = pd.DataFrame(
    {"y": [10.0, 30, 50, 70], "x": 20.0, "class": ["cfos", "PV", "cfos+pv", "cfos"]}
)


@pytest.fixture(scope="module")
def model():
    """Only three double positives, each clicked once for each marker."""
    image, cells = double_label(0.02, 0)
    twice = cells.assign(**{"class": cells["class"].str.split("+")}).explode("class")
    twice.loc[twice["class"] == "pv", "x"] += 1
    config = jaxcell.TrainingConfig(tuning_steps=2)
    return jaxcell.train(
        (image, twice), channel=(0, 1), diameter=DIAMETER, steps=400, config=config, **READ
    )


@pytest.mark.parametrize("shape", [(150, 170), (24, 90, 100)])
def test_other_channels_are_measured_by_detect_and_segment(shape):
    size = (2, 1, 1)[-len(shape) :]
    image, _ = make_phantom(shape, size, 12, 25)
    halves = np.where(np.arange(shape[-1]) < shape[-1] // 2, 20, 60) + 0 * image
    stack, axes = np.stack([image, image, halves]), "c" + "zyx"[-len(shape) :]
    options = {"axes": axes, "voxel_size": size, "diameter": 12, "model": "none", "channel": 0}
    cells = jaxcell.detect(stack, measure=(2, 1), **options)
    assert cells["intensity_1"] == pytest.approx(cells.intensity, rel=0.15)
    assert np.median(cells["contrast_1"] / cells.contrast) == pytest.approx(1, abs=0.15)
    apart = abs(cells["x"] - shape[-1] // 2) > 4
    assert (cells["intensity_2"] == np.where(cells["x"] < shape[-1] // 2, 20, 60))[apart].all()
    outlined = jaxcell.segment(stack, "c.csv", measure="2,1", **options)
    assert outlined["contrast_1"] == pytest.approx(cells["contrast_1"])
    assert {"id", "intensity_2", "intensity_mean"} <= set(pd.read_csv("c.csv"))
    with pytest.raises(InputError, match="has 3 channels"):
        jaxcell.detect(stack, measure=3, **options)


@pytest.mark.parametrize("share", [0, 0.8])
def test_one_network_finds_and_classifies(model, share):
    image, truth = double_label(share, 1)
    model.save("model")
    cells = jaxcell.detect(image, "c.csv", model="model", **READ)
    assert share_of(cells) == pytest.approx(share_of(truth), abs=0.04)
    scores = jaxcell.evaluate("c.csv", truth, 5).details
    assert min(scores["classes"][marker]["f1"] for marker in ("cfos", "pv")) > 0.9
    assert jaxcell.read_cells("c.csv")["class"].tolist() == cells["class"].tolist()
    peaks = jaxcell.find_cells(model, np.moveaxis(image, 0, -1), capacity=512)
    chances = np.asarray(peaks.markers[: peaks.count])
    assert Classes.likeliest(chances, ("cfos", "pv")).labels.tolist() == cells["class"].tolist()


def test_classes_reach_crops_outlines_and_the_report(model):
    Path("in").mkdir()
    for i in range(3):
        tifffile.imwrite(f"in/s{i}.tif", double_label(0.3, i, 200, 60)[0], metadata={"axes": "CYX"})
    crops = jaxcell.suggest("in", "crops", count=2, model=model, voxel_size=SIZE)
    assert [crop.name[:2] for crop in crops] == ["s0", "s2"]
    assert set(pd.read_csv(crops[0].with_suffix(".csv"))["class"]) == {"cfos", "pv", "cfos+pv"}
    cells = jaxcell.segment("in/s0.tif", "c.csv", outlines="c.zip", model=model, voxel_size=SIZE)
    rois = roifile.roiread("c.zip")
    assert sorted(roi.name for roi in rois) == sorted(
        map("{} {}".format, cells["id"], cells["class"])
    )
    first = shapely.Polygon(rois[0].coordinates())
    assert first.area == pytest.approx(
        cells["area_um2"][int(rois[0].name.split()[0]) - 1], rel=0.15
    )
    assert not jaxcell.is_points("c.zip")
    assert ">cfos+pv<" in jaxcell.report("c.csv", "r.html").read_text()


def test_a_class_that_the_model_lacks_is_named(model):
    image, truth = double_label(0.3, 1)
    truth.loc[0, "class"] = "sst"
    with pytest.raises(InputError, match="class sst, and the model knows only cfos, pv"):
        jaxcell.tune(model, (image, truth), **READ)
    cells = jaxcell.detect(image, model=model, **READ)
    with pytest.raises(InputError, match="class sst"):
        jaxcell.evaluate(cells, truth, 5)
    with pytest.raises(InputError, match="no type sst. It has cfos, pv"):
        jaxcell.filter(cells, type="sst")


def test_scores_by_class_and_their_confusion(capsys):
    CELLS.to_csv("truth.csv", index=False)
    CELLS.assign(y=[10.0, 30, 50, 200], **{"class": ["cfos", "pv", "pv", "cfos"]}).to_csv(
        "found.csv", index=False
    )
    line = ["evaluate", "found.csv", "truth.csv", "--max-distance", "3", "--voxel-size", "1"]
    assert main([*line, "--json"]) == 0
    scores = json.loads(capsys.readouterr().out)
    counts = {
        name.lower(): (own["tp"], own["fp"], own["fn"]) for name, own in scores["classes"].items()
    }
    assert counts == {"cfos": (1, 1, 2), "pv": (2, 0, 0), "cfos+pv": (0, 0, 1)}
    assert (scores["f1"], scores["f1_with_class"]) == (0.75, 0.5)
    assert scores["confusion"]["cfos+pv"]["pv"] == scores["confusion"]["cfos"]["(missed)"] == 1
    assert main(line) == 0 and "(no cell)" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("wanted", "rows"), [("pv", [30, 50]), ("PV only", [30]), ("pv+cfos", [50])]
)
def test_a_type_chooses_cells_in_every_command(wanted, rows):
    CELLS.to_csv("c.csv", index=False)
    assert jaxcell.filter("c.csv", type=wanted, voxel_size=1)["y"].tolist() == rows
    assert (
        jaxcell.read_points(jaxcell.convert("c.csv", "o.csv", type=wanted))[:, 0].tolist() == rows
    )
    assert jaxcell.map("c.csv", value="count", type=wanted, voxel_size=1).values.sum() == len(rows)
    mask = np.repeat([1, 2], 50)[:, None].repeat(40, axis=1)
    assert jaxcell.layers("c.csv", regions=mask, type=wanted, voxel_size=1)["layers"][
        "cells"
    ].sum() == len(rows)


@pytest.mark.parametrize("name", ["p.xml", "p.geojson", "p.tsv", "p.parquet"])
def test_classes_survive_other_programs_files(name):
    jaxcell.convert(CELLS, name)
    back = pd.read_csv(jaxcell.convert(name, "back.csv")).sort_values("y")
    assert back["class"].tolist() == CELLS["class"].tolist()


def test_a_large_table_keeps_its_classes_in_their_rows():
    table = pd.DataFrame(
        {"class": np.resize(["1", "2", "2"], 150_000), "y": np.arange(150_000.0), "x": 1}
    )
    table.to_csv("c.csv", index=False)
    assert (jaxcell.filter("c.csv", type="1", voxel_size=1)["y"] == np.arange(0, 150_000, 3)).all()


def test_pairs_are_one_to_one():
    a, b = np.array([[0, 0], [0, 4], [50, 50.0]]), np.array([[0, 1], [50, 55.1]])
    cells = jaxcell.colocalise(a, b, max_distance=5, names="cfos,pv", voxel_size=1)
    assert cells["class"].tolist() == ["cfos+pv", "cfos", "cfos", "pv"]


def test_a_shift_between_channels_is_allowed_for_and_chance_is_given():
    rng = np.random.default_rng(0)
    a, others = rng.uniform(0, 4000, (2, 6000, 2))
    b = np.r_[a[:2000] + rng.normal((3, -2.5), 1, (2000, 2)), others[2000:]]
    paired, apart = (
        jaxcell.colocalise(a, each, max_distance=5, voxel_size=1).record["colocalised"]
        for each in (b, others)
    )
    assert paired["shift"] == pytest.approx([3, -2.5], abs=0.2)
    assert paired["both"] == pytest.approx(2000 + 4000**2 * np.pi * 25 / 4000**2, rel=0.02)
    chance = 6000**2 * np.pi * 25 / 4000**2
    assert (apart["both"], apart["by_chance"]) == pytest.approx((chance, chance), rel=0.2)
    assert apart["shift"] == [0, 0]


def test_detections_of_different_tissue_are_not_paired():
    image = double_label(0.3, 0, 200, 60)[0]
    options = READ | {"model": "none", "diameter": DIAMETER}
    a = jaxcell.detect(image, channel=0, **options)
    with pytest.raises(InputError, match="two channels of one image"):
        jaxcell.colocalise(a, jaxcell.detect(image[:, :100], channel=1, **options), max_distance=5)
    with pytest.raises(InputError, match="different parts"):
        jaxcell.colocalise(a, jaxcell.filter(a, max={"x": 90}), max_distance=5)
