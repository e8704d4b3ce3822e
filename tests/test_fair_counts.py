"""A cell's score depends on that cell and the tissue around it, and on nothing else."""

from functools import partial

import imageio.v3 as iio
import numpy as np
import pytest
from conftest import QUICK_TUNING
from scenes import camera, discs, errors, lattice
from scipy import ndimage

import jaxcell
from jaxcell._core import Box
from jaxcell.models import Frame
from jaxcell.training.labelled import LabelledImage
from jaxcell.training.tuning import tune_detector

SHAPE, WIDTH = {2: (360, 480), 3: (40, 96, 192)}, {2: 12, 3: 8}
general = pytest.mark.parametrize("model", [None, "none"])


def detect(image, model=None, **options):
    return jaxcell.detect(image, model=model, voxel_size=1, diameter=WIDTH[image.ndim], **options)


def field(ndim, count=70):
    centres = lattice(SHAPE[ndim], WIDTH[ndim], count)
    return discs(SHAPE[ndim], centres, WIDTH[ndim]), centres


@general
def test_a_dim_tile_has_the_cells_and_the_scores_of_a_bright_one(model, ndim):
    (signal, centres), width = field(ndim), SHAPE[ndim][-1]
    light = 1500 * (1 + 1.5 * signal)
    cells = detect(camera(np.concatenate([light, light / 5], axis=-1)), model)
    beside = centres + np.eye(ndim)[-1] * width
    assert errors(cells, np.r_[centres, beside], 3) == (0, 0)
    is_dim = cells.positions[:, -1] > width
    assert np.median(cells.score[is_dim]) == pytest.approx(np.median(cells.score[~is_dim]), rel=0.1)


@general
def test_bright_cells_elsewhere_and_a_speck_change_no_score(model, ndim):
    (signal, centres), third = field(ndim), SHAPE[ndim][-1] // 3
    image, lit = camera(20 + 80 * signal), camera(20 + 5000 * signal)
    changed = np.concatenate([lit[..., :third], image[..., third:]], axis=-1)
    changed[(np.s_[2:10],) * ndim] = 65535
    before, after = (detect(each, model) for each in (image, changed))
    assert errors(before, centres, 3) == (0, 0)
    far = [cells.score[cells.positions[:, -1] > 2 * third] for cells in (before, after)]
    assert len(far[0]) > 10
    np.testing.assert_allclose(*far, atol=0.02)


@general
@pytest.mark.parametrize("kind", ["glass", "median", "dark counts", "hot voxels"])
def test_blank_images_give_no_cells(model, kind, tmp_path):
    rng, stack = np.random.default_rng(1), camera(np.full((32, 96, 96), 20.0))
    if kind == "glass":
        glass = np.rint(rng.normal(230, 2, (300, 300, 3))).astype("u1")
        iio.imwrite(tmp_path / "a.jpg", glass, quality=60)
        dark = model and True
        cells = jaxcell.detect(
            tmp_path / "a.jpg", model=model, voxel_size=1, diameter=15, dark=dark
        )
    elif kind == "hot voxels":
        stack.flat[rng.choice(stack.size, 40)] = 4095
        cells = detect(stack, model)
    else:
        counts = rng.poisson(0.01, SHAPE[2]).astype("u1")
        cells = detect(ndimage.median_filter(stack, 3) if kind == "median" else counts, model)
    assert len(cells) <= 1


