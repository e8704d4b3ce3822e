"""Colours, several channels and autofluorescence, from the file to the model and back."""

import json

import numpy as np
import pytest
import tifffile
from conftest import QUICK_TUNING
from scenes import camera, discs, errors, lattice, three_channels

import jaxcell
from jaxcell._core import Box
from jaxcell.blockwise import Budget
from jaxcell.cli import main
from jaxcell.detection.search import search_volume
from jaxcell.io.cache import Caching, cached
from jaxcell.models import CellSettings, bundled_model

OPTIONS = {"voxel_size": 1, "diameter": 14}


def write(path, image):
    tifffile.imwrite(
        path, image, ome=True, metadata={"axes": "CYX"}, photometric="minisblack", tile=(64, 64)
    )
    return path


@pytest.mark.parametrize("model", [None, "none"])
def test_without_training_any_signal_counts_and_autofluorescence_does_not(model, tmp_path):
    image, first, second, lipofuscin = three_channels()
    path, options = write(tmp_path / "a.tif", image), OPTIONS | {"model": model}
    for channel, background, wanted in [
        (0, None, [first, lipofuscin]),
        (0, 1, [first]),
        ("0,2", 1, [first, second]),
    ]:
        cells = jaxcell.detect(path, channel=channel, background_channel=background, **options)
        assert errors(cells, np.concatenate(wanted), 4) == (0, 0)
    assert (cells.record["channel"], cells.record["background_channel"]) == ([0, 2], 1)


def test_a_model_remembers_its_channels_through_every_command(tmp_path, capsys):
    (data := tmp_path / "data").mkdir()
    image, first, *_ = three_channels()
    jaxcell.write_labelled(data / "a.tif", np.moveaxis(image, 0, -1), (1, 1), first)
    chosen = {"channel": [0], "background_channel": 1}
    jaxcell.train(data, tmp_path / "m", diameter=14, steps=100, config=QUICK_TUNING, **chosen)
    assert jaxcell.info(tmp_path / "m")["sees"].startswith("channel 0 with background 1")

    image, first, *_ = three_channels(seed=1)
    path, options = write(tmp_path / "b.tif", image), {"model": tmp_path / "m", "voxel_size": 1}
    cells = jaxcell.segment(path, tmp_path / "cells.csv", **options)
    assert errors(cells, first, 4) == (0, 0)
    assert np.median(cells.columns["area_um2"]) == pytest.approx(np.pi * 7**2, rel=0.2)
    assert "image/jpeg" in jaxcell.report(tmp_path / "cells.csv", tmp_path / "r.html").read_text()
    (crop,) = jaxcell.suggest(path, tmp_path / "more", count=1, **options)
    assert jaxcell.info(crop)["channels"] == "2"
    tuned = jaxcell.tune(tmp_path / "m", tmp_path / "more", tmp_path / "n", checked=True, trials=2)
    assert tuned.card.channels.indices == (0, 1)

    words = ["detect", path, "-o", tmp_path / "x.csv", "--voxel-size", 1, "--model", tmp_path / "m"]
    assert main([*map(str, words), "--channel", "0,2"]) == 2
    assert "trained on channel 0 with background 1" in capsys.readouterr().err


def test_colour_tells_cells_that_luminance_cannot(tmp_path):
    def section(seed):
        places = lattice((400, 400), 14, 100, seed)
        red, green = (discs((400, 400), places[i::2], 14) for i in range(2))
        light = 60 * (1 + np.dstack([1.5 * red, 1.5 * green, 0 * red]))
        return np.random.default_rng(seed).poisson(light).astype("u1"), places[0::2]

    image, red = section(0)
    jaxcell.write_labelled(tmp_path / "a.tif", image, (1, 1), red, colour=True)
    model = jaxcell.train(tmp_path, diameter=14, steps=400, config=QUICK_TUNING)
    image, red = section(1)
    assert errors(jaxcell.detect(image, model=model, axes="yxs", voxel_size=1), red, 4) == (0, 0)
    with pytest.raises(jaxcell.InputError, match="trained on red, green and blue"):
        jaxcell.detect(image[..., 0], model=model, voxel_size=1)


