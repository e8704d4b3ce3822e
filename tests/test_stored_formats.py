"""Files that a release wrote keep opening. Never regenerate what is in `stored/`."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import jaxcell
from jaxcell.phantoms import draw_cells, photograph, scatter_cells

STORED = Path(__file__).parent / "stored"


def test_a_version_1_model_still_finds_the_cells_of_its_version_1_table():
    cells = jaxcell.detect(STORED / "phantom.png", model=STORED / "model-v1", voxel_size=0.7)
    assert len(cells) == 12
    assert jaxcell.evaluate(STORED / "cells-v1.csv", np.asarray(cells), 0.2).f1 == 1


def test_a_version_1_unet_gives_the_scores_that_it_gave():
    cells = jaxcell.detect(STORED / "phantom.png", model=STORED / "unet-v1", voxel_size=0.7)
    assert len(cells) == 12
    assert cells.score[:4] == pytest.approx([0.5301, 0.6881, 0.7093, 0.7230], abs=2e-3)


def test_a_version_2_mixture_opens_whole():
    model = jaxcell.load_model(STORED / "mixture-v2")
    cells = jaxcell.detect(STORED / "phantom.png", model=model, voxel_size=0.7)
    assert jaxcell.evaluate(STORED / "cells-v1.csv", np.asarray(cells), 2).f1 == 1
    assert "loss.csv" in model.attachments


def test_a_version_2_model_keeps_its_mask_network_and_its_components():
    cells = jaxcell.segment(STORED / "phantom.png", model=STORED / "sections-v2", voxel_size=0.7)
    assert (cells.record["centres"], cells.record["outlines"]["mask"]) == ("components", "network")
    assert jaxcell.evaluate(STORED / "cells-v1.csv", np.asarray(cells), 2).f1 == 1
    assert np.median(cells.columns["area_um2"]) == pytest.approx(np.pi * 4**2, rel=0.25)


def test_a_newer_format_asks_for_an_upgrade(tmp_path):
    card = shutil.copytree(STORED / "model-v1", tmp_path / "model") / "card.json"
    card.write_text(json.dumps(json.loads(card.read_text()) | {"version": 99}))
    with pytest.raises(jaxcell.InputError, match="Upgrade jaxcell"):
        jaxcell.load_model(card.parent)


def test_damaged_weights_are_named(tmp_path):
    folder = shutil.copytree(STORED / "model-v1", tmp_path / "model")
    max((p for p in folder.rglob("d/*")), key=lambda p: p.stat().st_size).write_bytes(b"")
    with pytest.raises(jaxcell.InputError, match="weights is missing or damaged"):
        jaxcell.load_model(folder)


def test_a_version_1_run_continues(tmp_path):
    """It holds the first of two shards."""
    shutil.copytree(STORED / "run-v1", tmp_path / "cells.csv.run")
    options = {"model": STORED / "model-v1", "voxel_size": 0.7, "shard": "2/2"}
    cells = jaxcell.detect(STORED / "phantom.png", tmp_path / "cells.csv", **options)
    assert jaxcell.evaluate(STORED / "cells-v1.csv", np.asarray(cells), 0.2).f1 == 1


def test_a_speck_does_not_blind_a_version_1_model():
    rng = np.random.default_rng(0)
    centres = scatter_cells((400, 400), (0.7, 0.7), 40, 14, rng) * 0.9 + 40
    image = photograph(draw_cells((400, 400), (0.7, 0.7), centres, 10, rng), rng, photons=30)
    clean = jaxcell.detect(image, model=STORED / "model-v1", voxel_size=0.7)
    image[2:14, 2:14] = 65535
    cells = jaxcell.detect(image, model=STORED / "model-v1", voxel_size=0.7)
    assert len(clean) > 35
    assert jaxcell.evaluate(cells, clean, 1).fn == 0


def test_a_version_1_model_sees_colour_as_luminance_and_refuses_channels():
    grey = jaxcell.open_image(STORED / "phantom.png")[...]
    options = {"model": STORED / "model-v1", "voxel_size": 0.7}
    cells = jaxcell.detect(np.dstack([grey] * 3), axes="yxs", **options)
    assert jaxcell.evaluate(STORED / "cells-v1.csv", np.asarray(cells), 0.2).f1 == 1
    with pytest.raises(jaxcell.InputError, match="trained on one channel"):
        jaxcell.detect(np.dstack([grey] * 2), axes="yxc", channel="0,1", **options)


def test_a_version_1_table_has_no_contrast_and_can_be_filtered():
    cells = jaxcell.read_cells(STORED / "cells-v1.csv")
    assert np.isnan(cells.contrast).all()
    kept = jaxcell.filter(STORED / "cells-v1.csv", threshold=np.median(cells.score))
    assert len(kept) == 6


def test_a_version_3_model_and_its_version_2_run_and_table(tmp_path):
    """The run holds the first of two shards."""
    grey, stored = jaxcell.open_image(STORED / "phantom.png")[...], STORED / "cells-v2.csv"
    shutil.copytree(STORED / "run-v2", tmp_path / "cells.csv.run")
    options = {"model": STORED / "model-v3", "voxel_size": 0.7, "axes": "cyx", "shard": "2/2"}
    cells = jaxcell.detect(np.stack([0 * grey + 60, grey]), tmp_path / "cells.csv", **options)
    assert (cells.record["channel"], cells.record["background_channel"]) == (1, 0)
    assert jaxcell.evaluate(STORED / "cells-v1.csv", np.asarray(cells), 2).f1 == 1
    for name, column in jaxcell.read_cells(stored).columns.items():
        np.testing.assert_allclose(cells.columns[name], column, rtol=2e-3, atol=2e-3)


def test_a_version_1_note_of_suggestions_is_heeded(tmp_path):
    shutil.copy(STORED / "suggested-v1.json", tmp_path / "suggested.json")
    shutil.copy(STORED / "phantom.png", tmp_path / "a.png")
    shutil.copy(STORED / "cells-v1.csv", tmp_path / "a.csv")
    with pytest.raises(jaxcell.InputError, match="`checked=True`"):
        jaxcell.train(tmp_path, voxel_size=0.7)
