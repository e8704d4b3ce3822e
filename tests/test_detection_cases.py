"""The ways in which cell detectors fail on real images, each on default settings."""

import itertools
import logging
import math
import subprocess
import sys
from dataclasses import replace

import jax
import numpy as np
import pytest
from scenes import DIAMETER, VOXEL_SIZE, detect, errors, farthest, scene
from scipy import ndimage
from scipy.spatial import KDTree

import jaxcell
from jaxcell.detection.kernels import compiled_marks
from jaxcell.detection.search import search_volume
from jaxcell.models import CellSettings
from jaxcell.phantoms import make_phantom, scatter_cells

SHAPE = {2: (320, 384), 3: (48, 128, 144)}
LARGE = {2: (1600, 1600), 3: (96, 320, 320)}


def spread_cells(shape, count, seed=1):
    size = VOXEL_SIZE[len(shape)]
    return scatter_cells(shape, size, count, 1.3 * DIAMETER, np.random.default_rng(seed))


@pytest.mark.parametrize("coverage", [0.0001, 0.01, 0.1])
def test_rare_and_common_cells_are_found_alike(model, ndim, coverage):
    shape = LARGE[ndim]
    cell = (np.pi / 4 if ndim == 2 else np.pi / 6) * DIAMETER**ndim / math.prod(VOXEL_SIZE[ndim])
    centres = spread_cells(shape, math.ceil(coverage * math.prod(shape) / cell))
    scores = jaxcell.evaluate(detect(scene(shape, centres), model), centres, DIAMETER / 2)
    assert scores.precision >= 0.99
    assert scores.recall >= 0.98


