import numpy as np
import pytest
import tifffile
from conftest import QUICK_TUNING
from scenes import DIAMETER, VOXEL_SIZE, detect, write_labelled

import jaxcell
from jaxcell import InputError, Scores
from jaxcell._core import Box, Cells
from jaxcell._core.regions import Regions
from jaxcell.io import Reading
from jaxcell.io.folders import labelled_images_in
from jaxcell.models import bundled_model
from jaxcell.phantoms import make_phantom
from jaxcell.training.dataset import open_labelled
from jaxcell.training.suggestions import choose_crops

BOXES = [Box((20, 40), (120, 160)), Box((100, 120), (200, 220)), Box((300, 280), (400, 400))]


def write_regions(stem, kind, shape, boxes):
    if kind == "boxes":
        axes = "zyx"[-len(shape) :]
        header = ";".join(f"{axis} {end}".title() for end in ("start", "stop") for axis in axes)
        rows = [box.start + box.stop for box in boxes]
        np.savetxt(f"{stem}_regions.csv", rows, "%d", ";", header=header, comments="")
        return
    mask = Regions(tuple(boxes)).covers(np.indices(shape, sparse=True)).astype("u1")
    step = 4 if kind == "small mask" else 1
    tifffile.imwrite(f"{stem}_regions.tif", mask[..., ::step, ::step], photometric="minisblack")


@pytest.fixture
def partly_labelled(tmp_path):
    image, centres = make_phantom((400, 400), VOXEL_SIZE[2], DIAMETER, 350)
    marked = centres[np.any([box.contains(centres) for box in BOXES], axis=0)]
    write_labelled(tmp_path / "data/a", image, marked)
    return tmp_path / "data", image, centres, marked


@pytest.mark.parametrize("kind", ["boxes", "mask", "small mask"])
def test_evaluate_ignores_what_is_not_labelled(partly_labelled, kind):
    folder, image, centres, marked = partly_labelled
    found = np.r_[centres, [[50.0, 100.0]] * 2]
    assert jaxcell.evaluate(found, folder / "a.csv", 1, voxel_size=1).fp > 200
    write_regions(folder / "a", kind, image.shape, BOXES)
    assert jaxcell.evaluate(found, folder / "a.csv", 1, voxel_size=1) == Scores(len(marked), 2, 0)


def test_a_pair_may_cross_the_edge_of_a_region(tmp_path):
    write_regions(tmp_path / "a", "boxes", (50, 50), [Box((0, 0), (10, 10))])
    options = {"voxel_size": 1, "regions": tmp_path / "a_regions.csv"}
    assert jaxcell.evaluate([[5, 10.5]], [[5, 9], [30, 30]], 2, **options) == Scores(1, 0, 0)


def test_training_and_tuning_do_not_take_unlabelled_cells_for_background(partly_labelled):
    folder, image, centres, marked = partly_labelled
    write_regions(folder / "a", "boxes", image.shape, BOXES)
    options = {"voxel_size": VOXEL_SIZE[2], "diameter": DIAMETER, "config": QUICK_TUNING}
    model = jaxcell.train(folder, steps=400, fine_tune=False, **options)
    assert jaxcell.evaluate(detect(image, model), centres, 3).f1 > 0.95
    validation = jaxcell.tune(model, folder, voxel_size=VOXEL_SIZE[2], trials=3).card.validation
    assert validation["fp"] <= 1 < validation["tp"] < len(marked) / 3


@pytest.mark.parametrize("kind", ["boxes", "mask"])
def test_regions_follow_a_turned_and_resampled_image(tmp_path, kind):
    shape, size, box = (90, 20, 110), (1.2, 4.0, 1.2), Box((30, 4, 50), (70, 12, 80))
    image, centres = make_phantom(shape, size, DIAMETER, 300)
    write_labelled(tmp_path / "data/a", image, centres)
    write_regions(tmp_path / "data/a", kind, shape, [box])
    (labelled,) = open_labelled(labelled_images_in(tmp_path / "data"), Reading.of(size))
    (part,) = labelled.for_model(bundled_model(3).card)
    assert part.grid.voxel_size[0] == 4 != part.grid.voxel_size[1] != 1.2
    assert len(part.points) == pytest.approx(box.contains(centres).sum(), abs=1)
    known = part.covers(np.indices(part.volume.shape, sparse=True)).sum() * np.prod(
        part.grid.voxel_size
    )
    assert known == pytest.approx(np.prod(box.shape) * np.prod(size), rel=0.06)
    assert np.prod(part.volume.shape) < image.size / 2


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("y,x,height,width\n1,1,5,5", "y_start, x_start, y_stop, x_stop"),
        ("y_start,x_start,y_stop,x_stop\n", "0 regions"),
        ("y_start,x_start,y_stop,x_stop\n50,50,20,90", "holds no voxel"),
        ("y_start,x_start,y_stop,x_stop\n0,0,5,5", "No point"),
    ],
)
def test_mistakes_in_regions_are_named(partly_labelled, text, cause):
    (partly_labelled[0] / "a_regions.csv").write_text(text)
    with pytest.raises(InputError, match=cause):
        jaxcell.train(partly_labelled[0], voxel_size=0.7, diameter=DIAMETER)


def test_suggested_crops_are_ready_to_train_on_and_never_repeat(tmp_path, ndim):
    shape = {2: (520, 520), 3: (50, 130, 130)}[ndim]
    image, centres = make_phantom(shape, VOXEL_SIZE[ndim], DIAMETER, 300)
    options = {"count": 2, "voxel_size": VOXEL_SIZE[ndim], "diameter": DIAMETER}
    first = jaxcell.suggest(image, tmp_path / "crops", **options)
    second = jaxcell.suggest(image, tmp_path / "crops", **options)
    assert len({*first, *second}) == 4
    for crop in open_labelled(labelled_images_in(tmp_path / "crops"), Reading(), checked=True):
        box = Box.of(*np.array([span[1:].split("-") for span in crop.name.split("_")[1:]], int).T)
        assert crop.volume.voxel_size == VOXEL_SIZE[ndim]
        assert np.array_equal(crop.volume.read(Box.whole(box.shape)), image[box.slices])
        assert jaxcell.evaluate(crop.points + box.start, centres, 2, voxel_size=1).precision > 0.9


def test_crops_are_doubtful_and_unlike_each_other():
    """Three tiles of doubtful cells, the last of them bright, and one of sure cells."""
    rows = [(x, 0.3, 100) for x in (5, 6, 7, 17, 18, 19)] + [(29, 0.3, 900), (30, 0.3, 900)]
    x, score, intensity = np.array(rows + [(40 + i, 0.9, 100) for i in range(6)]).T
    cells = Cells(np.c_[0 * x, x], score, 0 * x + 1, intensity, (1, 1), {"diameter": 1})
    assert [box.start[1] for box in choose_crops(cells, (12, 48), 0.3, 2)] == [0, 24]
