import numpy as np
import pyarrow.csv
from manual import run_page


def test_the_walkthrough_finds_what_was_planted(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run_page("docs/walkthrough.md")
    study = tmp_path / "study"
    for truth in sorted(study.glob("truth/*.csv")):
        planted = np.bincount(pyarrow.csv.read_csv(truth)["region_id"])
        counts = pyarrow.csv.read_csv(study / "counts" / truth.name).to_pydict()
        found = dict(zip(counts["region_id"], counts["cells"], strict=True))
        assert sum(abs(found[n] - planted[n]) for n in range(1, 9)) < 0.12 * planted.sum()
    tests = pyarrow.csv.read_csv(study / "results/comparisons.csv").to_pylist()
    assert {row["region"] for row in tests if row["q"] < 0.05} == {"HIP", "FC"}
    ratios = pyarrow.csv.read_csv(study / "results/pls_regions.csv").sort_by("bootstrap_ratio")
    assert set(ratios["region"].to_pylist()[-2:]) == {"HIP", "FC"}
    for name in "comparisons", "behaviour", "pls", "correlation_control", "network_control":
        assert (study / f"results/{name}.png").stat().st_size > 10_000
