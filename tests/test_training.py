import json
import shutil
from dataclasses import replace
from pathlib import Path

import jax
import numpy as np
import pytest
from conftest import QUICK_TUNING
from scenes import DIAMETER, VOXEL_SIZE, detect, scene, write_labelled

import jaxcell
from jaxcell import InputError
from jaxcell._core import Box, Grid
from jaxcell._core.settings import read_config
from jaxcell.models import Frame, bundled_model
from jaxcell.phantoms import make_phantom
from jaxcell.training.config import TrainingConfig
from jaxcell.training.examples import Store
from jaxcell.training.labelled import LabelledImage
from jaxcell.training.patches import PatchSampler
from jaxcell.training.split import hold_out
from jaxcell.training.targets import adaptive_sigmas, draw_gaussians

OPTIONS = {"voxel_size": VOXEL_SIZE[2], "diameter": DIAMETER, "config": QUICK_TUNING}


def same_weights(a, b):
    return jax.tree.all(jax.tree.map(np.array_equal, a.variables, b.variables))


def test_padding_leaves_no_island_that_would_look_like_a_cell():
    image = labelled_image("a", *make_phantom((60, 60), VOXEL_SIZE[2], DIAMETER, 5))
    config, rng = jaxcell.TrainingConfig(), np.random.default_rng(0)
    sampler = PatchSampler([Store(config).example(image)], (28, 28), config)
    sides = [sampler._random_part(rng).shape for _ in range(300)]
    assert np.min(sides) == 14 and np.mean(np.less(sides, 28)) > 0.5


def labelled_image(name, image, centres):
    size = VOXEL_SIZE[image.ndim]
    frame = Frame.of(jaxcell.open_image(image, size), Grid.for_cells(size, DIAMETER))
    return LabelledImage.of(name, frame, centres, False)


def test_one_labelled_image_is_enough(models, ndim):
    shape = {2: (300, 300), 3: (30, 120, 120)}[ndim]
    image, centres = make_phantom(shape, VOXEL_SIZE[ndim], DIAMETER, 180, seed=9)
    assert jaxcell.evaluate(detect(image, models[ndim]), centres, 2.5).f1 > 0.97


def test_training_from_scratch(labelled, ndim):
    options = OPTIONS | {"voxel_size": VOXEL_SIZE[ndim], "fine_tune": False}
    model = jaxcell.train(labelled[ndim], steps=400, **options)
    assert model.card.training["start"] == "scratch"
    shape = {2: (600, 600), 3: (40, 200, 200)}[ndim]
    image, centres = make_phantom(shape, VOXEL_SIZE[ndim], DIAMETER, 100, seed=9)
    assert jaxcell.evaluate(detect(image, model), centres, 2.5).f1 > 0.97


def test_fine_tuning_that_ruins_the_network_returns_the_start(labelled):
    options = OPTIONS | {"config": replace(QUICK_TUNING, fine_tuning_rate=1.0)}
    model = jaxcell.train(labelled[2], steps=20, **options)
    assert model.card.training["kept"] == 0
    assert same_weights(model, bundled_model(2))
    assert model.card.validation["f1"] >= model.card.training["start_f1"] > 0.9


def test_a_saved_model_is_the_trained_one(models, ndim):
    loaded = jaxcell.load_model(models[ndim].path)
    assert same_weights(loaded, models[ndim])
    assert replace(loaded.card, training={}) == replace(models[ndim].card, training={})


def test_the_seed_and_the_steps_repeat_even_a_timed_run(labelled):
    options = OPTIONS | {"fine_tune": False}
    timed = jaxcell.train(labelled[2], minutes=0.01, seed=4, **options)
    steps = timed.card.training["steps"]
    assert timed.card.validation["f1"] > 0.8
    assert same_weights(timed, jaxcell.train(labelled[2], steps=steps, seed=4, **options))
    assert (timed.card.training["seed"], steps) == (4, 200)


@pytest.mark.slow
def test_the_published_unet_learns_dark_cells_beside_a_background_image(tmp_path):
    image, centres = make_phantom((200, 200), VOXEL_SIZE[2], DIAMETER, 70)
    write_labelled(tmp_path / "data/a", 1000 - image, centres)
    write_labelled(tmp_path / "data/b", 1000 - scene((100, 100), []), [])
    (tmp_path / "data/b.csv").write_text("")
    options = OPTIONS | {"config": replace(QUICK_TUNING, batch_size=1)}
    jaxcell.train(tmp_path / "data", tmp_path / "model", arch="unet", steps=70, **options)
    cells = detect(1000 - image, tmp_path / "model")
    assert cells.record["dark"]
    assert jaxcell.evaluate(cells, centres, 5).f1 > 0.8


