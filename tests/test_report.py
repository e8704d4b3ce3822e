import json
import re
import shlex
import shutil

import numpy as np
import pytest
import tifffile
from scenes import DIAMETER, VOXEL_SIZE

import jaxcell
from jaxcell.cli import main
from jaxcell.phantoms import make_phantom

MARKUP = "<img src=x onerror=alert(1)>"


@pytest.fixture(scope="module")
def run(tmp_path_factory, models):
    """A run whose threshold rejects a third of the cells, and whose labels lack five."""
    folder, size = tmp_path_factory.mktemp("run"), VOXEL_SIZE[3]
    image = make_phantom((32, 112, 112), size, DIAMETER, 120, seed=5)[0]
    tifffile.imwrite(path := folder / f"{MARKUP}.tif", image)
    every = jaxcell.detect(path, model=models[3], voxel_size=size)
    threshold, table = float(np.quantile(every.score, 0.33)), folder / f"{MARKUP}&.csv"
    cells = jaxcell.detect(path, table, model=models[3].path, voxel_size=size, threshold=threshold)
    jaxcell.convert(np.delete(every.positions, every.score.argsort()[-5:], 0), folder / "t.csv")
    (folder / "tree.csv").write_text("id,name\n1,</script><b>{{ 7*7 }}</b>\n")
    options = {"regions": np.ones(image.shape, "u1"), "ontology": folder / "tree.csv"}
    jaxcell.count(table, folder / "counts.csv", **options)
    files = ["--truth", folder / "t.csv", "--counts", folder / "counts.csv"]
    assert main(list(map(str, ["report", table, "-o", folder / "r.html", *files]))) == 0
    return folder, table, cells, every


def data_of(page):
    return json.loads(re.search(r'id="data">(.*?)</script>', page.read_text())[1])


def test_the_page_works_in_a_browser_and_asks_for_nothing(run):
    folder, _, cells, every = run
    playwright = pytest.importorskip("playwright.sync_api")
    if not (browser := next(filter(None, map(shutil.which, ["chromium", "google-chrome"])), None)):
        pytest.skip("Chromium is not installed")
    with playwright.sync_playwright() as driver:
        page, events = driver.chromium.launch(executable_path=browser).new_page(), []
        for kind in "dialog", "pageerror", "console":
            page.on(kind, lambda event: events.append(str(event)))
        page.on("request", lambda request: events.append(request.url))
        page.goto((folder / "r.html").as_uri())
        assert page.inner_text("h1") == f"{MARKUP}&.csv"
        assert "</script><b>{{ 7*7 }}</b>" in page.inner_text("#regions")
        assert f"{MARKUP}.tif" in page.inner_text("#settings")
        assert f"counts {len(cells)} cells" in page.inner_text("#count")
        wanted = {"surest": 24, "least-sure": 24, "rejected": 24, "spurious": 5, "missed": 24}
        assert {name: page.locator(f"#{name} img").count() for name in wanted} == wanted
        assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
        assert page.locator("#training img, .map img").count() == 1  # too few cells for a map

        def shown(plane):
            page.fill("#plane", str(plane))
            page.wait_for_selector(f"canvas[data-shown^='{plane}:']")
            return int(page.get_attribute("canvas", "data-shown").split(":")[1])

        before, picture = shown(7), page.locator("canvas").screenshot()
        assert shown(20) > 0 and page.locator("canvas").screenshot() != picture
        page.fill("#threshold", "70")
        limit = data_of(folder / "r.html")["histogram"]["thresholds"][70]
        assert f"would count {(cells.score >= limit).sum()} cells" in page.inner_text("#count")
        assert shown(7) < before
        *words, value = shlex.split(page.inner_text("#command"))
        assert words == ["jaxcell", "filter", f"{MARKUP}&.csv", "-o", "kept.csv", "--threshold"]
        assert len(jaxcell.filter(cells, threshold=float(value))) == (cells.score >= limit).sum()
        page.fill("#threshold", "0")
        assert f"about {len(every)} cells" in page.inner_text("#count")
        assert [event for event in events if not event.startswith("data:")] == [page.url]


