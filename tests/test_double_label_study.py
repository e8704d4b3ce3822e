import pandas as pd
import pytest
from make_pictures import SHARES, write_double_label_study
from manual import run_page

import jaxcell


def test_the_manuals_study_finds_the_planted_shares(in_scratch, monkeypatch):
    def briefly(*arguments, train=jaxcell.train, **options):
        return train(
            *arguments, **options, steps=500, config=jaxcell.TrainingConfig(tuning_steps=2)
        )

    monkeypatch.setattr(jaxcell, "train", briefly)
    write_double_label_study()
    run_page("docs/markers.md")
    tests = pd.read_csv("results/comparisons.csv")
    assert set(tests["region"]) == {"CA1", "CA3"} and (tests["q"] < 0.05).all()
    assert tests[["mean_a", "mean_b"]].mean().tolist() == pytest.approx(SHARES, abs=0.06)
    assert tests["n_a"].tolist() == [3, 3]
