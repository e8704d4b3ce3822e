"""jaxcell as a JAX library, and in a notebook."""

import inspect
import re
import subprocess
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from matplotlib.figure import Figure
from scenes import DIAMETER, VOXEL_SIZE

import jaxcell
from jaxcell import nets, peaks
from jaxcell.cli import _parameters
from jaxcell.cli.subcommands import SUBCOMMANDS
from jaxcell.models import choice
from jaxcell.phantoms import make_phantom

SHAPE = {2: (90, 117), 3: (14, 50, 61)}
COLUMNS = "positions", "score", "radius_um", "intensity", "contrast"
IMAGE, CENTRES = make_phantom(SHAPE[2], VOXEL_SIZE[2], DIAMETER, 14)
KNOWN = {"voxel_size": VOXEL_SIZE[2], "diameter": DIAMETER, "dark": False}


def assert_same(found, cells):
    assert found.count == len(cells) > 3
    for name in COLUMNS:
        own = np.asarray(getattr(found, name))
        np.testing.assert_allclose(
            own[: len(cells)], getattr(cells, name), 2e-3, 2e-3, err_msg=name
        )
        assert not own[len(cells) :].any()


def test_a_mapped_batch_gives_the_cells_of_detect(model, ndim):
    size = VOXEL_SIZE[ndim]
    images = np.stack([make_phantom(SHAPE[ndim], size, DIAMETER, 14, seed)[0] for seed in (1, 2)])
    options = {"voxel_size": size, "diameter": DIAMETER, "dark": False}

    def find(weights, image):
        return jaxcell.find_cells(weights or "none", image, capacity=32, **options)

    found = jax.jit(jax.vmap(find, (None, 0)))(None if model == "none" else model, images)
    for i, image in enumerate(images):
        own = jax.tree.map(lambda leaf, i=i: leaf[i], found)
        assert_same(own, jaxcell.detect(image, model=model, **options))


def test_turned_resampled_stained_and_stored_models_agree_too():
    stack = make_phantom((13, 60, 50), (3.1, 0.55, 0.55), 9, 12)[0].transpose(1, 0, 2)
    options = {"voxel_size": (0.55, 3.1, 0.55), "diameter": 9, "dark": False}
    assert_same(jaxcell.find_cells("bundled", stack, **options), jaxcell.detect(stack, **options))
    rgb = np.uint8(240 - IMAGE[..., None] / IMAGE.max() * [200, 180, 120])
    stained = KNOWN | {"dark": True}
    assert_same(
        jaxcell.find_cells(None, rgb, **stained), jaxcell.detect(rgb, axes="yxs", **stained)
    )
    old = jaxcell.load_model(Path(__file__).parent / "stored/model-v1")
    image = make_phantom(SHAPE[old.card.grid.ndim], old.card.voxel_size, old.card.diameter, 14)[0]
    expected = jaxcell.detect(image, model=old, voxel_size=old.card.voxel_size)
    assert_same(jaxcell.find_cells(old, image, old.card.voxel_size), expected)


def test_the_count_is_true_past_the_capacity():
    cells, few = (
        jaxcell.detect(IMAGE, **KNOWN),
        jaxcell.find_cells(None, IMAGE, capacity=3, **KNOWN),
    )
    assert few.count == len(cells) > 3 == len(few.score)
    assert np.allclose(np.sort(few.score), np.sort(cells.score)[-3:], atol=1e-3)


@pytest.mark.parametrize("dtype", ["int64", "float64", "float16"])
def test_any_type_in_64_bit_mode(dtype):
    cells = jaxcell.detect(IMAGE, **KNOWN)
    with jax.enable_x64():
        found = jaxcell.find_cells("bundled", jnp.asarray(IMAGE, dtype), **KNOWN)
    assert_same(found, cells)


