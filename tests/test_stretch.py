"""Under a long focus each cell is a streak along z, and still counts once."""

import numpy as np
import pytest
from matplotlib.figure import Figure
from scenes import write_labelled

import jaxcell
from jaxcell.phantoms import make_phantom

CELLS = {"voxel_size": (3, 1.5, 1.5), "diameter": 10, "dark": False}


def streaks(stretch, seed=1):
    return make_phantom((64, 96, 96), (3 / stretch, 1.5, 1.5), 10, 30, seed=seed)


def f1_of(cells, centres, stretch):
    size = np.array([3 / stretch, 1.5, 1.5])
    return jaxcell.metrics.score_points(cells.positions * size, centres * size, 5).f1


def test_a_streak_is_one_cell(caplog, tmp_path):
    image, centres = streaks(6)
    cells = jaxcell.detect(image, probability=tmp_path / "map.ome.zarr", **CELLS)
    assert f1_of(cells, centres, 6) == 1
    assert cells.record["stretch"] == 4 and "4 times as long" in caplog.text
    assert cells.voxel_size == CELLS["voxel_size"]
    assert jaxcell.open_image(tmp_path / "map.ome.zarr").extent[0] == pytest.approx(192, rel=0.05)
    split = jaxcell.detect(image, stretch=1, **CELLS)
    assert split.record["stretch"] == 1 and len(split) > 1.1 * len(centres)


def test_a_plot_marks_a_streak_all_along():
    image, centres = streaks(6)
    cells = jaxcell.detect(image, stretch=4, **CELLS)
    marks = cells.plot(image, z=32, ax=Figure().subplots()).collections[0]
    assert len(marks.get_offsets()) >= (abs(centres[:, 0] - 32) < 6).sum() > 3


def test_dust_in_every_plane_is_no_stretch():
    image, _ = streaks(1)
    for y, x in np.random.default_rng(0).integers(4, 92, (25, 2)):
        image[:, y : y + 2, x : x + 2] = 3 * image.max(initial=0, where=image < 1000)
    assert jaxcell.detect(image, **CELLS).record["stretch"] == 1


def test_a_model_keeps_the_stretch_of_its_images(tmp_path):
    write_labelled(tmp_path / "a", *streaks(6))
    jaxcell.tune("bundled", tmp_path, tmp_path / "model", trials=1, **CELLS)
    image, centres = streaks(6, seed=2)
    cells = jaxcell.detect(image, model=tmp_path / "model", voxel_size=CELLS["voxel_size"])
    assert cells.record["stretch"] == 4 and f1_of(cells, centres, 6) > 0.95


@pytest.mark.parametrize(
    ("shape", "stretch", "cause"), [((9, 9), 2, "2D"), ((9,) * 3, 0.5, "1 to")]
)
def test_a_stretch_that_cannot_be_is_refused(shape, stretch, cause):
    with pytest.raises(jaxcell.InputError, match=cause):
        jaxcell.detect(np.zeros(shape), voxel_size=1, diameter=4, stretch=stretch)
