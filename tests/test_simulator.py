from dataclasses import replace

import jax
import numpy as np
import optax
import pytest
from scipy import ndimage

import jaxcell
from jaxcell._core.settings import read_config
from jaxcell.models.choice import BUNDLED
from jaxcell.nets import NetworkConfig
from jaxcell.phantoms import simulate
from jaxcell.phantoms.canvas import Canvas
from jaxcell.training import distilling
from jaxcell.training.config import PretrainingConfig
from jaxcell.training.patches import Batch

GEOMETRIES = [((128, 150), (0.7, 0.7)), ((14, 60, 50), (4, 1.2, 1.2)), ((50, 16, 44), (1, 3, 1.5))]


@pytest.mark.parametrize(("shape", "voxel_size"), GEOMETRIES)
def test_points_lie_on_cells_in_any_geometry(shape, voxel_size):
    contrasts, counts = [], []
    for seed in range(30):
        image, centres, dark = simulate(shape, voxel_size, 10, seed)
        assert image.shape == shape
        assert ((centres >= 0) & (centres <= np.subtract(shape, 1) + 1e-6)).all()
        counts.append(len(centres))
        if len(centres) > 3:
            near, far = (
                ndimage.gaussian_filter(image.astype(float), sigma / np.array(voxel_size))
                for sigma in (2, 6)
            )
            above = ndimage.map_coordinates(near - far, centres.T, order=1)
            contrasts.append(np.mean(above < 0 if dark else above > 0))
    assert np.median(contrasts) > 0.85
    assert min(counts) <= 2
    assert max(counts) > 50


def test_the_seed_settles_the_image():
    first, again, other = (simulate(*GEOMETRIES[0], 10, seed).image for seed in (1, 1, 2))
    assert np.array_equal(first, again)
    assert not np.array_equal(first, other)


def test_smooth_fields_have_unit_deviation_and_the_same_grain_along_each_axis():
    field = Canvas((300, 600), np.array([5.0, 10.0]), np.random.default_rng(0)).field(2)
    assert field.std() == pytest.approx(1, abs=0.05)
    assert np.std(field[1:] - field[:-1]) == pytest.approx(
        np.std(field[:, 2:] - field[:, :-2]), rel=0.1
    )


@pytest.mark.slow
def test_pretraining_makes_a_model_for_any_size(tmp_path):
    network = NetworkConfig("compact", (16,), (2, 2), (2,))
    config = PretrainingConfig((8.0, 8.0), (1.2, 1.2), (80, 80), 60, 400, 0.15, network)
    jaxcell.pretrain(config, tmp_path / "model")
    image, centres = jaxcell.phantoms.make_phantom((300, 300), (1, 1), 21, 40)
    cells = jaxcell.detect(image, model=tmp_path / "model", voxel_size=1, diameter=21)
    assert jaxcell.evaluate(cells, centres, 7).f1 > 0.85

    student = replace(config, steps=1, images=10, distilled=True)
    with pytest.raises(jaxcell.InputError, match="Give a `teacher`"):
        jaxcell.pretrain(student, tmp_path / "student")
    with pytest.raises(jaxcell.InputError, match="the recipe's cell"):
        jaxcell.pretrain(student, tmp_path / "student", teacher=BUNDLED / "2d")
    taught = jaxcell.pretrain(student, tmp_path / "student", teacher=tmp_path / "model")
    assert taught.card.training["teacher"] == jaxcell.load_model(tmp_path / "model").weights_digest


def test_a_taught_batch_has_the_sum_of_both_losses():
    rng, teacher = np.random.default_rng(0), jaxcell.load_model(BUNDLED / "2d")
    images, targets, weights, logits = rng.random((4, 1, 16, 16), "f4")
    batch = Batch(images, inside := np.ones_like(images), targets, weights, None)
    theirs = jax.nn.sigmoid(teacher.card.network.apply(teacher.variables, images, inside))
    mixed, loss = distilling.taught(batch, teacher), optax.sigmoid_binary_cross_entropy
    share = distilling.TEACHER_SHARE
    expected = (1 - share) * weights * loss(logits, targets) + share * loss(logits, theirs)
    np.testing.assert_allclose(mixed.weights * loss(logits, mixed.targets), expected, atol=1e-5)


@pytest.mark.parametrize("name", ["2d", "2d-dark", "3d", "3d-thin"])
def test_the_bundled_models_are_those_of_their_configs(name, request):
    config = read_config(
        PretrainingConfig, request.config.rootpath / f"configs/bundled-{name}.toml"
    )
    card = jaxcell.load_model(BUNDLED / name).card
    assert (card.architecture, card.tolerance) == (config.architecture, config.tolerance)
    assert card.grid.cell == pytest.approx(config.cell)
    assert (card.training["steps"], card.training["simulated"]) == (config.steps, config.images)
    assert card.training["real"] == {each.folder: each.credit for each in config.real}
    assert card.detector.threshold == config.threshold
    assert all(each.folder.endswith("/train") for each in config.real)


def test_a_recipe_with_real_images_asks_where_they_are(request, tmp_path):
    with pytest.raises(jaxcell.InputError, match="`data`"):
        jaxcell.pretrain(request.config.rootpath / "configs/bundled-2d.toml", tmp_path / "model")
