"""`filter` and `tune bundled`, and the guards on what a model is judged by."""

import json
import shutil

import numpy as np
import pytest
from scenes import camera, discs, errors, lattice

import jaxcell
from jaxcell._core import Box
from jaxcell.cli import main
from jaxcell.models import Frame
from jaxcell.training.labelled import LabelledImage
from jaxcell.training.split import hold_out

OPTIONS = {"voxel_size": 1, "diameter": 14, "model": "none"}
CENTRES, HEIGHTS = lattice((400, 400), 14, 60), np.geomspace(0.5, 5, 60)
IMAGE = camera(300 * (1 + discs((400, 400), CENTRES, 14, HEIGHTS)))


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    path = tmp_path_factory.mktemp("cells") / "cells.csv"
    jaxcell.segment(IMAGE, path, labels=path.with_name("labels.tif"), **OPTIONS)
    return path


@pytest.mark.parametrize("suffix", [".csv", ".parquet"])
def test_a_threshold_gives_what_a_search_would(table, suffix, tmp_path):
    kept = tmp_path / f"kept{suffix}"
    assert main(["filter", str(table), "-o", str(kept), "--threshold", "2"]) == 0
    cells, again = jaxcell.read_cells(kept), jaxcell.detect(IMAGE, threshold=2.0, **OPTIONS)
    assert 10 < len(cells) < 50
    np.testing.assert_allclose(cells.positions, again.positions, atol=1e-3)
    assert cells.record["detector"] == again.record["detector"]
    assert (cells.record["cells"], cells.record["outlines"]["labels"]) == (len(cells), None)
    assert cells.record["filters"][0]["dropped"] == 60 - len(cells)


def test_limits_apply_to_any_column_and_keep_the_others(table, tmp_path):
    limits = ["--min", "Contrast=1,5", "--max", "area_um2=1000", "--max", "x=200"]
    assert main(["filter", str(table), "-o", str(tmp_path / "a.csv"), *limits]) == 0
    header, *rows = table.read_text().splitlines()
    names = header.split(",")
    values = np.array([row.split(",") for row in rows], float)
    wanted = (values[:, names.index("contrast")] >= 1.5) & (values[:, names.index("x")] <= 200)
    assert 5 < wanted.sum() < 30
    assert (tmp_path / "a.csv").read_text().splitlines() == [header, *np.array(rows)[wanted]]
    twice = jaxcell.filter(tmp_path / "a.csv", min={"y": 1e6})
    assert (len(twice), len(twice.record["filters"])) == (0, 2)


def test_a_folder_is_filtered_table_by_table_and_hand_marks_stay(table, tmp_path):
    (found := tmp_path / "found").mkdir()
    for name in "ab":
        shutil.copy(table.with_suffix(".json"), found / f"{name}.json")
    shutil.copy(table, found / "a.csv")
    (found / "b.csv").write_text("y;x;score;note\n5;5;0,3;=1+1\n9;9;;=2+2\n7;7;2,5;fine\n")
    kept = jaxcell.filter(found, tmp_path / "kept", threshold=0.9)
    assert kept["b"].positions.tolist() == [[9, 9], [7, 7]]
    assert [kept[name].record["filters"][0]["edited"] for name in "ab"] == [False, True]
    assert '"=2' not in (tmp_path / "kept/b.csv").read_text()


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({}, "Give `threshold`"),
        ({"threshold": 0.01}, "jaxcell detect"),
        ({"min": "contrast"}, "a column and a number"),
        ({"max": {"colour": 1}}, "colour"),
    ],
)
def test_mistaken_limits_are_named(table, options, words):
    with pytest.raises(jaxcell.InputError, match=words):
        jaxcell.filter(table, **options)


def test_filter_replaces_neither_its_input_nor_marked_points(table, tmp_path):
    (marks := tmp_path / "marks.csv").write_text("y,x\n1,2\n")
    for output in table, marks:
        with pytest.raises(jaxcell.InputError, match="would replace"):
            jaxcell.filter(table, output, threshold=1)
    assert marks.read_text() == "y,x\n1,2\n"


def test_tuning_the_bundled_model_gives_onefor_these_cells(tmp_path, capsys):
    (data := tmp_path / "data").mkdir()
    jaxcell.write_labelled(data / "a.tif", 5000 - IMAGE, (1, 1), CENTRES)
    words = ["tune", "bundled", str(data), "--diameter", "14", "--trials", "3"]
    assert main(words) == 2
    assert main([*words, "-o", str(tmp_path / "model")]) == 0
    assert "on 60 cells" in capsys.readouterr().err
    card = json.loads((tmp_path / "model/card.json").read_text())
    assert (card["diameter"], card["dark"]) == (14, True)
    cells = jaxcell.detect(data / "a.tif", model=tmp_path / "model")
    assert errors(cells, CENTRES, 7) == (card["validation"]["fp"], card["validation"]["fn"])
    assert abs(len(cells) - 60) <= 3


def test_unchanged_suggestions_are_refused_until_they_are_checked(tmp_path, caplog):
    crops = jaxcell.suggest(IMAGE, tmp_path, count=2, voxel_size=1, diameter=14)
    first, second = (crop.with_suffix(".csv") for crop in crops)
    first.write_text(first.read_text() + "3,3\n")
    for run in jaxcell.train, jaxcell.crossval, lambda *a, **k: jaxcell.tune("bundled", *a, **k):
        with pytest.raises(jaxcell.InputError, match=f"^{second.name} .* `checked=True`"):
            run(tmp_path, diameter=14)
    jaxcell.tune("bundled", tmp_path, diameter=14, checked=True, trials=1)
    assert "too few to judge" in caplog.text


def test_validation_takes_whole_images_both_sparse_and_dense():
    frame, counts = (
        Frame.for_cells(jaxcell.open_image(IMAGE, 1), None, 14),
        [0, 2, 3, 5, 20, 30, 55, 60],
    )
    images = [LabelledImage.of(str(n), frame, CENTRES[:n], False) for n in counts]
    held_out = hold_out(images, 0.15, seed=0)
    assert set(held_out.values()) == {Box.whole(IMAGE.shape)}
    assert min(map(int, held_out)) <= 5 and max(map(int, held_out)) >= 20
    assert hold_out(images[::4], 0.15, seed=0).keys() == {"0", "20"}
