import csv
import json
import shutil
from pathlib import Path

import numpy as np
import pyarrow.parquet
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st

import jaxcell
from jaxcell import InputError
from jaxcell.cli import main

TWINS = 182305693, 182305697
TREE = f"""id,acronym,name,parent_structure_id
1,root,Brain,
2,CTX,"Cortex, all",1
{TWINS[0]},Dp,=1+1,2
{TWINS[1]},DP,Second twin,2
7,TH,Thalamus,1
9,X,Not in the labels,1
"""
# Two in the first twin, one each in the second, CTX and the unlabelled, three in TH, two outside.
CELLS = [[0, 0, 0], [3.4, 1, 1.49], [0, 0, 1.5], [1, 2, 4], [1, 2, 9]] + [[2, 5, 7]] * 3
CELLS += [[4, 0, 0], [0, -0.6, 0]]
SIZE = (100, 50, 20)


@pytest.fixture
def labels(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    ids = np.tile(np.repeat([*TWINS, 2, 7, 0], 2), (4, 6, 1)).astype(np.uint32)
    tifffile.imwrite("labels.tif", ids, photometric="minisblack")
    np.savetxt("cells.csv", CELLS, delimiter=",", header="z,y,x", comments="")
    Path("tree.csv").write_text(TREE)
    return ids


def by_id(table, column="cells"):
    return dict(zip(table["region_id"].tolist(), table[column].tolist(), strict=True))


def count(cells="cells.csv", **options):
    return jaxcell.count(cells, **{"regions": "labels.tif", "voxel_size": SIZE} | options)


def recorded(points, shape, size=SIZE):
    return jaxcell.Cells(
        np.array(points, float), *np.ones((3, len(points))), size, {"shape": shape}
    )


def test_the_command_keeps_ids_that_float32_would_merge(labels):
    assert (
        main(
            [
                "count",
                "cells.csv",
                "--regions",
                "labels.tif",
                "--voxel-size",
                "100,50,20",
                "-o",
                "c.csv",
            ]
        )
        == 0
    )
    rows = {row["region_id"]: row for row in csv.DictReader(Path("c.csv").read_text().splitlines())}
    wanted = {"2": "1", "7": "3", "182305693": "2", "182305697": "1", "0": "1", "-1": "2"}
    assert {number: row["cells"] for number, row in rows.items()} == wanted
    assert float(rows["7"]["volume_mm3"]) == pytest.approx(0.4 * 0.3 * 0.04)
    assert float(rows["7"]["density_per_mm3"]) == pytest.approx(3 / 0.0048)
    assert (rows["-1"]["name"], rows["-1"]["density_per_mm3"]) == ("outside", "")


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda ids: ids.astype("f4"), "one number"),
        (lambda ids: ids % 8 / 2, "whole numbers"),
        (lambda ids: -ids.astype("i4"), "whole numbers"),
        (lambda ids: ids[0], "jaxcell layers"),
    ],
)
def test_what_cannot_be_labels_is_refused(labels, change, cause):
    with pytest.raises(InputError, match=cause):
        count(regions=change(labels))


def test_direct_counts_and_those_with_descendants_are_separate(labels):
    table = count(ontology="tree.csv", hemispheres="asl")
    assert by_id(table) == {1: 0, 2: 1, TWINS[0]: 2, TWINS[1]: 1, 7: 3, 0: 1, -1: 2}
    assert by_id(table, "cells_with_descendants") == by_id(table) | {1: 7, 2: 4}
    assert by_id(table, "volume_mm3_with_descendants")[2] == pytest.approx(3 * 0.0048)
    assert by_id(table, "cells_left_with_descendants")[1] == 4
    assert by_id(table, "cells_right")[7] == 3


def test_chosen_regions_take_their_descendants_cells(labels):
    table = count(ontology="tree.csv", only="DP,ctx,X")
    assert by_id(table) == {TWINS[1]: 1, 2: 3, 9: 0, -2: 3, 0: 1, -1: 2}
    assert by_id(table, "cells_with_descendants")[2] == 4
    Path("list.txt").write_text("Second twin\nCortex, all\n\n9\n")
    assert by_id(count(ontology="tree.csv", only="list.txt")) == by_id(table)
    with pytest.raises(InputError, match="may be region"):
        count(ontology="tree.csv", only="dp")


def test_ontologies_agree_in_every_layout(labels):
    def node(number, acronym, *children):
        return {"id": number, "acronym": acronym, "name": acronym, "children": children}

    twins = node(TWINS[0], "Dp"), node(TWINS[1], "DP")
    nested = {"msg": [node(1, "root", node(2, "CTX", *twins), node(7, "TH"))]}
    paths = [[1], [1, 2], [1, 2, TWINS[0]], [1, 2, TWINS[1]], [1, 7]]
    flat = [{"id": p[-1], "name": "a", "structure_id_path": p} for p in paths]
    wanted = by_id(count(ontology="tree.csv"), "cells_with_descendants")
    for content in nested, flat:
        Path("tree.json").write_text(json.dumps(content))
        assert by_id(count(ontology="tree.json"), "cells_with_descendants") == wanted
    Path("tree.csv").write_text(TREE.replace("1,root,Brain,", "1,root,Brain,2"))
    with pytest.raises(InputError, match="own ancestor"):
        count(ontology="tree.csv")


