"""The simulated study, in one command."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import tifffile
from distributed import LocalCluster
from manual import run_page

import jaxcell
from jaxcell import InputError
from jaxcell.phantoms.plain import make_phantom
from jaxcell.studies import steps as study_steps

pytestmark = pytest.mark.many_blocks


@pytest.fixture
def calls(monkeypatch):
    made, call = [], study_steps._call

    def noted(command, source, *arguments, **options):
        made.append(f"{command} {Path(source).stem}")
        call(command, source, *arguments, **options)

    monkeypatch.setattr(study_steps, "_call", noted)
    return made


@pytest.mark.python313
def test_the_walkthrough_finds_what_was_planted_and_redoes_only_what_changed(in_scratch, calls):
    run_page("docs/walkthrough.md")
    results = Path("study/results")
    for truth in sorted(Path("study/truth").glob("*.csv")):
        planted = np.bincount(pd.read_csv(truth)["region_id"])
        found = pd.read_csv(results / "counts" / truth.name).set_index("region_id")["cells"]
        assert sum(abs(found[n] - planted[n]) for n in range(1, 9)) < 0.12 * planted.sum()
    tests = pd.read_csv(results / "statistics/comparisons.csv")
    assert set(tests["region"][tests["q"] < 0.05]) == {"HIP", "FC"}
    ratios = pd.read_csv(results / "statistics/pls_regions.csv").sort_values("bootstrap_ratio")
    assert set(ratios["region"][-2:]) == {"HIP", "FC"}
    for name in "comparisons", "behaviour_scatter", "pls", "correlation_control", "network_control":
        assert (results / f"statistics/{name}.png").stat().st_size > 10_000

    clusters = pd.read_csv(results / "maps/clusters.csv")
    assert len(clusters) and set(clusters["higher_in"]) == {"trained"}
    assert {words.split()[0] for words in clusters["regions"]} <= {"HIP", "FC"}
    means = tests.set_index("region")["mean_a"]
    assert np.nanmean(tifffile.imread(results / "maps/mean_control.tif")) == pytest.approx(
        means.mean(), rel=0.15
    )
    methods = (results / "methods.md").read_text(encoding="utf-8")
    assert "control, n = 4, trained, n = 4" in methods and "Nichols and Holmes (2002)" in methods
    assert (results / "report.html").read_text(encoding="utf-8").count("<details") == 8
    made = json.loads((results / "cells/m1.json").read_text())["made"]
    assert made["inputs"][str(Path("study/brains/m1.tif").resolve())].startswith("sha256:")

    calls.clear()
    jaxcell.study("study/study.toml", results)
    assert calls == []
    lines = (results / "cells/m2.csv").read_text().splitlines(True)
    (results / "cells/m2.csv").write_text("".join(lines[:5] + lines[9:]))
    jaxcell.study("study/study.toml", results)
    assert calls == ["count m2", "report m2", "cohort animals", "heatmap animals"]


def write_sections():
    for animal, section in np.ndindex(4, 2):
        image, _ = make_phantom(
            (90, 90), (1, 1), 10, 8 + 12 * (animal // 2) + animal, seed=2 * animal + section
        )
        Path(f"m{animal}").mkdir(exist_ok=True)
        tifffile.imwrite(f"m{animal}/s{section}.tif", image)
    tifffile.imwrite("regions.tif", np.ones((90, 90), "u1"))
    Path("s.csv").write_text(
        "Mouse;group;image;score\n"
        + "".join(f"m{i};{'ab'[i // 2]};m{i};-{i},5\n" for i in range(4))
    )
    plan = 'samples = "s.csv"\n[detect]\nmodel = "none"\ndiameter = 10\nvoxel-size = 1\n'
    Path("p.toml").write_text(
        plan + '[count]\nregions = "regions.tif"\n[cohort]\nbehaviour = "score"\n'
    )


def test_a_failed_animal_is_named_and_the_others_are_kept(in_scratch, calls):
    write_sections()
    shutil.copy("m1/s0.tif", "good.tif")
    tifffile.imwrite("m1/s0.tif", np.full((90, 90), np.inf, "f4"))
    with pytest.raises(InputError, match="1 of the animals failed.*m1: .*infinite"):
        jaxcell.study("p.toml", "out")
    assert not Path("out/statistics").exists()
    shutil.copy("good.tif", "m1/s0.tif")
    calls.clear()
    jaxcell.study("p.toml", "out")
    assert calls == ["detect m1", "count m1", "report m1", "cohort animals"]
    assert pd.read_csv("out/counts/m3.csv")["cells"][0] == pytest.approx(46, abs=3)
    assert pd.read_csv("out/animals.csv")["score"].tolist() == [-0.5, -1.5, -2.5, -3.5]


def test_animals_are_spread_over_a_cluster(in_scratch):
    write_sections()
    with LocalCluster(
        n_workers=1, processes=False, protocol="tcp", host="127.0.0.1", dashboard_address=None
    ) as cluster:
        jaxcell.study("p.toml", "out", scheduler=cluster.scheduler_address)
    assert len(pd.read_csv("out/statistics/comparisons.csv")) == 1


@pytest.mark.parametrize(
    ("file", "old", "new", "cause"),
    [
        ("p.toml", "diameter", "diametre", "no key diametre. Did you mean diameter"),
        ("p.toml", "[count]", "[counts]", "counts is none of the tables"),
        ("p.toml", "regions.tif", "r.tif", "r.tif does not exist"),
        ("p.toml", '"score"', '"fear"', "column named fear"),
        ("s.csv", "b;m3", "b;m9", "m3: .*m9 does not exist"),
        ("s.csv", "m3;b", "M2;b", "another name in each row"),
    ],
)
def test_mistakes_are_named_before_any_work(in_scratch, file, old, new, cause):
    write_sections()
    Path(file).write_text(Path(file).read_text().replace(old, new))
    with pytest.raises(InputError, match=cause):
        jaxcell.study("p.toml", "out")
    assert not Path("out").exists()
