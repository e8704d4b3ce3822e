"""Counts that are corrected by random boxes."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import jaxcell
from jaxcell import InputError
from jaxcell.atlas.slabs import open_slabs
from jaxcell.fractionator.checked import corrected, draw_boxes
from jaxcell.phantoms import make_phantom

pytestmark = pytest.mark.usefixtures("in_scratch")


def test_the_interval_covers_the_truth_for_a_detector_that_errs_by_place():
    rng = np.random.default_rng(0)
    truth = (rng.uniform(0, 3000, (60, 1, 2)) + rng.normal(0, 90, (60, 100, 2))).reshape(
        -1, 2
    ) % 2999
    kept = truth[rng.random(len(truth)) < 0.9 - truth[:, 0] / 6000]
    found = np.r_[kept, rng.uniform(0, 2999, (300, 2))]
    cells = jaxcell.Cells(found, *np.ones((3, len(found))), (1.0, 1.0), {"shape": (3000, 3000)})
    slabs, covered = open_slabs(cells, None, None), []
    for _ in range(200):
        draws = draw_boxes(slabs, 10, 30, rng)
        counts = np.array([[d.box.contains(p).sum() for d in draws] for p in (found, truth)])
        estimate = corrected(len(found), *counts, np.array([d.chance for d in draws]))
        covered.append(estimate.low <= len(truth) <= estimate.high)
    assert 0.9 <= np.mean(covered) <= 0.99


def test_corrected_boxes_mend_a_count_that_is_half_too_low():
    image, truth = make_phantom((900, 900), (1, 1), 10, 2500)
    jaxcell.write_labelled("a.tif", image, (1, 1), truth)
    cells = jaxcell.detect("a.tif", model="none", diameter=10)
    cells[cells.score > np.median(cells.score)].save("cells.csv")
    jaxcell.suggest("cells.csv", "boxes", random=True, count=25)
    crops = jaxcell.suggest("cells.csv", "boxes", random=True, count=25)
    draws = json.loads(Path("boxes/sample.json").read_text())["draws"]
    assert len(draws) == 50 and len(crops) > 10
    for draw in draws:
        crop = Path("boxes", draw["crop"])
        own = truth - draw["corner"]
        own = own[((own >= 0) & (own < jaxcell.open_image(crop).shape)).all(axis=1)]
        pd.DataFrame(own, columns=["y", "x"]).to_csv(crop.with_suffix(".csv"), index=False)
    labels = np.where(np.indices((900, 900))[1] < 600, 1, 2)
    labels[:8, :8] = 3
    table = jaxcell.count("cells.csv", "counts.csv", regions=labels, checked="boxes")
    true = jaxcell.count(truth, regions=labels, voxel_size=1)["cells"]
    assert (table["cells"][:2] < 0.55 * true[:2]).all()
    assert (table["cells_corrected_low"][:2] < true[:2]).all() and (
        true[:2] < table["cells_corrected_high"][:2]
    ).all()
    assert np.isnan(table["cells_corrected"][2])
    facts = json.loads(Path("counts.json").read_text())["checked"]
    assert facts["cells"] == pytest.approx(len(truth), rel=0.12) and facts["boxes_to_halve"] == 150

    crops[0].with_suffix(".csv").unlink()
    with pytest.raises(InputError, match="Every box has to count"):
        jaxcell.count("cells.csv", regions=labels, checked="boxes")
    with pytest.raises(InputError, match="other images"):
        jaxcell.count(truth[:9] / 9, regions=labels[:100], voxel_size=1, checked="boxes")
