"""The cheap pass that keeps the network from empty medium."""

import jax
import numpy as np
import pytest
from scenes import DIAMETER, VOXEL_SIZE, camera, discs, farthest, lattice

import jaxcell
from jaxcell._core import Box
from jaxcell.detection import kernels
from jaxcell.detection.kernels import compiled_maps
from jaxcell.detection.scan import Scan
from jaxcell.detection.search import search_volume
from jaxcell.io import open_image
from jaxcell.models import CellSettings, Detector, bundled_model
from jaxcell.models.inputs import read_around
from jaxcell.nets import compact
from jaxcell.phantoms import draw_cells

SHAPE = (40, 150, 560)


def one_end(height):
    """Cells from faint to `height` times the medium's light, in the first fifth of an image."""
    rng, shape = np.random.default_rng(0), SHAPE
    centres = rng.uniform(0, [*shape[:-1], shape[-1] / 5], (40, 3))
    cells = draw_cells(shape, VOXEL_SIZE[3], centres, DIAMETER, rng)
    ramp = np.geomspace(0.05, height, shape[-2])[:, None]
    return open_image(camera(50 * (1 + cells * ramp)), VOXEL_SIZE[3])


def search(volume, max_bins):
    cells = CellSettings(DIAMETER, dark=False)
    return search_volume(volume, bundled_model(volume.ndim), cells, max_bins=max_bins)


def test_medium_is_passed_over_and_no_cell_is_lost_or_changed(monkeypatch):
    volume, searched, peaks = one_end(3), [], Scan.peaks
    monkeypatch.setattr(Scan, "peaks", lambda *given: searched.append(given[1]) or peaks(*given))
    cut = search(volume, 1)
    assert 0 < len(searched) <= cut.record["blocks"] / 2

    monkeypatch.setattr(Detector, "is_screened", False)
    plain = search(volume, 10**9)
    assert len(cut) == len(plain) > 10
    assert farthest(cut.positions, plain.positions) < 0.01
    np.testing.assert_allclose(cut.score, plain.score, atol=1e-3)


def test_planes_of_medium_are_passed_over_and_no_cell_is_changed(monkeypatch):
    shape, rng = (120, 70, 70), np.random.default_rng(0)
    centres = rng.uniform([45, 5, 5], [70, 65, 65], (20, 3))
    cells = draw_cells(shape, VOXEL_SIZE[3], centres, DIAMETER, rng)
    volume = open_image(camera(50 * (1 + 3 * cells)), VOXEL_SIZE[3])
    whole, planes, through = search(volume, 10**9), [], compact.slab_by_slab

    def noted(*given):
        jax.debug.callback(lambda first, stop: planes.append(int(stop - first)), *given[-1])
        return through(*given)

    monkeypatch.setattr(compact, "slab_by_slab", noted)
    monkeypatch.setattr(compact, "LARGE_ABOVE", {3: 0})
    jax.clear_caches()
    streamed = search(volume, 10**9)
    jax.clear_caches()
    assert len(streamed) == len(whole) > 10
    np.testing.assert_allclose(streamed.positions, whole.positions, atol=1e-3)
    np.testing.assert_allclose(streamed.score, whole.score, atol=1e-4)
    if jax.default_backend() == "cpu":
        assert 0 < max(planes) < 0.6 * shape[0]


@pytest.mark.skipif(jax.default_backend() != "cpu", reason="an accelerator keeps its own memory")
def test_blocks_take_the_memory_of_earlier_ones_and_find_the_same(monkeypatch):
    volume, places, peaks = one_end(3), [], Scan.peaks

    def noted(own, block, maps, config):
        places.append((maps.centres, maps.centres.unsafe_buffer_pointer()))
        return peaks(own, block, maps, config)

    fresh = search(volume, 1)
    monkeypatch.setattr(kernels, "RECYCLED_ABOVE", 0)
    monkeypatch.setattr(Scan, "peaks", noted)
    recycled = search(volume, 1)
    kept = [centres for centres, _ in places if not centres.is_deleted()]
    assert len(kept) <= len({place for _, place in places}) < len(places)
    np.testing.assert_array_equal(recycled.positions, fresh.positions)
    np.testing.assert_array_equal(recycled.score, fresh.score)


@pytest.mark.parametrize("height", [-0.6, 0.6])
def test_anything_passes_that_stands_out_in_any_channel(height):
    def is_busy(image):
        volume = open_image(image, (2, 1, 1), axes="zyxc", channel=(0, 1))
        detector = Detector.of(volume, bundled_model(3), CellSettings(6.5, dark=False))
        box, scaling = Box.whole(volume.shape), detector.scaling(detector.levels())
        given = read_around(volume, detector.grid, box), np.zeros(2, int), np.array(box.shape)
        config = detector.centres_config(box.shape)
        variables, wanted = detector.model.variables, np.array([box.start, box.stop])
        return bool(compiled_maps()(*given, scaling, variables, wanted, config=config).is_busy)

    light = np.full((16, 64, 64, 2), 50.0)
    assert not is_busy(camera(light))
    light[6:10, 30:35, 40:45, 1] *= 1 + height
    assert is_busy(camera(light))


def test_without_a_model_blobs_just_over_the_noise_are_kept():
    places = lattice((400, 400), 12, 60)
    image = camera(20 * (1 + 0.8 * discs((400, 400), places, 12)))
    cells = jaxcell.detect(image, model="none", voxel_size=1, diameter=12)
    assert jaxcell.evaluate(cells, places, 4).f1 > 0.95


def test_a_faint_cell_in_a_section_counts_whether_or_not_a_bright_one_is_near():
    faint = lattice(shape := (700, 700), 30, 60)
    image = np.random.default_rng(0).poisson(3 * (1 + 0.42 * discs(shape, faint, 13))).astype("u2")
    lit = image + (6 * discs(shape, faint + 20, 13)).astype("u2")
    cells = (jaxcell.detect(each, voxel_size=1, diameter=15, dark=False) for each in (image, lit))
    alone, beside = (jaxcell.evaluate(own, faint, 7, voxel_size=1).tp for own in cells)
    assert alone >= 0.9 * beside > 10