@given(st.integers(0, 1000), st.sampled_from([2, 3]), st.integers(1, 3))
def test_every_cell_is_in_one_row(seed, ndim, zoom):
    rng = np.random.default_rng(seed)
    ids = rng.integers(0, 5, rng.integers(2, 6, ndim))
    points = rng.uniform(-2, 6 * zoom, (60, ndim))
    table = jaxcell.count(points, regions=ids, voxel_size=1, regions_voxel_size=zoom)
    fine = np.pad(np.kron(ids, np.ones((zoom,) * ndim, int)), 20, constant_values=-1)
    wanted = fine[tuple(np.rint(points).astype(int).T + 20)]
    assert by_id(table) == {n: (wanted == n).sum() for n in table["region_id"]}
    assert table["cells"].sum() == len(points)
    assert ("density_per_mm2" if ndim == 2 else "density_per_mm3") in table.columns


def test_labels_take_their_files_voxel_size_and_must_fit_the_image(labels):
    cells = recorded([[7, 11, 3.4], [7, 11, 3.6]], (8, 12, 20), (50, 25, 10))
    with pytest.raises(InputError, match="`regions_voxel_size`"):
        count(cells, voxel_size=None)
    with pytest.raises(InputError, match="spans"):
        count(cells, voxel_size=None, regions_voxel_size=(100, 50, 40))
    sizes = {"axes": "ZYX", "PhysicalSizeZ": 100, "PhysicalSizeY": 50, "PhysicalSizeX": 20}
    tifffile.imwrite("labels.tif", labels, ome=True, metadata=sizes, photometric="minisblack")
    assert [by_id(count(cells, voxel_size=None))[n] for n in TWINS] == [1, 1]


def test_each_cell_gets_its_region_and_names_stay_text(labels):
    Path("tree.csv").write_text(TREE.replace(",TH,", ",@TH,"))
    count(output="c.csv", ontology="tree.csv", assign="each.parquet")
    each = pyarrow.parquet.read_table("each.parquet").to_pydict()
    assert each["region_id"] == [TWINS[0], TWINS[0], TWINS[1], 2, 0, 7, 7, 7, -1, -1]
    assert each["acronym"][4:6] == ["unlabelled", "@TH"]
    count(output="c.csv", ontology="tree.csv", assign="each.csv")
    assert "'@TH" in Path("each.csv").read_text()
    assert "'=1+1" in Path("c.csv").read_text()


def test_no_input_and_no_edited_result_is_replaced(labels):
    for name in "cells.csv", "tree.csv":
        with pytest.raises(InputError, match="replace the input"):
            count(output=name, ontology="tree.csv")
    count(output="c.csv")
    count(output="c.csv", ontology="tree.csv")
    Path("c.csv").write_text("my notes")
    with pytest.raises(InputError, match="was corrected since"):
        count(output="c.csv")
    assert Path("c.csv").read_text() == "my notes"


def test_no_cells_pass_through_every_later_step(labels):
    noise = np.random.default_rng(0).poisson(100, labels.shape).astype("u2")
    jaxcell.detect(noise, "none.csv", model="none", voxel_size=SIZE, diameter=120, threshold=500)
    for name in "abcd":
        table = jaxcell.count("none.csv", f"{name}.csv", regions="labels.tif")
        assert set(table["cells"]) == {0} and by_id(table, "density_per_mm3")[7] == 0
    Path("sheet.csv").write_text("group,file\nx,a.csv\nx,b.csv\ny,c.csv\ny,d.csv\n")
    result = jaxcell.cohort("sheet.csv", "out", group="group")
    assert np.isnan(result["comparisons"]["p"]).all() and not result["summary"]["mean"].any()
    layers = jaxcell.layers("none.csv", "layers", regions=np.arange(60).reshape(6, 10) // 30 + 1)
    assert layers["summary"]["mean"].tolist() == [0, 0] and not len(layers["borders"])
    estimates = jaxcell.stereology("none.csv", "boxes", frame=100, grid=100)["estimates"]
    assert estimates["estimate"].tolist() == [0]


def test_version_1_counts_join_a_cohort(tmp_path):
    for name in "ab":
        for suffix in ".csv", ".json":
            stored = Path(__file__).parent / f"stored/counts-v1{suffix}"
            shutil.copy(stored, tmp_path / (name + suffix))
    (tmp_path / "sheet.csv").write_text("group,counts\nx,a.csv\nx,b.csv\n")
    summary = jaxcell.cohort(tmp_path / "sheet.csv", group="group", value="cells")["summary"]
    assert summary["region"].tolist() == ["BS", "OB", "CB", "FC", "OC", "STR", "HIP", "TH"]
    assert summary["mean"].sum() > 500