def test_tune_mends_a_bad_threshold_on_held_out_points_alone(models, labelled, tmp_path):
    folder = shutil.copytree(models[2].path, tmp_path / "model")
    card = json.loads((folder / "card.json").read_text())
    card["detector"]["threshold"] = 50.0
    (folder / "card.json").write_text(json.dumps(card))
    jaxcell.tune(folder, labelled[2], voxel_size=VOXEL_SIZE[2], trials=10)
    tuned = jaxcell.load_model(folder).card
    assert tuned.detector == models[2].card.detector
    assert 10 < tuned.validation["tp"] + tuned.validation["fn"] < 40


def test_targets_are_gaussians_that_narrow_near_a_neighbour():
    points = np.array([[10.3, 10.0], [10.3, 15.25], [30.0, 30.0]])
    sigmas = adaptive_sigmas(points, 2.0, 1.0)
    assert sigmas.tolist() == [1.5, 1.5, 2.0]
    y, x = np.indices((40, 40))
    bells = [
        np.exp(-((y - p[0]) ** 2 + (x - p[1]) ** 2) / (2 * s**2))
        for p, s in zip(points, sigmas, strict=True)
    ]
    drawn = draw_gaussians((40, 40), points, sigmas, (1, 1))
    np.testing.assert_allclose(drawn, np.max(bells, axis=0), atol=0.02)


def test_augmented_targets_stay_on_their_cells(ndim):
    shape = (40, 120, 120)[-ndim:]
    centre = np.add(shape, (0.6, 0.2, 1.0)[-ndim:]) / 2
    image = labelled_image("a", scene(shape, [centre]), centre[None])
    config, side = TrainingConfig(batch_size=200), 24
    sampler = PatchSampler([Store(config).example(image)], (side,) * ndim, config)
    batch, shifts = sampler.batch(0), []
    for patch, target in zip(batch.images, batch.targets, strict=True):
        steps = np.argwhere(target > 0.1)
        if len(steps) and steps.min() > 3 and steps.max() < side - 4:
            low, high = np.median(patch), patch[target > 0.5].mean()
            cell = np.argwhere(patch > (low + high) / 2)
            shifts.append(
                cell.mean(axis=0) - np.average(np.argwhere(target), 0, target[target > 0])
            )
    assert len(shifts) > 10
    assert np.median(np.abs(shifts)) < 0.15


@pytest.mark.parametrize("count", [1, 3, 12])
def test_the_validation_share_is_met_and_carries_no_loss(count):
    phantoms = (make_phantom((160, 160), VOXEL_SIZE[2], DIAMETER, 60, i) for i in range(count))
    images = [labelled_image(str(i), *phantom) for i, phantom in enumerate(phantoms)]
    boxes = hold_out(images, 0.2, seed=0)
    held = sum(boxes[i.name].contains(i.points).sum() for i in images if i.name in boxes)
    assert held == pytest.approx(0.2 * 60 * count, rel=0.25)

    config = TrainingConfig(batch_size=20, augmentation=0)
    example = Store(config).example(images[0], Box((0, 0), (160, 80)))
    example = replace(
        example, bins=lambda voxels: np.where(voxels[1] + 0 * voxels[0] < 80, 1e6, 0)[None]
    )
    batch = PatchSampler([example], (32, 32), config).batch(0)
    held = batch.images > 5
    assert held.any() and batch.weights.any()
    assert not batch.weights[held].any()


def test_the_default_config_file_holds_the_defaults():
    assert (
        read_config(TrainingConfig, Path(__file__).parents[1] / "configs/default.toml")
        == TrainingConfig()
    )


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("learning_rat = 0.1", "Did you mean learning_rate"),
        ("batch_size = 'four'", "batch_size must be of type int"),
        ("batch_size = 0", "batch_size must be from 1"),
        ("arch = 'vgg'", "compact, unet, .* or classic-unet"),
        ("width.resnet = 8", "Did you mean resunet"),
        ("width = 'wide'", "width must be of type table or int"),
        ("kernel = [3, 4, 4]", "each 3, 5 or 7"),
        ("minutes = 1\nepochs = 3", "minutes or epochs, not both"),
        ("seed = 1\nSeed = 2", "given twice"),
        ("= 3", "TOML"),
    ],
)
def test_mistakes_in_a_config_are_named(tmp_path, text, cause):
    (tmp_path / "c.toml").write_text(text)
    with pytest.raises(InputError, match=cause):
        read_config(TrainingConfig, tmp_path / "c.toml")


def test_another_seed_gives_other_patches():
    image = labelled_image("a", *make_phantom((160, 160), VOXEL_SIZE[2], DIAMETER, 60))
    examples = [Store(TrainingConfig()).example(image)]
    first, again, other = (
        PatchSampler(examples, (32, 32), TrainingConfig(seed=seed)).batch(7) for seed in (1, 1, 2)
    )
    assert all(map(np.array_equal, first, again))
    assert not np.array_equal(first.images, other.images)
