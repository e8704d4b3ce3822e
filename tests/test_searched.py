"""Densities divide by the tissue that was searched, and records reach the next command."""

from pathlib import Path

import numpy as np
import pytest
import tifffile

import jaxcell
from jaxcell import InputError

pytestmark = pytest.mark.usefixtures("in_scratch")
CENTRES = [(y, x) for y in range(20, 200, 40) for x in range(20, 200, 40)]
FIND = {"voxel_size": (2, 2), "diameter": 16, "model": "none"}
# 25 cells in 0.4 × 0.4 mm
DENSITY = 156.25


def section():
    y, x = np.ogrid[:200, :200]
    light = sum(np.exp(-((y - a) ** 2 + (x - b) ** 2) / 12.5) for a, b in CENTRES)
    return np.random.default_rng(0).poisson(200 + 900 * light).astype("u2")


@pytest.mark.parametrize("kind", ["mask", "zeros", "white", "nan", "filter"])
def test_densities_leave_out_what_was_not_searched(kind):
    image, mask = section(), None
    if kind in ("mask", "filter"):
        image, mask = np.hstack([image, image]), np.array([[1, 0]] * 2, "u1")
    else:
        fill = {"zeros": 0, "white": 255, "nan": np.nan}[kind]
        image = np.pad(image.astype("f"), ((0, 0), (0, 200)), constant_values=fill)
    jaxcell.detect(image, "c.csv", mask=mask if kind == "mask" else None, **FIND)
    if kind == "filter":
        jaxcell.filter("c.csv", "kept.csv", max={"x": 199.5})
    cells, labels = "kept.csv" if kind == "filter" else "c.csv", np.ones((200, 400), "u1")
    labels[100:] = 2
    wanted = pytest.approx(DENSITY, rel=0.03)
    counts = jaxcell.count(cells, regions=np.ones((200, 400), "u1"))
    assert counts["density_per_mm2"][0] == wanted
    mapped = jaxcell.map(cells, bin_size=(400, 480)).values
    assert mapped[0, 0] == wanted and np.isnan(mapped[0, 1])
    layers = jaxcell.layers(cells, regions=labels)["layers"]
    assert layers["cells"][:2].sum() / layers["area_mm2"][:2].sum() == wanted
    estimates = jaxcell.stereology(cells, frame=40, grid=80)["estimates"]
    assert estimates["exhaustive_density_per_mm2"][0] == wanted


def test_a_background_that_was_subtracted_is_no_padding():
    image = (section().astype(int) - 300).clip(0).astype("u2")
    cells = jaxcell.detect(image, **FIND)
    assert jaxcell.count(cells, regions=np.ones((200, 200), "u1"))["area_mm2"][0] == pytest.approx(
        0.16
    )


def test_a_table_that_was_cut_short_is_refused_and_a_corrected_one_is_not(caplog):
    jaxcell.detect(section(), "c.csv", **FIND)
    lines, whole = Path("c.csv").read_text().splitlines(True), np.ones((200, 200), "u1")
    Path("c.csv").write_text("".join(lines[:12]))
    with pytest.raises(InputError, match="cut short: it ends after 11 of its 25"):
        jaxcell.count("c.csv", regions=whole)
    Path("c.csv").write_text("".join(lines[:5] + lines[8:]))
    assert jaxcell.count("c.csv", regions=whole)["cells"][0] == 22 and "edited" in caplog.text


def test_cells_of_a_coarser_level_are_exported_and_scored_on_the_finest():
    fine = np.kron(section(), np.ones((2, 2), "u2"))
    with tifffile.TiffWriter("a.ome.tif") as tiff:
        tiff.write(fine, subifds=1, metadata={"PhysicalSizeX": 1, "PhysicalSizeY": 1})
        tiff.write(section(), subfiletype=1)
    jaxcell.detect("a.ome.tif", "c.csv", level=1, diameter=16, model="none")
    truth = np.array(CENTRES) * 2 + 0.5
    jaxcell.convert("c.csv", "c.geojson")
    assert jaxcell.evaluate("c.geojson", truth, max_distance=2, voxel_size=1).f1 == 1
    assert jaxcell.evaluate("c.csv", truth, max_distance=2).f1 == 1


def test_the_table_of_a_removed_image_is_set_aside():
    Path("in").mkdir()
    for name in "ab":
        tifffile.imwrite(f"in/{name}.tif", section())
    jaxcell.detect("in", "out", **FIND)
    Path("in/b.tif").unlink()
    jaxcell.detect("in", "out", **FIND)
    assert [path.as_posix() for path in sorted(Path("out").rglob("*.csv"))] == [
        "out/a.csv",
        "out/removed/1/b.csv",
    ]


def test_marked_points_are_not_replaced():
    Path("marks.csv").write_text("y,x\n1,2\n")
    with pytest.raises(InputError, match="marks.csv holds something else"):
        jaxcell.detect(section(), "marks.csv", **FIND)
    assert Path("marks.csv").read_text() == "y,x\n1,2\n"


def test_finished_work_survives_a_failed_rename(monkeypatch):
    def refuse(source, target):
        raise PermissionError(13, "In use by another program")

    monkeypatch.setattr("jaxcell.io.outputs.os.replace", refuse)
    with pytest.raises(InputError, match="finished result is kept as") as caught:
        jaxcell.convert(np.array([[1.0, 2.0]]), "p.csv")
    assert jaxcell.read_points(str(caught.value).split("kept as ")[1][:-1]).tolist() == [[1, 2]]


def test_sections_are_not_stacked_on_a_guessed_step():
    Path("in").mkdir()
    for i in range(3):
        tifffile.imwrite(f"in/section{i}.tif", section())
    with pytest.raises(InputError, match="or separate sections"):
        jaxcell.detect("in", "c.csv", **FIND | {"voxel_size": 2})


def test_planned_boxes_remember_their_sections():
    points = np.random.default_rng(0).uniform(0, 119, (3000, 3))
    jaxcell.write_labelled("a.tif", np.zeros((120,) * 3, "u1"), (1, 1, 1), points)
    plan = {"frame": 20, "grid": 40, "height": 5, "section": 10, "every": 3}
    laid = jaxcell.stereology("a.csv", "plan", **plan)["estimates"]
    again = jaxcell.stereology("a.csv", boxes="plan/a_boxes.csv", grid=40)["estimates"]
    assert again["estimate"][0] == laid["estimate"][0] == pytest.approx(3000, rel=0.25)


def test_a_wide_match_distance_is_quick_and_right():
    points = np.random.default_rng(0).uniform(0, 100, (2, 1500, 2))
    assert jaxcell.evaluate(*points, max_distance=40, voxel_size=1).tp == 1500
