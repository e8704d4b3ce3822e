import io
import os
import shutil
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path

import jax
import numpy as np
import pytest
from scenes import DIAMETER, VOXEL_SIZE, write_labelled
from test_training import labelled_image, same_weights

import jaxcell
from jaxcell import InputError, TrainingConfig
from jaxcell._core import Box
from jaxcell.io import Volume
from jaxcell.io.cache import cached_together
from jaxcell.phantoms import make_phantom
from jaxcell.training import examples
from jaxcell.training.patches import PatchSampler

TINY = "own_network:Tiny"
RECIPE = f"""
voxel_size = {VOXEL_SIZE[2][0]}
diameter = {DIAMETER}
width = 2
patch = [24, 24]
tuning_steps = 1
"""


def start(data, output, recipe, *options, **variables):
    output.with_suffix(".toml").write_text(RECIPE + recipe)
    words = ["train", data, "-o", output, "--config", output.with_suffix(".toml")]
    command = [sys.executable, "-m", "jaxcell", *words, *options]
    return subprocess.Popen(command, env=os.environ | variables, cwd=Path(__file__).parent)


def curve_of(model):
    return np.genfromtxt(io.BytesIO(model.attachments["loss.csv"]), delimiter=",", names=True)


def test_a_killed_run_goes_on_to_the_same_weights(labelled, tmp_path, caplog):
    """The network has noise, batch statistics and an optimiser's state to lose."""
    recipe = "steps = 200\nkeep = 'best'\nvalidate_every = 7\n"
    process = start(labelled[2], tmp_path / "m", recipe + "checkpoint_seconds = 0", "--arch", TINY)
    while process.poll() is None and not list(tmp_path.glob("m.run/*[2-9].checkpoint")):
        time.sleep(0.01)
    process.kill()
    assert process.wait() < 0 and not (tmp_path / "m").exists()

    (config := tmp_path / "m.toml").write_text(RECIPE + recipe)
    with pytest.raises(InputError, match="unfinished run with another recipe"):
        jaxcell.train(labelled[2], tmp_path / "m", config=config, arch=TINY, seed=1)
    with caplog.at_level("INFO", "jaxcell"):
        resumed = jaxcell.train(labelled[2], tmp_path / "m", config=config, arch=TINY)
    assert "Continuing from step" in caplog.text and not (tmp_path / "m.run").exists()
    straight = jaxcell.train(labelled[2], config=config, arch=TINY)
    assert same_weights(resumed, straight)
    assert resumed.attachments["loss.csv"] == straight.attachments["loss.csv"]
    curve = curve_of(resumed)
    assert (
        resumed.card.training["kept_step"] == curve["step"][np.nanargmin(curve["validation_loss"])]
    )


def test_the_best_weights_are_those_of_their_step(labelled):
    keys = {"voxel_size": VOXEL_SIZE[2], "diameter": DIAMETER, "width": 2, "patch": (24, 24)}
    config = TrainingConfig(
        learning_rate=0.2, tuning_steps=1, restart_steps=20, validate_every=2, **keys
    )
    curve = curve_of(jaxcell.train(labelled[2], config=config, steps=60))
    losses = curve["validation_loss"]
    setback = np.flatnonzero(losses > np.minimum.accumulate(losses))[-1]
    last, best = (int(curve["step"][row]) for row in (setback, losses[:setback].argmin()))
    kept = jaxcell.train(labelled[2], config=replace(config, keep="best"), steps=last)
    assert same_weights(kept, jaxcell.train(labelled[2], config=config, steps=best))


