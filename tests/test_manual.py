"""Every example runs as it is printed, on small files and with training cut short."""

import re
import shutil
from dataclasses import replace
from pathlib import Path

import make_reference
import numpy as np
import pytest
import tifffile
from manual import ROOT, examples, run_page

import jaxcell
from jaxcell._core.settings import read_config
from jaxcell.atlas.simulated_study import ATLAS_SHAPE, write_atlas
from jaxcell.phantoms import make_phantom
from jaxcell.phantoms.brains import simulated_atlas

SIZE, SHAPE = (2, 0.65, 0.65), (32, 112, 112)
BRAIN, TRUTH = make_phantom(SHAPE, SIZE, 12, 60)
GREY, NEURONS = make_phantom((200, 200), (0.46, 0.46), 12, 25)
RGB = np.uint8(255 - GREY * (200 / GREY.max()))[..., None].repeat(3, axis=-1)
PAGES = ["README.md", *(f"docs/{path.name}" for path in sorted(ROOT.glob("docs/*.md")))]


def stacks():
    jaxcell.write_labelled("brain.tif", BRAIN, SIZE, TRUTH)
    jaxcell.convert(BRAIN, "brain.ome.zarr", voxel_size=SIZE)
    for name in "truth.csv", "truth.marker", "CellCounter_brain.xml":
        jaxcell.convert(TRUTH, name)


def planes():
    Path("planes").mkdir()
    for z, plane in enumerate(BRAIN):
        tifffile.imwrite(f"planes/{z}.tif", plane)


def cells():
    jaxcell.detect("brain.tif", "cells.csv", model="none", diameter=12)
    tifffile.imwrite("mask.tif", np.uint8(np.indices(SHAPE[1:])[0] // 40 + 1))
    tifffile.imwrite("labels.tif", np.uint8(np.indices(SHAPE)[0] // 20 + 1))


def section():
    image, centres = make_phantom((500, 500), (1, 1), 10, 600)
    jaxcell.write_labelled("a.tif", image, (1, 1), centres)
    jaxcell.detect("a.tif", "cells.csv", model="none", diameter=10)
    tifffile.imwrite("labels.tif", np.ones((500, 500), "u1"))


def data():
    for i in range(5):
        jaxcell.write_labelled(f"data/{i}.tif", BRAIN, SIZE, TRUTH)
    for part in "Train", "Test":
        jaxcell.write_labelled(f"bcfind_data/Tiff_files/{part}/a.tif", BRAIN, SIZE, TRUTH)
        jaxcell.convert(TRUTH, f"bcfind_data/GT_files/{part}/a.tif.marker", format="bcfind")
    shutil.copytree(ROOT / "configs", "configs")


def slide():
    about = {"photometric": "rgb", "tile": (64, 64), "metadata": None}
    tifffile.imwrite("slide.svs", RGB, description="Aperio Image Library|MPP = 0.46", **about)


def sections():
    for folder in "data", "test":
        jaxcell.write_labelled(f"{folder}/a.tif", RGB[..., 0], (0.46, 0.46), NEURONS)
    Path("regions.csv").write_text("image,region\na,CA1\n")


def atlas():
    ids, template = simulated_atlas(ATLAS_SHAPE)
    write_atlas(Path("allen_mouse_25um_v1.2"), ids, template)
    jaxcell.convert(template[::-1, :, ::-1], "brain.ome.zarr", voxel_size=20)
    jaxcell.write_labelled("cells.tif", ids, (20,) * 3, np.argwhere(ids)[::50])
    tifffile.imwrite("labels.tif", ids)


def densities():
    rows = np.c_[np.arange(8) // 4, np.random.default_rng(0).random((8, 4))]
    np.savetxt("densities.csv", rows, "%g", ",", header="group,freezing,A,B,C", comments="")


NEEDS = {
    "README.md": [stacks, slide],
    "docs/api.md": [stacks, data],
    "docs/atlas.md": [atlas],
    "docs/cohorts.md": [densities],
    "docs/error-bars.md": [section],
    "docs/guide.md": [stacks],
    "docs/labels.md": [stacks],
    "docs/points.md": [stacks, cells],
    "docs/sections.md": [slide, sections],
    "docs/stereology.md": [stacks, cells],
    "docs/switching.md": [planes, data],
    "docs/training.md": [stacks, data],
    "docs/viewing.md": [stacks, cells],
    "docs/whole-brain.md": [planes],
}
# The published networks take minutes to compile.
MARKS = {"docs/training.md": pytest.mark.slow, "docs/atlas.md": pytest.mark.python313}


@pytest.mark.parametrize("page", [pytest.param(page, marks=MARKS.get(page, ())) for page in NEEDS])
def test_the_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    for name in "train", "crossval":

        def briefly(*arguments, function=getattr(jaxcell, name), **options):  # noqa: B008
            brief = {"minutes": None, "steps": 2, "checked": True}  # nobody corrects them here
            config = jaxcell.TrainingConfig()
            if options.get("config"):
                config = read_config(jaxcell.TrainingConfig, Path(options["config"]))
            if options.get("config") or options.get("arch"):
                config = replace(config, width=2, patch=(8, 16, 16))
            config = replace(config, tuning_steps=2)
            return function(*arguments, **options | brief | {"config": config})

        monkeypatch.setattr(jaxcell, name, briefly)
    for prepare in NEEDS[page]:
        prepare()
    run_page(page, array_or_path=BRAIN, rgb=RGB)


def test_no_page_with_examples_is_left_out():
    # The first two have tests of their own. The others show how figures and models were made.
    others = {"docs/walkthrough.md", "docs/markers.md", "docs/benchmarks.md", "docs/method.md"}
    assert {page for page in PAGES if examples(page)} - others == NEEDS.keys()


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_somewhere(page):
    for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", (ROOT / page).read_text()):
        target = (ROOT / page).parent / name if name else ROOT / page
        assert target.exists(), name
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", h).replace(" ", "-") for h in headings]


def test_the_reference_is_that_of_the_docstrings():
    assert make_reference.PAGE.read_text(encoding="utf-8") == make_reference.reference()
