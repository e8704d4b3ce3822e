import pytest
from scenes import DIAMETER, VOXEL_SIZE, camera, detect, discs, lattice, scene

import jaxcell
from jaxcell.detection.guesses import diameter as guesses
from jaxcell.phantoms import make_phantom, simulate

SHAPE = {2: (400, 400), 3: (40, 150, 150)}


@pytest.mark.parametrize(("diameter", "dark"), [(7, False), (20, True)])
def test_size_and_polarity_are_guessed_aloud(ndim, diameter, dark, caplog):
    image, centres = make_phantom(SHAPE[ndim], VOXEL_SIZE[ndim], diameter, 40)
    cells = jaxcell.detect(1000 - image if dark else image, voxel_size=VOXEL_SIZE[ndim])
    assert cells.record["dark"] == dark
    assert cells.record["diameter"] == pytest.approx(diameter, rel=0.25)
    assert cells.record["model"]["path"] == "bundled"
    assert f"looks like {cells.record['diameter']:g} µm" in caplog.text
    assert ("dark on light" in caplog.text) == dark
    assert jaxcell.evaluate(cells, centres, diameter / 2).f1 > 0.95


def test_the_size_is_that_of_the_cells_and_not_of_their_parts():
    """Each has a nucleolus, which is a perfect small cell."""
    places = lattice((600, 600), 36, 40)
    light = 200 * (1 + discs((600, 600), places, 36) + 0.6 * discs((600, 600), places + 5, 8))
    cells = jaxcell.detect(camera(light), voxel_size=1)
    assert cells.record["diameter"] == pytest.approx(36, rel=0.25)


@pytest.mark.parametrize(("name", "voxel_size"), [("cfos-hippocampus", 0.625), ("iba1-dab", 0.7)])
def test_gaps_and_processes_do_not_mislead_the_guess(real_data, name, voxel_size):
    found = jaxcell.detect(real_data / name / "train", voxel_size=voxel_size)
    assert next(iter(found.values())).record["diameter"] == pytest.approx(9, rel=0.25)


def test_two_sizes_that_are_as_likely_are_not_guessed_between(monkeypatch):
    def trial(places, model, size, dark):
        return guesses._Trial(0.2 if size < 8 else 0.19 if 18 < size < 30 else 0.05, size)

    monkeypatch.setattr(guesses, "_try", trial)
    image = make_phantom((300, 300), (1, 1), 7, 100)[0]
    with pytest.raises(jaxcell.InputError, match="7.07 µm and of 20 µm .* Give `diameter`"):
        jaxcell.detect(image, voxel_size=1, dark=False)


def test_an_option_overrides_the_polarity(caplog):
    image, centres = make_phantom(SHAPE[2], VOXEL_SIZE[2], DIAMETER, 40)
    assert jaxcell.evaluate(detect(1000 - image, None, dark=False), centres, 3).tp == 0
    assert "The cells look" not in caplog.text


def test_an_empty_image_has_no_size_to_guess(ndim):
    with pytest.raises(jaxcell.InputError, match="`diameter`"):
        jaxcell.detect(scene(SHAPE[ndim], []), voxel_size=VOXEL_SIZE[ndim])


@pytest.mark.parametrize("error", [0.75, 1.25])
def test_a_diameter_that_is_a_quarter_off_costs_little(ndim, error):
    image, centres = make_phantom(SHAPE[ndim], VOXEL_SIZE[ndim], DIAMETER, 300)
    assert jaxcell.evaluate(detect(image, None, diameter=error * DIAMETER), centres, 5).f1 > 0.95


def test_simulated_tissue_that_no_model_has_seen(ndim):
    total = jaxcell.Scores()
    for seed in range(900, 940):
        image, centres, _ = simulate((20, 160, 160)[-ndim:], VOXEL_SIZE[ndim], 11, seed)
        total += jaxcell.evaluate(detect(image, None, diameter=11), centres, 5)
    assert total.f1 > 0.75


def test_a_dry_run_guesses_the_size_of_dark_cells_as_detect_does(caplog):
    image = 5000 - make_phantom((400, 400), (0.7, 0.7), 14, 60)[0]
    diameter = jaxcell.detect(image, voxel_size=0.7).record["diameter"]
    caplog.clear()
    jaxcell.dry_run(image, voxel_size=0.7)
    assert f"looks like {diameter:g} µm" in caplog.text