def test_the_loss_curves_are_saved_with_the_model(models):
    curve = curve_of(jaxcell.load_model(models[2].path))
    assert curve["step"][-1] == 300 and np.isfinite(curve["validation_loss"]).sum() == 4
    assert curve["validation_loss"][-1] < curve["validation_loss"][0]
    assert (models[2].path / "loss.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.slow
def test_two_devices_take_the_steps_that_one_would(labelled, tmp_path):
    recipe = "arch = 'unet'\nsteps = 4\noptimiser = 'sgd'\nlearning_rate = 1\nprecision = 'full'"
    flags = os.getenv("XLA_FLAGS", "") + " --xla_force_host_platform_device_count=2"
    assert not start(
        labelled[2], tmp_path / "m", recipe, XLA_FLAGS=flags, JAX_PLATFORMS="cpu"
    ).wait()
    shared = jaxcell.load_model(tmp_path / "m")
    with jax.default_matmul_precision("highest"):
        alone = jaxcell.train(labelled[2], config=tmp_path / "m.toml")
    assert not same_weights(shared, alone)  # they round differently
    for a, b in zip(*map(jax.tree.leaves, (shared.variables, alone.variables)), strict=True):
        np.testing.assert_allclose(a, b, atol=1e-4)


def test_streamed_images_give_the_same_batches(ndim, tmp_path, monkeypatch):
    shape, config = (37, 150, 141)[-ndim:], TrainingConfig(batch_size=30)
    phantoms = (make_phantom(shape, VOXEL_SIZE[ndim], DIAMETER, 40, seed) for seed in (0, 1))
    images = [labelled_image("a", *phantom) for phantom in phantoms]

    def batch(folder):
        with examples.Store(config, folder) as store:
            return PatchSampler(list(map(store.example, images)), (16,) * ndim, config).batch(0)

    in_memory = batch(None)
    monkeypatch.setattr(examples, "TILE_VOXELS", 1)
    for streamed, held in zip(batch(tmp_path), in_memory, strict=True):
        np.testing.assert_allclose(streamed, held, atol=1e-5)
    assert not list(tmp_path.iterdir())


def test_a_small_budget_streams_and_changes_nothing(labelled, models, caplog):
    options = {"voxel_size": VOXEL_SIZE[2], "diameter": DIAMETER, "steps": 300, "memory": "1MB"}
    with caplog.at_level("INFO", "jaxcell"):
        model = jaxcell.train(labelled[2], config=TrainingConfig(tuning_steps=1), **options)
    assert "Streaming" in caplog.text
    assert model.attachments["loss.csv"] == models[2].attachments["loss.csv"]


def test_the_caches_of_many_images_share_one_limit():
    reads = []

    def volume(name):
        def read(box):
            reads.append(name)
            return np.zeros(box.shape, "u1")

        return Volume(name, (10, 10), np.dtype("u1"), None, read, (10, 10))

    volumes = dict(zip("abc", cached_together(list(map(volume, "abc")), 200), strict=True))
    for name in "abacab":
        volumes[name].read(Box.whole((5, 5)))
    assert "".join(reads) == "abcb"


def test_an_epoch_has_as_many_voxels_as_the_images(tmp_path):
    for seed in 0, 1:
        phantom = make_phantom((96, 96), VOXEL_SIZE[2], DIAMETER, 20, seed)
        write_labelled(tmp_path / f"data/{seed}", *phantom)
    (tmp_path / "c.toml").write_text(RECIPE + "epochs = 10")
    steps = jaxcell.train(tmp_path / "data", config=tmp_path / "c.toml").card.training["steps"]
    assert 0.7 < steps / (10 * 2 * 96**2 / (4 * 24**2)) < 0.95  # some are held out


def test_a_version_1_checkpoint_goes_on(tmp_path, caplog):
    stored = Path(__file__).parent / "stored"
    shutil.copytree(stored / "checkpoint-v1", tmp_path, dirs_exist_ok=True)
    shutil.copy(stored / "phantom.png", tmp_path / "a.png")
    shutil.copy(stored / "cells-v1.csv", tmp_path / "a.csv")
    with caplog.at_level("INFO", "jaxcell"):
        model = jaxcell.train(tmp_path, tmp_path / "model", config=tmp_path / "recipe.toml")
    assert "Continuing from step 90" in caplog.text
    assert model.card.normalisation.method == "global"
    assert curve_of(model)["step"].tolist() == [1, *range(10, 101, 10)]
