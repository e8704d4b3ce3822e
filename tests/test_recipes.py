"""Every architecture and recipe, from labelled images to cells."""

import json
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import own_network
import pytest
import tifffile
from flax import linen as nn
from scenes import DIAMETER, VOXEL_SIZE, detect, farthest

import jaxcell
from jaxcell import InputError, TrainingConfig
from jaxcell._core.settings import read_config
from jaxcell.cli import main
from jaxcell.detection.search import search_volume
from jaxcell.phantoms import make_phantom
from jaxcell.training.augment import vary_as_published
from jaxcell.training.optimisers import optimiser_for

CONFIGS = Path(__file__).parents[1] / "configs"
SMALL = TrainingConfig(width=2, patch=(40, 40), steps=120, tuning_steps=1, experts=3)
OPTIONS = {"voxel_size": VOXEL_SIZE[2], "diameter": DIAMETER}


def check_model(model, shape=(260, 310)):
    """It finds the cells, and the same ones in blocks."""
    image, centres = make_phantom(shape, VOXEL_SIZE[2], DIAMETER, np.prod(shape) // 670, seed=9)
    volume = jaxcell.open_image(image, VOXEL_SIZE[2])
    whole, cut = search_volume(volume, model), search_volume(volume, model, max_bins=150**2)
    assert jaxcell.evaluate(whole, centres, 5).f1 > 0.85
    assert cut.record["blocks"] > 2 and len(cut) == len(whole)
    assert farthest(cut.positions, whole.positions) < 0.01


SLOW = ("resunet", "eca-unet", "attention-unet")


@pytest.mark.parametrize(
    "arch", ["se-unet", "mixture", *(pytest.param(a, marks=pytest.mark.slow) for a in SLOW)]
)
def test_each_architecture_trains_saves_loads_and_detects(labelled, tmp_path, arch):
    jaxcell.train(labelled[2], tmp_path / "model", arch=arch, config=SMALL, **OPTIONS)
    model = jaxcell.load_model(tmp_path / "model")
    check_model(model)
    assert model.card.architecture.window == (40, 40)
    assert ("experts.png" in model.attachments) == (arch == "mixture")


def test_a_users_module_trains_and_is_never_imported_unasked(labelled, tmp_path):
    module, folder = own_network.Tiny((6, 6, 6)), tmp_path / "model"
    jaxcell.train(labelled[2], folder, arch=module, config=SMALL, **OPTIONS)
    assert jaxcell.load_model(folder).card.own == module
    check_model(jaxcell.load_model(folder))

    def info(*options):
        command = [sys.executable, "-P", "-m", "jaxcell", *options, "info", folder]
        return subprocess.run(command, capture_output=True, text=True, cwd=Path(__file__).parent)

    assert "--import own_network" in info().stderr
    assert "own_network:Tiny, 2D" in info("--import", "own_network").stdout
    card = json.loads((folder / "card.json").read_text())
    card["architecture"]["module"] = "subprocess:Popen"
    (folder / "card.json").write_text(json.dumps(card))
    with pytest.raises(InputError, match=r"not a flax\.linen\.Module"):
        jaxcell.load_model(folder)
    assert jaxcell.load_model(folder, module).card.own == module


@pytest.mark.parametrize(
    ("arch", "cause"),
    [(nn.Dense(3), "returns the shape"), ("no_such_file:Net", "Cannot import"), (3, "not a flax")],
)
def test_a_module_that_cannot_serve_is_refused(labelled, arch, cause):
    with pytest.raises(InputError, match=cause):
        jaxcell.train(labelled[2], arch=arch, **OPTIONS)


@pytest.mark.slow
def test_the_published_recipe_trains_on_bcfinds_folders_and_options_override_it(tmp_path, capsys):
    for seed, split in enumerate(["Train", "Test"]):
        image, centres = make_phantom((24, 64, 64), (2, 2, 2), 10, 60, seed)
        for kind in "Tiff_files", "GT_files":
            (tmp_path / "data" / kind / split).mkdir(parents=True)
        tifffile.imwrite(tmp_path / f"data/Tiff_files/{split}/{seed}.tif", image)
        marker = tmp_path / f"data/GT_files/{split}/{seed}.tif.marker"
        np.savetxt(marker, centres[:, ::-1], "%.2f", ",", header="x, y, z", comments="#")
    text = (CONFIGS / "published-human.toml").read_text().replace("unet = 16", "unet = 2")
    (tmp_path / "c.toml").write_text(text.replace("32, 32, 32", "16, 16, 16") + "diameter = 40")

    def command(line):
        assert main(line.replace("TMP", str(tmp_path)).split()) == 0

    sizes = "--voxel-size 2 --diameter 10"
    command(f"train TMP/data -o TMP/m --config TMP/c.toml --steps 200 {sizes}")
    card = jaxcell.load_model(tmp_path / "m").card
    assert (list(card.training["images"]), card.diameter, card.binning) == (["0"], 10, (1, 1, 1))
    command(f"detect TMP/data/Tiff_files/Test -o TMP/found --model TMP/m {sizes}")
    command("evaluate TMP/found TMP/data/GT_files/Test --max-distance 6 --border 2 --json")
    assert json.loads(capsys.readouterr().out)["f1"] > 0.7


@pytest.mark.parametrize("name", ["published-mouse", "published-human"])
def test_the_published_configs_hold_the_published_values(name):
    config = read_config(TrainingConfig, CONFIGS / f"{name}.toml")
    assert [config.width_of(arch) for arch in ("unet", "resunet", "mixture")] == [16, 16, 32]
    assert (config.epochs, config.target_voxels, config.keep) == (3000, 3.5, "best")
    assert config.with_options(minutes=1, arch="ResUNet") == replace(
        config, minutes=1, epochs=None, arch="resunet"
    )


def test_sgd_has_nesterov_momentum():
    optimiser = optimiser_for(TrainingConfig(optimiser="sgd", weight_decay=0))
    state, velocity = optimiser.init(np.float32(1)), 0
    for gradient in 1.0, -3.0, 0.5:
        update, state = optimiser.update(np.float32(gradient), state, np.float32(1))
        velocity = 0.9 * velocity + gradient
        assert update == pytest.approx(-(gradient + 0.9 * velocity))


def test_the_published_augmentations_keep_to_their_ranges():
    rng, middle = np.random.default_rng(0), np.full((30, 30), 3, "f4")
    varied = (np.array([vary_as_published(middle, (1, 5), rng, 1) for _ in range(2000)]) - 1) / 4
    means, noise = varied.mean(axis=(1, 2)), varied.std(axis=(1, 2))
    assert np.mean(noise > 1e-5) == pytest.approx(0.4, abs=0.03)
    assert 0.028 < noise.max() < 0.034
    assert 0.44**1.2 - 0.01 < means.min() < 0.4 and 0.61 < means.max() < 0.5**0.8 + 0.065


def test_mixed_precision_learns_and_keeps_float32_weights(labelled):
    config = replace(SMALL, width=8, precision="mixed")
    model = jaxcell.train(labelled[2], config=config, **OPTIONS)
    image, centres = make_phantom((200, 200), VOXEL_SIZE[2], DIAMETER, 70, seed=9)
    assert jaxcell.evaluate(detect(image, model), centres, 5).f1 > 0.85
    assert model.variables["params"]["head_kernel"].dtype == np.float32
