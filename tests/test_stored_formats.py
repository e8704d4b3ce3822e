"""Files that a release wrote keep opening. Never regenerate what is in `stored/`."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import jaxcell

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
