import numpy as np
import pytest

from jaxcell import InputError, read_points

POINTS = [[3, 20.5, 100], [4, 21, 101.25]]


def read(tmp_path, text, name="a.csv", **options):
    (tmp_path / name).write_bytes(text.encode())
    return read_points(tmp_path / name, **options).tolist()


@pytest.mark.parametrize(
    "text",
    [
        "z,y,x\n3,20.5,100\n4,21,101.25\n",
        "X, Y, Z, note\n100, 20.5, 3, a\n101.25, 21, 4,\n",
        "\ufeffz;y;x\r\n3;20,5;100\r\n4;21;101,25\r\n;;\r\n",
        "z\ty\tx\r3\t20.5\t100\r\r4\t21\t101.25",
        'Cells in x, y, z\n\n"z","y","x"\n"3","20.5","100"\n,,\n4,21,101.25\n',
        'sep=;\nname;x (px);y (px);z (px)\n"a;b";100;20.5;3\nc;101.25;21;4\n',
        "# z y x\n3  20.5 100\n4 21 101.25\n",
        "index,axis-0,axis-1,axis-2\n0,3,20.5,100\n1,4,21,101.25\n",
    ],
)
def test_tables_as_people_save_them(tmp_path, text):
    assert read(tmp_path, text) == POINTS


@pytest.mark.parametrize("row", ['"1,500",2.5', "1.500;2,5", "1 500,0;2,5", '"1500,000","2,500"'])
def test_one_decimal_mark_holds_for_a_table(tmp_path, row):
    assert read(tmp_path, ("y;x\n" if ";" in row else "y,x\n") + row) == [[1500, 2.5]]


@pytest.mark.parametrize("text", ["", "\n\n", "z,y,x\n", "y;x\r\n;\r\n"])
def test_empty_tables_hold_no_points(tmp_path, text):
    assert read(tmp_path, text) == []


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("3,20,100\n", "order is ambiguous"),
        ("x,y,x\n1,2,3\n", "once each"),
        ("y,x\n1,2\n1,5,2,5\n", "line 3: 4 values under 2"),
        ("y,x\n1,2\n3,\n", "line 3: x is ''"),
        ("y,x\n1,nan\n", "line 2: x is 'nan'"),
        ('y,x\n"1,500",2\n', "1,500 may mark decimals or thousands"),
        ("y,x\nµm,µm\n1,2\n", "line 2: y is 'µm'"),
        ("y;x\n1.200;7\n", "1.200 may mark decimals or thousands"),
        ("y,x\n1,2\n#DIV/0!,3\n", "line 3: y is '#DIV/0!'"),
        ("X,Y,Slice\n1,2,3\n", "Fiji"),
        ("y\0,\0x\0", "UTF-8"),
    ],
)
def test_ambiguous_tables_name_the_cause(tmp_path, text, cause):
    with pytest.raises(InputError, match=cause):
        read(tmp_path, text)


@pytest.mark.parametrize(
    "text",
    [
        "##x,y,z,radius,shape,name,comment, color_r,color_g,color_b\n"
        "101, 21.5, 4, 0, 1, , , 255,0,0\n102.25, 22, 5, 0, 1, , , 255,0,0\n",
        "101,21.5,4,0,1,,\n102.25,22,5,0,1,,\n",
        "#x, y, z\n100,20.5,3\n101.25,21,4\n",
    ],
    ids=["vaa3d", "vaa3d without header", "bcfind"],
)
def test_markers_count_from_where_their_writer_does(tmp_path, text):
    assert read(tmp_path, text, "a.tif.marker") == POINTS


def test_markers_of_unknown_origin_need_the_option(tmp_path):
    text = "101,21.5,4\n102.25,22,5\n"
    with pytest.raises(InputError, match="`marker_origin`"):
        read(tmp_path, text, "a.marker")
    assert read(tmp_path, text, "a.marker", marker_origin=1) == POINTS
    assert read(tmp_path, text, "a.marker", marker_origin=0) == np.add(POINTS, 1).tolist()