def test_a_label_in_the_next_thick_plane_is_the_same_cell(tmp_path):
    positions, ones = np.array([[2, 10, 10], [2, 30, 30.0]]), np.ones(2)
    cells = jaxcell.Cells(positions, ones, 4 * ones, ones, (6, 1.6, 1.6), {"diameter": 9})
    truth, image = positions + np.array([[1, 1, 0], [2, 0, 0]]), np.ones((6, 40, 40))
    page = jaxcell.report(cells, tmp_path / "r.html", image=image, truth=truth)
    kinds = [cell[5] for cell in data_of(page)["fields"][0]["cells"]]
    assert kinds == ["found", "spurious", "missed"]


def test_names_stay_text_and_folders_stay_private(run):
    text = (run[0] / "r.html").read_text()
    assert MARKUP not in text and "<b>{{" not in text and str(run[0].parent) not in text
    assert not re.search(r"(src|href)=\"(?!data:)", text)


def test_only_what_is_shown_is_read(tmp_path):
    class Vast:
        shape, dtype, voxels = (2000, 30_000, 30_000), np.dtype("u2"), 0

        def __getitem__(self, box):
            values = np.zeros([part.stop - part.start for part in box], "u2")
            self.voxels += values.size
            return values

    rng, image = np.random.default_rng(0), Vast()
    cells = jaxcell.Cells(
        rng.uniform(0, 1999, (50_000, 3)), *rng.uniform(4, 6, (3, 50_000)), (2, 1, 1)
    )
    data = data_of(jaxcell.report(cells, tmp_path / "r.html", image=image))
    assert len(data["fields"]) == 3 and image.voxels < 10**7
    assert data["histogram"]["counts"][0] == 50_000


def test_the_page_stays_small_however_the_cells_crowd(tmp_path):
    rng = np.random.default_rng(0)
    cells = jaxcell.Cells(
        rng.uniform(0, 99, (400_000, 2)), *rng.uniform(4, 6, (3, 400_000)), (1, 1)
    )
    page = jaxcell.report(cells, tmp_path / "r.html", image=rng.random((100, 100)))
    assert "Density:" in page.read_text(encoding="utf-8")
    assert page.stat().st_size < 5e6 and "one cell in 5" in data_of(page)["fields"][0]["name"]


def test_a_folder_with_an_empty_image(tmp_path):
    (tmp_path / "images").mkdir()
    for name, count in ("a", 30), ("b", 0):
        image = make_phantom((120, 130), VOXEL_SIZE[2], DIAMETER, count)[0]
        tifffile.imwrite(tmp_path / f"images/{name}.tif", image)
    options = {"model": "none", "voxel_size": 0.7, "diameter": DIAMETER}
    found = jaxcell.detect(tmp_path / "images", tmp_path / "cells", **options)
    data = data_of(
        jaxcell.report(tmp_path / "cells", tmp_path / "r.html", truth=tmp_path / "cells")
    )
    kinds = [[cell[5] for cell in field["cells"]].count("found") for field in data["fields"]]
    assert kinds == [len(found["a"]), 0]
    assert (
        "<b>0</b> cells"
        in jaxcell.report(tmp_path / "cells/b.csv", tmp_path / "r.html").read_text()
    )
    (tmp_path / "images").rename(tmp_path / "moved")
    with pytest.raises(jaxcell.InputError, match="`image`"):
        jaxcell.report(tmp_path / "cells", tmp_path / "r.html")
    jaxcell.report(tmp_path / "cells", tmp_path / "r.html", image=tmp_path / "moved")
    (tmp_path / "r.html").write_text("my own page")
    with pytest.raises(jaxcell.InputError, match="something else"):
        jaxcell.report(found, tmp_path / "r.html")