def test_every_command_computes_in_64_bit_mode(labelled):
    code = f"""import jaxcell, jaxcell.phantoms as p
image = p.make_phantom((12, 40, 40), (2, 1, 1), 10, 5)[0]
assert len(jaxcell.segment(image, voxel_size=(2, 1, 1), diameter=10)) == 5
assert len(jaxcell.detect(image, voxel_size=(2, 1, 1), diameter=10, model="none")) == 5
brief = dict(steps=2, config=jaxcell.TrainingConfig(tuning_steps=1))
jaxcell.train({str(labelled[2])!r}, voxel_size={VOXEL_SIZE[2]}, diameter=10, **brief)"""
    subprocess.run(["env", "JAX_ENABLE_X64=1", sys.executable, "-c", code], check=True)


def test_forward_and_reverse_gradients_agree_with_a_finite_difference():
    model, image = jaxcell.bundled_model(2), IMAGE.astype("f4")

    def summary(model, image):
        found = jaxcell.find_cells(model, image, capacity=32, **KNOWN)
        return found.positions.sum() + found.score.sum()

    by_model, by_image = jax.grad(summary, (0, 1))(model, image)
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves((by_model, by_image)))
    length = np.sqrt(sum((leaf**2).sum() for leaf in jax.tree.leaves(by_model)))
    direction = jax.tree.map(lambda leaf: leaf / length, by_model)
    forward = jax.jvp(lambda m: summary(m, image), (model,), (direction,))[1]
    ends = [jax.tree.map(lambda w, d, e=e: w + e * d, model, direction) for e in (-1e-3, 1e-3)]
    assert np.abs(by_image).max() > 0 and forward == pytest.approx(length, 1e-3)
    assert (summary(ends[1], image) - summary(ends[0], image)) / 2e-3 == pytest.approx(length, 0.1)


@pytest.mark.parametrize("dtype", [np.uint16, np.int8, jnp.bfloat16, np.float64])
def test_the_parts_take_any_type(dtype):
    line, spot = np.array([0, 10, 30, 20, 0]), np.pad(np.full((3, 3), 100), 8)
    assert peaks.local_maxima(line.astype(dtype), 5, 1).offsets == pytest.approx(1 / 6)
    taps = peaks.gaussian_taps(peaks.gaussian_sigmas([2, 3], (1, 1)))
    for function in (
        lambda x: peaks.difference_of_gaussians(x, taps),
        lambda x: peaks.blur(x, [each[0] for each in taps]),
        lambda x: peaks.measure_profiles(x, np.array([[9, 9]]), 2, (1, 1)).radius,
    ):
        assert np.allclose(function(spot.astype(dtype)), function(spot.astype("f4")), atol=1e-4)


def test_a_plateau_has_a_finite_gradient():
    slope = jax.grad(lambda x: peaks.local_maxima(x, 0.5, 4).offsets.sum())
    assert np.isfinite(slope(jnp.array([0, 1, 1, 1, 0, 2, 1.0]))).all()


@given(st.integers(0, 999), st.sampled_from([2, 3]), st.sampled_from([0.25, 0.5, 0.9]))
def test_pruning_on_the_device_is_that_of_the_host(seed, ndim, overlap):
    rng = np.random.default_rng(seed)
    blobs = (
        rng.integers(0, 48, (40, ndim)) / 4,
        rng.choice([0, 1.1, 2.3], 40),
        rng.integers(0, 5, 40),
    )
    blobs[0][:, 0] += np.arange(40) / 1024  # no two are the same
    on_device = PRUNE(*blobs, overlap)
    assert on_device.tolist() == peaks.prune_overlaps(*blobs, overlap).tolist()


PRUNE = jax.jit(peaks.prune_overlaps, static_argnums=3)


def test_shapes_are_enforced():
    with pytest.raises(TypeError):
        peaks.prune_overlaps(np.ones((3, 2)), np.ones(3), np.ones(4), 0.5)
    network = nets.CompactUNet((2, 2), (4, 8), (1, 1, 1))
    with pytest.raises(TypeError):
        network.init(jax.random.key(0), np.ones((2, 8, 8), "f4"), np.ones((1, 8, 8), bool))