def empty_tile(kind, shape):
    noise = scene(shape, [])
    if kind == "padded":
        noise[..., : shape[-1] // 3] = noise[..., shape[-2] // 2 :, :] = 0
    if kind == "smooth noise":  # as after stitching, deconvolution or lossy compression
        noise = ndimage.gaussian_filter(noise.astype("f4"), 1.0, axes=(-2, -1))
    return {"constant": np.full_like(noise, 140), "zeros": 0 * noise}.get(kind, noise)


@pytest.mark.parametrize("kind", ["noise", "smooth noise", "constant", "zeros", "padded"])
def test_empty_tiles_give_no_cells_and_one_cell_gives_one(model, ndim, kind):
    shape = SHAPE[ndim]
    tile = empty_tile(kind, shape)
    cells = detect(tile, model)
    assert len(cells) == 0
    assert np.isfinite([cells.record["top_score"], *cells.record["levels"].values()]).all()

    centre = np.multiply(shape, (0.5, 0.25, 0.7)[-ndim:])
    distance = np.linalg.norm(
        (np.moveaxis(np.indices(shape), 0, -1) - centre) * VOXEL_SIZE[ndim], axis=-1
    )
    cell = 100 / (1 + np.exp(np.minimum((distance - 0.45 * DIAMETER) / 0.6, 50)))
    assert errors(detect(tile + cell.astype(tile.dtype), model), [centre]) == (0, 0)


def test_zero_padding_around_tissue_changes_no_count(model, ndim):
    shape = SHAPE[ndim]
    centres = spread_cells(np.subtract(shape, 16), 40) + 8
    padding = [(n // 2, n) for n in shape]
    cells = detect(np.pad(scene(shape, centres), padding), model)
    assert errors(cells, centres + np.array(padding)[:, 0]) == (0, 0)


@pytest.mark.parametrize("model", ["trained", "bundled"], indirect=True)
def test_a_model_trained_on_a_crop_finds_its_cells_in_the_whole(model, ndim, labelled):
    crop = jaxcell.open_image(labelled[ndim] / "a.tif")
    voxels = crop[...]
    corner = np.array((24, 96, 120)[-ndim:])
    whole = scene(LARGE[ndim], [])
    whole[tuple(map(slice, corner, corner + crop.shape))] = voxels

    def interior(points, across=1):
        margin = DIAMETER / np.array(VOXEL_SIZE[ndim]) * (1, across, across)[-ndim:]
        return points[((points > margin) & (points < crop.shape - margin)).all(axis=1)]

    alone, within = detect(voxels, model).positions, detect(whole, model).positions - corner
    assert len(interior(alone)) > 30
    for some, others in [(alone, within), (within, alone)]:
        assert jaxcell.evaluate(others, interior(some), 2, voxel_size=1).fn == 0
        # Further in, the tissue that a cell is compared with is the same too.
        assert jaxcell.evaluate(others, interior(some, 3), 0.5, voxel_size=1).fn == 0


def in_blocks(image, model, max_bins):
    volume = jaxcell.open_image(image, VOXEL_SIZE[image.ndim])
    return search_volume(
        volume, None if model == "none" else model, CellSettings(DIAMETER), max_bins=max_bins
    )


def test_blocks_never_change_the_answer(model, ndim):
    """So many cells that some lie on the blocks' faces, edges and corners."""
    shape = {2: (631, 603), 3: (99, 175, 163)}[ndim]
    image, centres = make_phantom(shape, VOXEL_SIZE[ndim], DIAMETER, 5000, seed=3)
    whole = in_blocks(image, model, 10**9)
    cut = in_blocks(image, model, 1)
    assert whole.record["blocks"] == 1 < cut.record["blocks"]
    assert len(cut) == len(whole) > 0.7 * len(centres)
    for name, column in whole.columns.items():
        # In halves two voxels can tie, and a cell is then measured from either.
        ties = 0.002 * (jax.default_backend() != "cpu" and name in ("radius_um", "intensity"))
        assert np.mean(~np.isclose(cut.columns[name], column, rtol=1e-3, atol=2e-3)) <= ties, name


def test_a_saturated_cell_is_one_point(model, ndim):
    """Exactly symmetric and noise-free, so that voxels tie; spaced so that some cross seams."""
    shape, apart = {2: ((512, 512), (41, 43)), 3: ((80, 170, 170), (15, 37, 39))}[ndim]
    axes = [np.arange(step / 2, n - step / 2, step) for n, step in zip(shape, apart, strict=True)]
    centres = np.array(list(itertools.product(*axes)))
    offsets = [np.abs(np.arange(n)[:, None] - a).min(1) for n, a in zip(shape, axes, strict=True)]
    squared = sum((o * v) ** 2 for o, v in zip(np.ix_(*offsets), VOXEL_SIZE[ndim], strict=True))
    image = np.clip(2000 * np.exp(-squared / (2 * 2.4**2)), 0, 255).astype(np.uint8)
    assert errors(in_blocks(image, model, 1), centres, 2) == (0, 0)


def test_cells_on_every_face_are_found(model, ndim):
    shape, centres = SHAPE[ndim], []
    for axis, end in itertools.product(range(ndim), (0, 1)):
        centres.append(np.divide(shape, 2))
        centres[-1][axis] = end * (shape[axis] - 1)
    cells = detect(scene(shape, centres), model)
    assert errors(cells, centres) == (0, 0)
    assert (cells.positions >= 0).all()
    assert (cells.positions <= np.subtract(shape, 1)).all()


@pytest.mark.parametrize("planes", [1, 3])
@pytest.mark.parametrize("ndim", [3])
def test_thin_stacks_are_searched_in_3d(model, planes):
    flat = spread_cells((120, 130), 12)
    centres = np.c_[np.full(len(flat), planes // 2), flat]
    cells = detect(scene((planes, 120, 130), centres), model)
    assert errors(cells, centres) == (0, 0)


@pytest.mark.parametrize("ndim", [3])
@pytest.mark.parametrize("order", [(2, 1, 0), (1, 2, 0)])
def test_data_and_sizes_transposed_together_give_the_same_places(model, order):
    image = scene(SHAPE[3], spread_cells(SHAPE[3], 60))
    straight = detect(image, model).positions_um
    turned = detect(image.transpose(order), model, voxel_size=np.take(VOXEL_SIZE[3], order))
    assert len(turned) == len(straight) > 55
    moved = KDTree(straight).query(back := turned.positions_um[:, np.argsort(order)])[0]
    # Near a face, a peak either merges with its mirror image or does not.
    to_face = np.minimum(back, np.multiply(SHAPE[3], VOXEL_SIZE[3]) - back).min(axis=1)
    assert moved[to_face > DIAMETER / 2].max() < 1.5
    assert farthest(back, straight) < 0.4 * DIAMETER


@pytest.mark.parametrize("factors", [(0.5, 0.6, 0.6), (1.4, 1.7, 1.7)])
def test_other_voxel_sizes_give_the_same_cells(model, ndim, factors):
    size = np.multiply(VOXEL_SIZE[ndim], factors[-ndim:])
    shape = tuple(np.divide(SHAPE[ndim], factors[-ndim:]).astype(int))
    image, centres = make_phantom(shape, size, DIAMETER, 30, seed=5)
    cells = detect(image, model, voxel_size=size)
    assert jaxcell.evaluate(cells, centres, 2.5).f1 >= 0.95
    assert np.median(cells.radius_um) == pytest.approx(0.45 * DIAMETER, rel=0.2)


def test_a_diameter_option_rescales_the_model(models):
    image, centres = make_phantom((500, 500), VOXEL_SIZE[2], 2.5 * DIAMETER, 30, seed=6)
    cells = detect(image, models[2], diameter=2.5 * DIAMETER)
    assert jaxcell.evaluate(cells, centres, 5).f1 >= 0.95
    assert np.median(cells.radius_um) == pytest.approx(0.45 * 2.5 * DIAMETER, rel=0.2)


def test_no_cells_is_a_success_that_evaluate_accepts(model, ndim, tmp_path, caplog):
    with caplog.at_level(logging.WARNING, "jaxcell"):
        detect(scene(SHAPE[ndim], []), model, output=tmp_path / "cells.csv")
    header = ",".join("zyx"[-ndim:]) + ",score,radius_um,intensity,contrast\n"
    assert (tmp_path / "cells.csv").read_text() == header
    assert "top score" in caplog.text
    assert "threshold" in caplog.text
    assert jaxcell.evaluate(tmp_path / "cells.csv", np.ones((2, ndim)), 5) == jaxcell.Scores(
        0, 0, 2
    )


def test_gain_offset_and_polarity_do_not_matter(model, ndim):
    centres = spread_cells(SHAPE[ndim], 40)
    image = scene(SHAPE[ndim], centres)
    plain = detect(image, model)
    dimmed = detect(image * np.float32(1e-4), model)
    np.testing.assert_allclose(dimmed.positions, plain.positions, atol=0.02)
    np.testing.assert_allclose(dimmed.score, plain.score, atol=0.01)
    # An offset that no camera has changes each cell's contrast, but not which cells there are.
    for changed, dark in [(image + 20_000, False), (5000 - image, True)]:
        cells = detect(changed, model, dark=dark)
        assert errors(cells, centres) == (0, 0)
        assert farthest(cells.positions_um, plain.positions_um) < 0.15 * DIAMETER
    assert np.median(cells.intensity) == pytest.approx(5000 - np.median(plain.intensity), abs=3)


def test_the_volume_is_never_read_whole(models, monkeypatch):
    monkeypatch.setattr("jaxcell.blockwise.plan.MAX_ACCELERATOR_BINS", {2: 640**2})
    image, largest = scene((1500, 1500), []), []
    plane = jaxcell.open_image(np.tile(image, (2, 3)), VOXEL_SIZE[2])

    def read(box):
        largest.append(math.prod(box.shape))
        return plane.read(box)

    search_volume(replace(plane, read=read), models[2])
    assert max(largest) < math.prod(plane.shape) / 10


def test_a_folder_of_mixed_shapes_shares_compilations_and_keeps_its_cells(tmp_path, ndim):
    rng, size, images = np.random.default_rng(0), VOXEL_SIZE[ndim], {}
    for i in range(12):
        shape = rng.integers([9, 30, 30][-ndim:], [30, 150, 150][-ndim:])
        images[str(i)] = make_phantom(tuple(shape), size, DIAMETER, 8, seed=i)[0]
        jaxcell.write_labelled(tmp_path / f"{i}.tif", images[str(i)], size, np.empty((0, ndim)))
    before = compiled_marks().compiled._cache_size()
    found = jaxcell.detect(tmp_path, diameter=DIAMETER, dark=False)
    assert list(found) == sorted(images) and compiled_marks().compiled._cache_size() - before <= 3
    for name in "0", "7":
        assert farthest(found[name].positions, detect(images[name], None).positions) < 0.01


def test_an_array_needs_only_what_jaxs_own_images_bring():
    absent = [
        "filelock",
        "hyperopt",
        "jinja2",
        "matplotlib",
        "pyarrow",
        "roifile",
        "skimage",
        "tifffile",
        "typer",
    ]
    code = (
        f"import sys; sys.modules.update(dict.fromkeys({absent})); import jaxcell, numpy; "
        "import jaxcell.training.fit; jaxcell.detect(numpy.eye(40), voxel_size=1, diameter=15)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
