"""Counts in polygons and in sections of an atlas, and cohorts of them."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import roifile
import shapely
import tifffile
from scipy import stats

import jaxcell
from jaxcell import InputError

pytestmark = pytest.mark.usefixtures("in_scratch")
# A cell in every 10 × 10 pixels of 1 µm, and so 10,000 in a mm².
LATTICE = np.indices((20, 30)).reshape(2, -1).T * 10 + 4.6


def cells(points=LATTICE, classes=None):
    more = {} if classes is None else {"class": np.array(classes)}
    return jaxcell.Cells(
        points, *np.ones((3, len(points))), (1.0, 1.0), {"shape": (200, 300)}, more
    )


def drawn(path, outlines):
    def feature(name, outline):
        side, _, name = name.rpartition(": ")
        about = {"classification": {"names": [side, name]}} if side else {"name": name}
        return {"type": "Feature", "geometry": outline.__geo_interface__, "properties": about}

    Path(path).parent.mkdir(exist_ok=True)
    Path(path).write_text(
        json.dumps(
            {"type": "FeatureCollection", "features": [feature(*each) for each in outlines.items()]}
        )
    )
    return path


def rows(table, *columns):
    return {
        row["name"]: tuple(row[c] for c in columns) for row in table.rows if row["region_id"] > 0
    }


def test_holes_nesting_and_overlaps_have_their_exact_areas():
    outer = shapely.box(0, 0, 200, 200) - shapely.box(10, 10, 30, 30)
    outlines = {
        "HPF": outer,
        "CA1": shapely.box(100, 100, 150, 200),
        "band": shapely.box(180, 0, 280, 50),
    }
    table = jaxcell.count(cells(), regions=drawn("a.geojson", outlines))
    found = rows(
        table,
        "cells",
        "cells_with_descendants",
        "density_per_mm2",
        "density_per_mm2_with_descendants",
    )
    assert {name: own[:2] for name, own in found.items()} == {
        "HPF": (336, 396),
        "CA1": (50, 50),
        "band": (50, 50),
    }
    assert [own[2:] for own in found.values()] == [pytest.approx((10_000, 10_000))] * 3
    assert rows(table, "parent_id")["CA1"] == rows(table, "region_id")["HPF"]
    assert (table["cells"].sum(), np.nansum(table["area_mm2"])) == (600, pytest.approx(0.06))


def test_fijis_shapes():
    kinds, box = roifile.ROI_TYPE, {"left": 20, "top": 20, "right": 120, "bottom": 80}
    ring = [
        0,
        150,
        0,
        1,
        250,
        0,
        1,
        250,
        100,
        1,
        150,
        100,
        4,
        0,
        160,
        10,
        1,
        180,
        10,
        1,
        180,
        30,
        1,
        160,
        30,
        4,
    ]
    shapes = [
        roifile.ImagejRoi(roitype=kinds.OVAL, name="oval", **box),
        roifile.ImagejRoi(roitype=kinds.RECT, name="box", left=0, top=100, right=50, bottom=200),
        roifile.ImagejRoi.frompoints([[100.0, 100], [200, 200], [100, 200]], name="triangle"),
        roifile.ImagejRoi(
            roitype=kinds.RECT,
            name="ring",
            shape_roi_size=len(ring),
            multi_coordinates=np.float32(ring),
            **box,
        ),
    ]
    roifile.roiwrite("RoiSet.zip", shapes)
    found = rows(jaxcell.count(cells(), regions="RoiSet.zip"), "area_mm2")
    wanted = {"oval": np.pi * 50 * 30, "box": 5000, "triangle": 5000, "ring": 9600}
    assert {name: area * 1e6 for name, (area,) in found.items()} == pytest.approx(wanted, rel=1e-4)


def test_abbas_regions_have_hemispheres_and_take_an_ontology():
    Path("tree.csv").write_text("id,acronym,name,parent\n1,HPF,Hippocampus,\n382,CA1,Field CA1,1\n")
    regions = drawn(
        "a.geojson",
        {"Left: CA1": shapely.box(0, 0, 50, 100), "Right: CA1": shapely.box(200, 0, 300, 100)},
    )
    table = jaxcell.count(cells(), regions=regions, ontology="tree.csv")
    assert rows(table, "region_id", "cells_left", "cells_right", "cells_with_descendants") == {
        "Hippocampus": (1, 0, 0, 150),
        "Field CA1": (382, 50, 100, 150),
    }


@pytest.mark.parametrize("regions", ["a.geojson", "a.tif"])
@pytest.mark.parametrize("exclude", ["fold.geojson", "fold.tif"])
def test_a_fold_takes_out_cells_and_area(regions, exclude):
    y, x = np.indices((200, 300))
    (
        drawn("a.geojson", {"1": shapely.box(0, 0, 200, 200)}),
        drawn("fold.geojson", {"": shapely.box(100, 0, 300, 100)}),
    )
    (
        tifffile.imwrite("a.tif", np.uint8(x < 200)),
        tifffile.imwrite("fold.tif", np.uint8((x >= 100) & (y < 100))[::2, ::2]),
    )
    table = jaxcell.count(cells(), regions=regions, exclude=exclude)
    assert rows(table, "cells", "area_mm2")["1"] == (300, pytest.approx(0.03))
    assert table["cells"][table["name"] == "excluded"] == 200


def test_what_does_not_fit_is_refused_before_anything_is_written():
    drawn("rois/a.geojson", {"CA1": shapely.box(0, 0, 50, 50)})
    with pytest.raises(InputError, match="0 files for b"):
        jaxcell.count({"a": cells(), "b": cells()}, "out", regions="rois")
    drawn("rois/b.geojson", {"CA1": shapely.box(250, 0, 900, 50)})
    with pytest.raises(InputError, match="CA1 of rois/b.geojson lies mostly off"):
        jaxcell.count({"a": cells(), "b": cells()}, "out", regions="rois")
    drawn("folds/aa.geojson", {"": shapely.box(0, 0, 9, 9)})
    with pytest.raises(InputError, match="aa.geojson is of no table"):
        jaxcell.count({"a": cells()}, "out", regions="rois", exclude="folds")
    assert not Path("out").exists()


def test_sections_are_pooled_by_animal_and_shares_are_tested():
    rng, sections, sheet = np.random.default_rng(0), {}, []
    for animal, section in np.ndindex(6, 2):
        name, share = f"m{animal}_s{section}", (0.1, 0.6)[animal // 3] * (1 + section) / 2
        sections[name] = cells(
            classes=rng.choice(["cfos", "pv", "cfos+pv"], 600, p=[0.5, 0.5 - share / 2, share / 2])
        )
        drawn(
            f"rois/{name}.geojson",
            {"CA1" if section else "ca1": shapely.box(0, 0, 50 + 200 * section, 200)},
        )
        sheet.append((f"m{animal}", "ab"[animal // 3], f"counts/{name}.csv", animal))
    each = jaxcell.count(sections, "counts", regions="rois", assign="each.csv")
    assert pd.read_csv("each.csv").groupby("image").size().tolist() == [600] * 12
    both, pv = (
        np.array([t[c][0] for t in each.values()]).reshape(6, 2).sum(axis=1)
        for c in ("cells_cfos+pv", "cells_pv")
    )
    pooled = jaxcell.count(dict(list(sections.items())[:2]), "m0.csv", regions="rois")
    assert (pooled["share_cfos_of_pv"][0], pooled["area_mm2"][0]) == pytest.approx(
        (both[0] / pv[0], 0.06)
    )

    table = pd.DataFrame(sheet, columns=["animal", "group", "counts", "score"])
    by_pattern = table[::2].assign(counts="counts/" + table["animal"] + "_*.csv")
    for own in table, by_pattern:
        (row,) = jaxcell.cohort(own, group="group", behaviour="score", value="share_cfos_of_pv")[
            "comparisons"
        ].rows
        assert (row["n_a"], row["mean_b"]) == (3, pytest.approx(np.mean((both / pv)[3:])))
        assert row["p"] == pytest.approx(
            stats.ttest_ind(*np.split(np.arcsin(np.sqrt(both / pv)), 2)).pvalue
        )
    assert jaxcell.cohort(table, group="group", value="density_per_mm2_pv")["summary"]["mean"][
        0
    ] == pytest.approx(pv[:3].mean() / 0.06)
    with pytest.raises(InputError, match="column named animal"):
        jaxcell.cohort(table.rename(columns={"animal": "section"}), group="group")


def test_an_outlying_image_stands_out_and_regions_are_drawn():
    sections = {f"s{i}": cells(LATTICE[: 40 if i == 4 else 500 + 10 * i]) for i in range(6)}
    images = dict.fromkeys(sections, np.zeros((200, 300), "u1"))
    regions = drawn("a.geojson", {"<CA1>": shapely.box(10, 10, 50, 50)})
    page = jaxcell.report(sections, "r.html", image=images, regions=regions).read_text()
    assert page.count('class="outlier"') == 1 and '<tr class="outlier"><td>s4' in page
    assert page.index('id="images"') < page.index('id="viewer"')
    assert "u003cCA1" in page and "Density:" not in page


def aligned(name="m1_s002.png", markers=(), **more):
    """A coronal section that fills an atlas of 40 × 60 × 20 voxels, with its left on the left."""
    return {
        "filename": name,
        "width": 150,
        "height": 100,
        "anchoring": [0, 45, 20, 40, 0, 0, 0, 0, -20],
        "markers": markers,
    } | more


def in_atlas(slices, tables=None, **options):
    Path("s.json").write_text(json.dumps({"target-resolution": [40, 60, 20], "slices": slices}))
    ids = np.ones((60, 20, 40), "u1")
    ids[:, 10:], ids[30:] = 2, 3
    atlas = {"atlas": ids, "atlas_orientation": "asr", "atlas_voxel_size": 10}
    points = cells(np.array([[49.5, 29.5], [149.5, 269.5]]))
    return jaxcell.count(
        tables or {"m1_s002": points}, "out", registration="s.json", **atlas, **options
    )


def test_a_section_gets_its_regions_sides_and_places():
    table = in_atlas(
        [aligned("m1_small_s002.png"), aligned("m10_s002.png", anchoring=[])], assign="each.csv"
    )["m1_s002"]
    assert rows(table, "cells_left", "cells_right") == {"1": (1, 0), "2": (0, 1)}
    assert table["area_mm2"][:2] == pytest.approx(0.03, rel=0.01)
    places = pd.read_csv("each.csv")[["from_anterior_um", "from_superior_um", "from_right_um"]]
    assert places.to_numpy().tolist() == [[150, 50, 360], [150, 150, 40]]
    assert Path("out/m1_s002_overlay.png").stat().st_size > 1000
    moved = in_atlas([aligned(markers=[[15, 70, 15, 25]])])["m1_s002"]
    assert rows(moved, "cells") == {"1": (0,), "2": (2,)}


@pytest.mark.parametrize(
    ("slices", "cause"),
    [
        ([aligned("m2_s002.png")], "no alignment for the section m1_s002"),
        ([aligned(anchoring=None)], "no alignment"),
        ([aligned(height=150)], "neither cropped nor turned"),
    ],
)
def test_a_section_without_a_fitting_alignment_is_refused(slices, cause):
    with pytest.raises(InputError, match=cause):
        in_atlas(slices)


def test_visualigns_points_land_where_pynutil_puts_them(real_data):
    folder, atlas = real_data / "sections", {"atlas": real_data / "atlas/annotation_50.nrrd"}
    atlas["ontology"] = real_data / "atlas/structure_graph_1.json"
    tables = jaxcell.count(
        folder / "cells", "out", registration=folder / "visualign.json", assign="each.csv", **atlas
    )
    names = {row["region_id"]: row["name"] for table in tables.values() for row in table.rows}
    found = pd.read_csv("each.csv")
    places = (456, 528, 320) - found[
        ["from_right_um", "from_anterior_um", "from_superior_um"]
    ].to_numpy() / 25
    for _, _, region, *place in pd.read_csv(folder / "expected.csv").itertuples():
        away = np.linalg.norm(places - place, axis=1)
        assert away.min() < 0.5 and names[found["region_id"][away.argmin()]] == region


def test_deepslices_json_and_xml_agree(real_data):
    folder, atlas = real_data / "sections/glt1a", real_data / "atlas/annotation_100.nrrd"
    points = {"641_2002_2568_NM01_s074": np.random.default_rng(0).uniform(0, 600, (500, 2))}
    a, b = (
        jaxcell.count(points, registration=folder / f"GLTa.{end}", atlas=atlas)
        for end in ("json", "xml")
    )
    assert [t.rows for t in a.values()] == [t.rows for t in b.values()]