def test_cells_in_a_notebook(tmp_path):
    cells = jaxcell.detect(IMAGE, **KNOWN)
    sure = cells[cells.score > np.median(cells.score)]
    assert len(sure) == len(cells) // 2 == sure.record["cells"] and "score" in repr(sure)
    assert cells[-1].positions.tolist() == cells[[len(cells) - 1]].positions.tolist()
    sure.save(tmp_path / "sure.csv")
    pd.testing.assert_frame_equal(
        pd.read_csv(tmp_path / "sure.csv"), sure.to_pandas(), check_dtype=False, atol=1e-3
    )
    assert jaxcell.read_cells(tmp_path / "sure.csv").voxel_size == VOXEL_SIZE[2]
    axes = sure.plot(IMAGE, ax=Figure().subplots())
    assert np.allclose(axes.collections[0].get_offsets(), sure.positions[:, ::-1])
    assert axes.images[0].get_array().shape == IMAGE.shape


def test_data_frames_go_in_by_the_names_of_their_columns():
    frame = pd.DataFrame({"note": "a", "X": CENTRES[:, 1], "y": CENTRES[:, 0]})
    assert jaxcell.evaluate(frame, CENTRES, 0.1, voxel_size=1).f1 == 1
    boxes = pd.DataFrame({"x_stop": [60], "x_start": 0, "y_start": 0, "y_stop": 999})
    scores = jaxcell.evaluate(frame, CENTRES, 0.1, voxel_size=1, regions=boxes)
    assert scores.tp == (CENTRES[:, 1] < 59.5).sum()
    animals = pd.DataFrame({"CA1": [1, 2, 4, 7, 8, 12], "group": [*"aaabbb"]}, [*"uvwxyz"])
    summary = jaxcell.cohort(animals, group="group")["summary"].to_pandas()
    assert summary["mean"].tolist() == pytest.approx([7 / 3, 9])


def test_training_on_arrays_is_training_on_their_files(tmp_path):
    options = KNOWN | {"steps": 3, "config": jaxcell.TrainingConfig(tuning_steps=1)}
    jaxcell.write_labelled(tmp_path / "a.tif", IMAGE, VOXEL_SIZE[2], CENTRES.round(2))
    from_files = jaxcell.train(tmp_path, **options)
    for data in (IMAGE, CENTRES.round(2)), [(IMAGE, CENTRES.round(2))]:
        assert jaxcell.train(data, **options).digest == from_files.digest


def test_errors_name_keywords_and_no_flag_is_known_below_the_command_line():
    with pytest.raises(jaxcell.InputError, match="`voxel_size`"):
        jaxcell.detect(IMAGE)
    root = Path(jaxcell.__file__).parent
    texts = {str(p): p.read_text() for p in root.rglob("*.py") if p.parent.name != "cli"}
    lines = [line for text in texts.values() for line in text.splitlines()]
    # A whole command may be quoted, for the reader to type.
    assert [
        line for line in lines if re.search(r"[ \"]--[a-z]", line) and "jaxcell " not in line
    ] == []


@pytest.mark.parametrize("name", SUBCOMMANDS)
def test_the_flags_of_a_command_are_the_keywords_of_its_function(name):
    flags = _parameters(SUBCOMMANDS[name]).keys() - {"json", "dry_run", "brains"}
    assert flags == inspect.signature(getattr(jaxcell, name)).parameters.keys()


def test_opening_a_bundled_model_compiles_nothing_even_inside_jit(caplog):
    choice._bundled.cache_clear()
    with jax.log_compiles():
        jax.eval_shape(jax.jit(lambda: jaxcell.bundled_model(2).variables))
    assert "Compiling" not in caplog.text
    assert all(type(leaf) is np.ndarray for leaf in jax.tree.leaves(jaxcell.bundled_model(2)))
