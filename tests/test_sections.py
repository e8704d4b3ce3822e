"""The networks for sections, and the other ways to find centres."""

from dataclasses import replace

import jax
import numpy as np
import pytest
from scenes import DIAMETER, VOXEL_SIZE, detect, errors, farthest, scene
from scipy import special
from test_nets import normal
from test_recipes import CONFIGS, OPTIONS, SMALL, check_model

import jaxcell
from jaxcell import InputError, TrainingConfig
from jaxcell._core.settings import read_config
from jaxcell.blockwise import plan
from jaxcell.nets.sections import SECTION_NETWORKS, MultiscaleFCRN
from jaxcell.phantoms import make_phantom
from jaxcell.training.patches import Batch
from jaxcell.training.trainer import Trainer


def random_variables(module, images, draw=normal):
    shapes = jax.eval_shape(module.init, jax.random.key(0), images)
    return jax.tree.map(lambda leaf: draw(*leaf.shape) if leaf.ndim else np.float32(0), shapes)


def test_the_four_decoders_start_from_the_published_receptive_fields():
    """With positive weights, a feature changes exactly when a pixel in its field does."""
    module, impulses = MultiscaleFCRN(2, 1), np.zeros((384, 32, 384), "f4")
    impulses[np.arange(384), 16, np.arange(384)] = 1
    variables = random_variables(module, impulses[:1], lambda *s: np.full(s, len(s) > 1, "f4") / 4)
    levels = jax.jit(module.apply, static_argnames="method")(variables, impulses, method="features")
    seen = [np.count_nonzero(x[:, 0, :, x.shape[3] // 2].any(axis=(1, 2))) for x in levels]
    assert seen == [5, 14, 32, 68, 140, 284]
    shapes = {name: leaf.shape[1] for name, leaf in variables["params"].items() if leaf.ndim == 5}
    branches = [[shapes[n] for n in shapes if n.startswith(f"encode0_{i}")] for i in range(5)]
    assert [1 + sum(size - 1 for size in sizes) for sizes in branches] == [1, 2, 3, 4, 5]


def test_the_four_maps_are_averaged_and_their_losses_summed():
    module, images = MultiscaleFCRN(2, 1), normal(2, 32, 32)
    variables = random_variables(module, images, lambda *shape: normal(*shape) / 3)
    targets, ones = special.expit(normal(2, 32, 33)[..., 1:]), np.ones_like(images)
    trainer = Trainer(module, TrainingConfig(precision="full"))

    @jax.jit
    def run(variables):
        batch = Batch(images, ones, targets, ones, np.zeros((2, 0, 2)))
        loss = trainer._loss(variables["params"], variables, batch, jax.random.key(0))[0]
        return (
            module.apply(variables, images, method="all_maps"),
            module.apply(variables, images),
            loss,
        )

    maps, mean, loss = jax.device_get(run(variables))
    maps = special.expit(maps.astype(float))
    assert len(maps) == 4 and maps.std(axis=0).mean() > 1e-3
    np.testing.assert_allclose(special.expit(mean), maps.mean(axis=0), atol=1e-5)
    entropy = -(targets * np.log(maps) + (1 - targets) * np.log(1 - maps))
    assert loss == pytest.approx(entropy.mean(axis=(1, 2, 3)).sum(), rel=1e-4)


@pytest.mark.parametrize("arch", [name for name in SECTION_NETWORKS if name != "multiscale-fcrn"])
@pytest.mark.slow
def test_each_compared_network_learns(labelled, arch):
    config = replace(SMALL, arch=arch, width=8 if arch == "fcrn" else 3)
    check_model(jaxcell.train(labelled[2], config=config, **OPTIONS))


@pytest.mark.slow
def test_the_published_recipe_for_sections(labelled, tmp_path):
    recipe = read_config(TrainingConfig, CONFIGS / "published-sections.toml")
    assert (recipe.for_mask.arch, recipe.for_mask.learning_rate) == ("classic-unet", 1e-4)
    small = {"width": 4, "patch": (64, 64), "learning_rate": 0.004, "tuning_steps": 1}
    recipe = replace(recipe, target_disk=3, target_voxels=1.5, **small)
    jaxcell.train(labelled[2], tmp_path / "model", config=recipe, steps=150, **OPTIONS)
    model = jaxcell.load_model(tmp_path / "model")
    assert model.card.components.min_radius == pytest.approx(3 * VOXEL_SIZE[2][0])
    check_model(model, (400, 900))


@pytest.mark.parametrize("centres", ["components", "min-max"])
def test_other_centres_are_found_once_whatever_the_blocks(monkeypatch, centres):
    image, truth = make_phantom((500, 560), VOXEL_SIZE[2], DIAMETER, 200, seed=3)
    whole = detect(image, None, centres=centres, dark=False)
    assert jaxcell.evaluate(whole, truth, 4).f1 > 0.9 and whole.record["centres"] == centres
    monkeypatch.setattr(plan, "MAX_CPU_2D_BINS", 200**2)
    monkeypatch.setitem(plan.MAX_ACCELERATOR_BINS, 2, 200**2)
    cut = detect(image, None, centres=centres, dark=False)
    assert cut.record["blocks"] > 3 and len(cut) == len(whole)
    assert farthest(cut.positions, whole.positions) < 0.01
    assert errors(detect(scene(image.shape, []), None, centres=centres, dark=False), []) == (0, 0)


def test_centres_that_do_not_suit_the_model_are_refused():
    with pytest.raises(InputError, match="components'` needs a model"):
        detect(np.zeros((50, 50)), "none", centres="components")


def test_the_model_for_stained_sections_takes_other_centres_too():
    image, truth = make_phantom((200, 200), VOXEL_SIZE[2], DIAMETER, 20)
    cells = detect(1000 - image, None, centres="components", dark=True)
    assert cells.record["centres"] == "components" and jaxcell.evaluate(cells, truth, 4).f1 > 0.9