def test_crops_of_one_channel_give_a_model_that_knows_it(tmp_path):
    image, _, second, lipofuscin = three_channels()
    path = write(tmp_path / "a.tif", image)
    jaxcell.suggest(path, tmp_path / "data", count=2, channel=2, **OPTIONS)
    model = jaxcell.tune("bundled", tmp_path / "data", diameter=14, checked=True, trials=2)
    for each in path, image[2]:
        cells = jaxcell.detect(each, model=model, voxel_size=1)
        assert errors(cells, np.r_[second, lipofuscin], 4) == (0, 0)


@pytest.mark.parametrize("arch", ["unet", "se-unet"])
def test_other_networks_take_channels(arch, tmp_path):
    image, first, *_ = three_channels(shape=(200, 200))
    jaxcell.write_labelled(tmp_path / "a.tif", np.moveaxis(image, 0, -1), (1, 1), first)
    config = jaxcell.TrainingConfig(width=2, patch=(32, 32), tuning_steps=1, validate_every=5)
    jaxcell.train(
        tmp_path, tmp_path / "m", arch=arch, diameter=14, steps=5, config=config, channel="0,2"
    )
    model = jaxcell.load_model(tmp_path / "m")
    assert model.variables["params"]["encode0"].shape[-2] == 2


def test_blocks_never_change_the_answer_in_several_channels():
    stack = np.stack(
        [
            camera(100 + 200 * discs((40, 130, 140), lattice((40, 130, 140), 9, 30, seed), 9))
            for seed in range(3)
        ]
    )
    volume = jaxcell.open_image(stack, 1, "czyx", "0,1", background_channel=2)
    whole, cut = (
        search_volume(volume, bundled_model(3), CellSettings(9), max_bins=most, budget=Budget.of())
        for most in (10**9, 1)
    )
    assert whole.record["blocks"] == 1 < cut.record["blocks"] and len(whole) > 20
    for name, column in whole.columns.items():
        np.testing.assert_allclose(cut.columns[name], column, rtol=2e-3, atol=2e-3)


@pytest.mark.parametrize("on_disk", [False, True])
def test_the_cache_keeps_channels(on_disk, tmp_path, monkeypatch):
    monkeypatch.setattr("jaxcell.io.cache.MIN_UNIT_VOXELS", 1)
    image, box = three_channels()[0], Box((50, 300), (200, 400))
    volume = jaxcell.open_image(write(tmp_path / "a.tif", image), channel=(2, 0))
    volume = cached(volume, Caching(on_disk=on_disk, scratch=tmp_path))
    for _ in range(2):
        assert np.array_equal(volume.read(box), np.dstack([image[2], image[0]])[box.slices])


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"channel": "0,7"}, "has 3 channels"),
        ({"channel": "red"}, "whole numbers"),
        ({"channel": 1, "background_channel": 1}, "each channel once"),
        ({"background_channel": 1}, "with `channel`"),
    ],
)
def test_mistaken_channels_are_named(options, words):
    with pytest.raises(jaxcell.InputError, match=words):
        jaxcell.detect(np.zeros((3, 40, 40)), axes="cyx", **OPTIONS, **options)


def test_a_run_does_not_go_on_with_other_channels(tmp_path):
    path, output = write(tmp_path / "a.tif", three_channels()[0]), tmp_path / "cells.csv"
    options = OPTIONS | {"model": "none", "channel": 0}
    jaxcell.detect(path, output, shard="1/2", **options)
    assert json.loads((tmp_path / "cells.csv.run/run.json").read_text())["channel"] == 0
    with pytest.raises(jaxcell.InputError, match="another background_channel"):
        jaxcell.detect(path, output, shard="2/2", background_channel=1, **options)