@pytest.mark.parametrize("dtype", ["u1", "u2"])
def test_dark_holes_that_outnumber_the_cells_are_not_taken_for_them(dtype):
    rng, places = np.random.default_rng(0), lattice(SHAPE[2], 12, 150)
    cells, holes = places[:25], places[25:]
    tissue = 1 + 0.4 * ndimage.gaussian_filter(rng.normal(size=SHAPE[2]), 2)
    light = tissue + 1.2 * discs(SHAPE[2], cells, 12) - 0.75 * discs(SHAPE[2], holes, 12)
    found = detect(
        (rng.poisson(3000 * light.clip(0)) // (40 if dtype == "u1" else 1)).astype(dtype)
    )
    assert not found.record["dark"]
    assert sum(errors(found, cells, 5)) <= 2


def test_an_elongated_nucleus_is_one_cell_of_its_area():
    rng, grid = np.random.default_rng(0), np.moveaxis(np.indices((480, 480)), 0, -1)
    centres, stain = lattice((480, 480), 24, 40), np.zeros((480, 480))
    for centre, angle in zip(centres, rng.uniform(0, np.pi, 40), strict=True):
        along, across = (
            (grid - centre) @ [np.cos(a), np.sin(a)] for a in (angle, angle + np.pi / 2)
        )
        stain += np.hypot(along / 19, across / 5.3) < 1
    light = 230 * np.exp(-ndimage.gaussian_filter(stain, 1)[..., None] * [0.8, 1, 0.4])
    rgb = rng.normal(light, 3).clip(0, 255).astype("u1")
    cells = jaxcell.segment(rgb, axes="yxs", voxel_size=0.5, diameter=10)
    assert sum(errors(cells, centres, 5)) <= 4
    assert np.median(cells.columns["area_um2"]) == pytest.approx(np.pi * 19 * 5.3 / 4, rel=0.2)


def test_a_model_trained_on_many_positives_counts_few_and_none(tmp_path):
    def section(positives, seed, gain=1.0):
        rng, centres = np.random.default_rng(seed), lattice((360, 360), 9, 225, seed)
        heights = np.r_[rng.uniform(0.8, 3, positives), rng.uniform(0.1, 0.35, 225 - positives)]
        light = 1 + discs((360, 360), centres, 9, heights)
        return camera(1500 * gain * light, seed), centres[:positives]

    for seed, positives in enumerate((110, 160)):
        image, centres = section(positives, seed)
        jaxcell.write_labelled(tmp_path / f"{seed}.tif", image, (1, 1), centres)
    model = jaxcell.train(tmp_path, diameter=9, steps=500, config=QUICK_TUNING)
    for seed, (positives, gain) in enumerate([(0, 1), (0, 2), (8, 0.5), (200, 2)], 10):
        found = jaxcell.detect(section(positives, seed, gain)[0], model=model, voxel_size=1)
        assert abs(len(found) - positives) <= max(2, 0.03 * positives)


@pytest.mark.parametrize("light", ["stripes", "bands", "patches"])
def test_outlines_do_not_leak_into_an_uneven_background(light):
    centres, rows = lattice(SHAPE[2], 22, 40), np.arange(SHAPE[2][0])[:, None]
    patches = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=SHAPE[2]), 14)
    uneven = {"stripes": 0.4 * np.sin(rows / 3), "bands": 0.5 * np.sin(rows / 7)}
    tissue = 1 + uneven.get(light, 0.3 * patches / patches.std())
    image = camera(400 * tissue.clip(0.1) + 500 * discs(SHAPE[2], centres, 15))
    cells = jaxcell.segment(image, voxel_size=1, diameter=15, dark=False)
    is_real = np.linalg.norm(cells.positions[:, None] - centres, axis=2).min(axis=1) < 4
    assert is_real.sum() == 40
    assert cells.columns["area_um2"][is_real] == pytest.approx(np.pi * 7.5**2, rel=0.25)


def test_cells_one_plane_thick_are_searched_on_their_own_grid():
    size = (6, 1.6, 1.6)
    image, centres = jaxcell.phantoms.make_phantom((20, 150, 150), size, 9, 60)
    cells = jaxcell.detect(image, voxel_size=size, diameter=9)
    assert cells.record["model"]["architecture"]["stride"] == (1, 4, 4)
    assert jaxcell.evaluate(cells, centres, 6).f1 > 0.95


def test_a_threshold_from_unlike_held_out_images_is_held_to_the_training_count():
    """In the held-out image faint cells are marked, and in all the others they are not."""
    model = jaxcell.bundled_model(2)

    def labelled(seed, marked):
        places = lattice((240, 240), 15, 30, seed)
        light = 200 * (
            1 + discs((240, 240), places, 15, np.r_[[2] * 12, np.linspace(0.22, 0.15, 18)])
        )
        volume = jaxcell.open_image(camera(light, seed), model.card.voxel_size)
        return LabelledImage.of(
            f"{seed}", Frame.for_cells(volume, model.card), places[:marked], False
        )

    held_out, others = labelled(0, 30), [labelled(seed, 12) for seed in (1, 2)]
    tuned = partial(tune_detector, model, [(held_out, Box.whole((240, 240)))], trials=1, seed=0)
    alone, held = (tuned(trained_on=each).card.validation["tp"] for each in ([], others))
    assert 12 <= held <= alone - 3
