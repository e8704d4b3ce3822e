"""Draws the manual's pictures from simulated images: python docs/make_pictures.py

It needs the extra `test`, and Chromium for the report.
"""

import contextlib
import json
import shutil
import tempfile
from pathlib import Path

import numpy as np
import shapely
from matplotlib.figure import Figure
from PIL import Image
from playwright.sync_api import sync_playwright

import jaxcell
from jaxcell.phantoms import make_phantom
from jaxcell.phantoms.markers import SIZE, double_label

PICTURES = Path(__file__).resolve().parent / "pictures"
WIDTH = 900
# Of PV cells with c-Fos, in each group.
SHARES = (0.15, 0.5)


def keep(source: str, name: str) -> None:
    picture = Image.open(source).convert("RGB")
    side = WIDTH if picture.width > 1.2 * picture.height or name.endswith(".jpg") else WIDTH // 2
    picture.thumbnail((side, side), Image.Resampling.LANCZOS)
    (picture.quantize(64) if name.endswith(".png") else picture).save(PICTURES / name, quality=82)


def screenshot(page: str, name: str) -> None:
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        tab = browser.new_page(viewport={"width": 1100, "height": 1000})
        tab.goto(Path(page).resolve().as_uri())
        tab.screenshot(path="page.png")
    keep("page.png", name)


def section() -> None:
    image, centres = make_phantom((320, 640), (0.8, 0.8), 12, 170)
    jaxcell.write_labelled("data/section.tif", image, (0.8, 0.8), centres)
    figure = Figure((9, 4.6), dpi=100, layout="constrained")
    jaxcell.detect("data/section.tif", "cells.csv", diameter=12).plot(ax=figure.subplots())
    figure.savefig("cells.png")
    keep("cells.png", "cells.jpg")
    jaxcell.report("cells.csv", "report.html")
    screenshot("report.html", "report.jpg")
    jaxcell.train("data", "model", diameter=12, steps=600, fine_tune=False)
    keep("model/loss.png", "loss.png")


def cortex() -> None:
    rng = np.random.default_rng(0)
    layers = np.repeat([1, 2, 3, 4], [120, 330, 150, 400])[:, None].repeat(2400, axis=1)
    points = np.argwhere(rng.random(layers.shape) < np.take([0, 1, 5, 9, 4], layers) / 1500)
    jaxcell.layers(points, "layers", regions=layers, names="I,II/III,IV,V/VI", voxel_size=1)
    keep("layers/profile.png", "profile.png")
    jaxcell.map(points, "density.tif", bin_size=100, voxel_size=1)
    keep("density.png", "map.png")


def brains() -> None:
    jaxcell.demo_brains("study")
    screenshot(str(jaxcell.study("study/study.toml", "results")), "study.jpg")
    whole = Image.open("results/registered/m1/overlay.png")
    whole.crop((0, 0, whole.width // 2, int(0.62 * whole.height))).save("overlay.png")
    keep("overlay.png", "overlay.jpg")
    keep("results/statistics/comparisons.png", "comparisons.png")
    keep("results/statistics/pls.png", "pls.png")
    keep("results/maps/difference_trained_vs_control.png", "heatmap.jpg")


def write_double_label_study() -> None:
    def draw(path: str, outlines: dict[str, shapely.Geometry]) -> None:
        features = [
            {"type": "Feature", "geometry": each.__geo_interface__, "properties": {"name": name}}
            for name, each in outlines.items()
        ]
        Path(path).parent.mkdir(exist_ok=True)
        Path(path).write_text(json.dumps({"type": "FeatureCollection", "features": features}))

    def write(path: str, share: float, seed: int) -> None:
        image, cells = double_label(share, seed)
        jaxcell.write_labelled(path, np.moveaxis(image, 0, -1), SIZE, cells)

    write("clicked/a.tif", 0.3, 100)
    sheet = "animal,group,counts\n"
    for animal, group in enumerate(3 * ["control"] + 3 * ["trained"], 1):
        sheet += f"m{animal},{group},counts/m{animal}_*.csv\n"
        for number in 1, 2:
            name = f"m{animal}_s{number}"
            write(f"sections/{name}.tif", SHARES[group == "trained"], 10 * animal + number)
            ca3 = shapely.Polygon([(20, 230), (380, 210), (360, 385), (40, 375)])
            draw(f"regions/{name}.geojson", {"CA1": shapely.box(15, 15, 385, 195), "CA3": ca3})
    draw("folds/m1_s1.geojson", {"fold": shapely.box(100, 0, 130, 400)})
    Path("animals.csv").write_text(sheet)


def markers() -> None:
    write_double_label_study()
    jaxcell.train("clicked", "model", channel=(0, 1), diameter=12, steps=800)
    jaxcell.detect("sections", "cells", model="model")
    jaxcell.report("cells", "report.html", regions="regions")
    screenshot("report.html", "classes.jpg")
    jaxcell.count("cells", "counts", regions="regions", exclude="folds")
    jaxcell.cohort("animals.csv", "results", group="group", value="share_cfos_of_pv")
    keep("results/comparisons.png", "shares.png")


if __name__ == "__main__":
    for draw in section, cortex, brains, markers:
        with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
            draw()
