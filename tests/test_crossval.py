import csv
import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scenes import DIAMETER, VOXEL_SIZE, write_labelled
from test_training import same_weights

import jaxcell
from jaxcell import InputError, TrainingConfig
from jaxcell.cli import main
from jaxcell.io.groups import read_groups
from jaxcell.phantoms import make_phantom
from jaxcell.training.fit import Fitted
from jaxcell.training.folds import make_folds
from jaxcell.training.procedure import Training

RECIPE = {"voxel_size": 0.7, "diameter": DIAMETER, "width": 2, "steps": 60, "tuning_steps": 1}
CONFIG = TrainingConfig(patch=(32, 32), **RECIPE)


def write_images(folder, names):
    for seed, name in enumerate(names):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        write_labelled(folder / name, *make_phantom((128, 128), VOXEL_SIZE[2], DIAMETER, 30, seed))
    return folder


@given(st.lists(st.tuples(st.integers(0, 8), st.integers(0, 500)), min_size=2), st.integers(2, 9))
def test_folds_share_out_whole_groups(images, count):
    groups, points = ({str(i): row[j] for i, row in enumerate(images)} for j in (0, 1))
    groups = {name: str(group) for name, group in groups.items()}
    if count > len(set(groups.values())):
        with pytest.raises(InputError, match="Cannot make"):
            make_folds(groups, points, count, 0)
        return
    folds = list(make_folds(groups, points, count, 0).values())
    assert len(folds) == count and sorted(sum(folds, [])) == sorted(groups)  # noqa: RUF017
    assert sum(len({groups[name] for name in fold}) for fold in folds) == len(set(groups.values()))


def test_a_fold_is_train_without_its_group_and_evaluate_on_it(tmp_path, capsys):
    data = write_images(tmp_path / "data", ["m1/a", "m1/b", "=m2/a"])
    (data / "m1/b_regions.csv").write_text("y_start,x_start,y_stop,x_stop\n20,10,90,100")
    keys = "".join(f"{key} = {value}\n" for key, value in RECIPE.items())
    (tmp_path / "c.toml").write_text(keys + "patch = [32, 32]")
    line = "crossval TMP/data -o TMP/t.csv --config TMP/c.toml --models TMP/kept --border 3 --json"
    assert (
        main([*line.replace("TMP", str(tmp_path)).split(), "--arch", "compact,own_network:Tiny"])
        == 0
    )
    rows = json.loads(capsys.readouterr().out)
    assert [row["fold"] for row in rows] == ["m1", "=m2", "mean", "sd"] * 2
    assert rows[0]["held_out"] == "m1/a; m1/b" and rows[4]["arch"] == "Tiny"
    f1 = [row["f1"] for row in rows]
    assert f1[2:4] == pytest.approx([np.mean(f1[:2]), np.std(f1[:2], ddof=1)])
    saved = list(csv.DictReader((tmp_path / "t.csv").read_text().splitlines()))
    assert [float(row["f1"]) for row in saved] == pytest.approx(f1) and saved[1]["fold"] == "'=m2"

    # This model has never been near m1, so the fold's cannot have been either.
    alone = jaxcell.train(data / "=m2", config=CONFIG)
    kept = jaxcell.load_model(tmp_path / "kept/compact/fold-1-m1")
    assert same_weights(alone, kept) and alone.card.detector == kept.card.detector
    found = jaxcell.detect(data / "m1", model=alone, voxel_size=0.7)
    scores = jaxcell.evaluate(found, data / "m1", 5, border=3)
    assert scores.as_dict().items() <= rows[0].items() and scores.f1 > 0.7


def test_a_stopped_cross_validation_keeps_its_finished_folds(tmp_path, monkeypatch, models):
    data, seen = write_images(tmp_path / "data", "abcd"), []
    (sheet := tmp_path / "sheet.csv").write_text("image,group\na,1\nb,2\nc,3\nd,3")

    def run(training):
        seen.append("".join(item.name for item in training.dataset))
        if len(seen) == 2:
            raise KeyboardInterrupt
        return Fitted(models[2], [], [])

    monkeypatch.setattr(Training, "run", run)
    with pytest.raises(KeyboardInterrupt):
        jaxcell.crossval(data, tmp_path / "t.csv", groups=sheet, config=CONFIG)
    table = jaxcell.crossval(data, tmp_path / "t.csv", groups=sheet, config=CONFIG)
    assert seen == ["bcd", "acd", "acd", "ab"]
    assert [s.tp + s.fn for s in table.scores["compact"].values()] == [30, 30, 60]
    assert str(table).splitlines()[-2].split()[:2] == ["compact", "mean"]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"folds": 3}, "Cannot make 3 folds of 2"),
        ({"folds": 1}, "two folds or more"),
        ({"arch": "unet,vgg"}, "arch must be"),
        ({"border": 60}, "leaves nothing"),
        ({"output": "a.csv"}, "holds something else"),
    ],
)
def test_mistakes_are_named_before_any_training(tmp_path, monkeypatch, options, cause):
    monkeypatch.chdir(write_images(tmp_path, "ab"))
    monkeypatch.delattr(Training, "run")
    with pytest.raises(InputError, match=cause):
        jaxcell.crossval(tmp_path, config=CONFIG, **options)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (
            "\ufeffImage and group\r\n\r\nAnimal;sex;File\r\nM 1;f;C:\\x\\a.tif\r\n2;m;b\r\n;;",
            "",
        ),
        ("image,group\na,M 1", "no group for b"),
        ("image,group\na,m1\nb,M1", "m1 and M1"),
        ("image,group\na,1\nb,2\na.tif,2", "line 4"),
        ("image,group,animal\na,1,1\nb,1,2", "group and animal"),
    ],
)
def test_a_sheet_of_groups(tmp_path, text, cause):
    (path := tmp_path / "g.csv").write_text(text, encoding="utf-8")
    if not cause:
        assert read_groups(path, "ab") == {"a": "M 1", "b": "2"}
        return
    with pytest.raises(InputError, match=cause):
        read_groups(path, "ab")
