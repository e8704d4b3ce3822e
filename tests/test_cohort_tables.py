"""Tables of animals and of counts, as people make them."""

import json
import unicodedata
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import jaxcell
from jaxcell import InputError
from jaxcell.phantoms import make_phantom

pytestmark = pytest.mark.usefixtures("in_scratch")
TREE = """id,name,acronym,parent
1,root,root,
2,Thalamus,TH,1
3,Mediodorsal nucleus,MD,2
4,Ventral nucleus,VM,2
5,Isocortex,Isocortex,1
6,Motor area,MO,5
7,"Motor area, layer 1",MO1,6
8,"Motor area, layer 5",MO5,6
"""


def summary(text, **options):
    Path("t.csv").write_text(text.replace(" / ", "\n"), encoding="utf-8")
    return jaxcell.cohort("t.csv", group="group", **options)["summary"].to_pandas()


def sizes(text):
    return summary(text).groupby("group")["n"].max().to_dict()


@pytest.mark.parametrize(
    ("text", "wanted"),
    [
        ("group,A / Low,1 / Low,2 / Average,3 / Average,4", {"Low": 2, "Average": 2}),
        (
            "group,A / Low,1 / Average,3 / Hi,1 / Low,2 / Average,4 / Hi,2",
            {"Low": 2, "Average": 2, "Hi": 2},
        ),
        ("group,A / a,1 / a,2 / b,3 / b,4 / Mean,2.5 / SD,1.3 / S.E.M.,1", {"a": 2, "b": 2}),
        ("group,A / a,1 / a,2 / Mean,1.5 / SD,1 / b,3 / b,4 / Mean,3.5 / SD,1", {"a": 2, "b": 2}),
        (
            "mouse,group,A / 1,a,1 / Max,a,2 / SD,a,1 / 3,b,3 / 4,b,4 / Mean b,b,3.5",
            {"a": 2, "b": 2},
        ),
        ("rat,group,A / 1,SD,1 / 2,SD,2 / 3,LE,3 / 4,LE,4 / ,SD,1.3", {"SD": 2, "LE": 2}),
        ("strain,group,A / SD,a,1 / SD,a,2 / LE,b,3 / SD,b,4", {"a": 2, "b": 2}),
        ("group,A / wt,1 / wt,2 / null,3 / null,4 / NA,5 / #N/A,6 / -,7", {"wt": 2, "null": 2}),
        ("group,A / +,1 / +,2 / -,3 / -,4", {"+": 2, "-": 2}),
        (f"group,A / naïve,1 / {unicodedata.normalize('NFD', 'naïve')},2", {"naïve": 2}),
    ],
)
def test_rows_are_animals_of_the_groups_that_were_meant(text, wanted):
    assert sizes(text) == wanted


def test_columns_about_the_animal_are_no_regions():
    head = "Mouse #,group,Age (weeks),body weight,Cage no.,notes,CA1,NR,share,Mean,SD"
    found = summary(f"{head} / 101,a,8,20.5,3,ok,1,2,10%,1,1 / 102,a,9,21,3,2,3,4,30 %,1,1")
    assert dict(zip(found["region"], found["mean"], strict=True)) == {
        "CA1": 2,
        "NR": 3,
        "share": 20,
    }


@pytest.mark.parametrize("word", ["n.d.", "<5", "lost", "5%"])
def test_a_region_with_words_in_most_rows_is_not_dropped(word):
    with pytest.raises(InputError, match=f"DG is '{word}'"):
        summary(f"group,CA1,DG / a,1,{word} / a,2,{word} / b,3,{word} / b,4,7")


def test_a_workbook_is_a_table():
    table = pd.DataFrame({"animal": [1, 2, 3, 4], "group": [*"aabb"], "CA1": [1.5, 2, 3, 4.25]})
    with pd.ExcelWriter("t.xlsx") as book:
        pd.DataFrame({"about": ["nothing"]}).to_excel(book, sheet_name="Notes")
        table.to_excel(book, sheet_name="Data", startrow=2, index=False)
        book.sheets["Data"].merge_cells("B4:B5")
    found, wanted = (jaxcell.cohort(each, group="group")["summary"] for each in ("t.xlsx", table))
    assert found.rows == wanted.rows and found["mean"].tolist() == [1.75, 3.625]
    pd.DataFrame({"X": [5.0], "Y": [7.0]}).to_excel("p.xlsx", index=False)
    assert jaxcell.read_points("p.xlsx").tolist() == [[7, 5]]


def counted(cells_of):
    Path("tree.csv").write_text(TREE)
    labels = np.repeat([2, 3, 4, 7, 8], [4, 28, 28, 20, 20]) * np.ones((100, 1), int)
    for i in range(4):
        jaxcell.count(cells_of(i), f"m{i}.csv", regions=labels, ontology="tree.csv", voxel_size=2)
    return "group,counts / a,m0.csv / a,m1.csv / b,m2.csv / b,m3.csv"


def test_a_row_is_a_whole_region():
    sheet = counted(lambda i: [[5, x] for x in (1, 10, 11, 40, 70, 90, 91)])

    def cells(**options):
        found = summary(sheet, value="cells", **options)
        return dict(zip(found["region"], found["mean"], strict=True))

    assert cells() == {"MD": 2, "VM": 1, "MO": 3}
    assert cells(depth=1) == cells(only="th,Isocortex") == {"TH": 4, "Isocortex": 3}
    assert cells(depth=3) == {"MD": 2, "VM": 1, "MO1": 1, "MO5": 2}
    assert summary(sheet, only=["TH"])["mean"][0] == pytest.approx(4 / (0.2 * 0.12))
    Path("m1.csv").write_text("".join(Path("m1.csv").read_text().splitlines(True)[:4]))
    with pytest.raises(InputError, match="m1.csv lacks its last rows"):
        cells()


@pytest.mark.parametrize("is_old", [False, True])
def test_animals_that_were_detected_differently_are_refused(is_old, caplog):
    image, _ = make_phantom((100, 100), (2, 2), 16, 8)
    for i in range(4):
        options = {"voxel_size": 2, "diameter": 16, "threshold": (0.2, 0.3)[i // 2]}
        jaxcell.detect(image, f"cells{i}.csv", model="none", **options)
    sheet = counted(lambda i: f"cells{i}.csv")
    for path in Path().glob("m?.json") if is_old else ():
        path.write_text(
            json.dumps({k: v for k, v in json.loads(path.read_text()).items() if k != "detection"})
        )
    with pytest.raises(InputError, match=r"threshold was 0.2 for m0.csv and 0.3 for m2.csv"):
        summary(sheet)
    assert len(summary(sheet, mixed=True)) == 6 and "threshold was 0.2" in caplog.text


def test_allens_regions_are_compared_at_the_level_of_areas_and_nuclei(real_data):
    atlas = {"regions": real_data / "atlas/annotation_100.nrrd", "voxel_size": 100}
    jaxcell.count(
        [[0, 0, 0]], "m.csv", ontology=real_data / "atlas/structure_graph_1.json", **atlas
    )
    found = summary("group,counts / a,m.csv", value="volume_mm3")
    assert {"MOp", "VISp", "CA1", "DG", "BLA", "MD", "PAG"} <= set(found["region"])
    assert not {"MOp5", "TH", "Isocortex", "DG-sg", "cc"} & set(found["region"])
    assert (
        0.9
        < found["mean"].sum()
        / summary("group,counts / a,m.csv", value="volume_mm3", depth=0)["mean"][0]
        <= 1
    )
