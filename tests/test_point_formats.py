import json
import struct
import zipfile
from pathlib import Path

import numpy as np
import pyarrow.parquet
import pytest
import tensorstore
import tifffile
from scenes import scene

import jaxcell
from jaxcell import InputError, read_points
from jaxcell.cli import main
from jaxcell.io import tables
from jaxcell.io.folders import labelled_images_in
from jaxcell.io.points import WRITERS

# Every file below marks the voxel z = 3, y = 20, x = 100, whose size is 2 × 0.5 × 0.25 µm.
POINT, SIZE = [[3, 20, 100]], (2, 0.5, 0.25)


def counter(image, *types):
    marker = "<Marker><MarkerX>{}</MarkerX><MarkerY>{}</MarkerY><MarkerZ>{}</MarkerZ></Marker>"
    body = "".join(
        f"<Marker_Type><Type>{kind}</Type>{marker.format(*xyz)}</Marker_Type>"
        for kind, xyz in types
    )
    return (
        f"<CellCounter_Marker_File><Image_Properties><Image_Filename>{image}</Image_Filename>"
        f"</Image_Properties><Marker_Data>{body}</Marker_Data></CellCounter_Marker_File>"
    )


def roi(kind, top, left, bottom, right, position=0, corners=()):
    """ImageJ's header of 64 bytes, then x and y from the corner."""
    head = struct.pack(">4shbx5h", b"Iout", 217, kind, top, left, bottom, right, len(corners))
    xs, ys = zip(*corners, strict=True) if corners else ((), ())
    return head.ljust(56, b"\0") + struct.pack(f">ii{2 * len(xs)}h", position, 0, *xs, *ys)


def feature(shape, corners, role, **more):
    geometry = {"type": shape, "coordinates": corners, "plane": {"c": -1, "z": 3, "t": 0}}
    return {"type": "Feature", "geometry": geometry, "properties": {"objectType": role}} | more


SQUARE = [[[98, 18], [103, 18], [103, 19], [103, 23], [98, 23], [98, 18]]]
FAR = [[[0, 0], [900, 0], [0, 900], [0, 0]]]
IMARIS = "\nPosition\n ==== \nPosition X,Position Y,Position Z,Unit,Category,Time,ID,\n"
MBF = """<mbf version="4.0" xmlns="http://www.mbfbioscience.com/2007/neurolucida"><images><image>
<scale x="0.25" y="0.5"/><coord x="1000" y="-200" z="-10"/><zspacing z="-2" slices="9"/></image>
</images><contour name="L1"><point x="1" y="2" z="3" d="1"/></contour>
<marker type="Dot" name="NeuN"><point x="1025.125" y="-210.25" z="-16" d="1"/></marker></mbf>"""
FILES = {
    "vaa3d.marker": "##x,y,z,radius,shape,name,comment\n101,21,4,0,1,,\n",
    "vaa3d.apo": "##n,orderinfo,name,comment,z,x,y, pixmax\n1,,a,,3,100,20,0,0,0,50,0,,,,1,2,3\n",
    "bare.apo": "1,,a,,3,100,20,0,0,0,50,0\n",
    "counter.xml": counter("a.tif", (3, (100, 20, 4))),
    "cellfinder.xml": counter("placeholder.tif", (1, (7, 8, 9)), (2, (100, 20, 3))),
    "mbf.xml": MBF,
    "point.roi": roi(10, 20, 100, 21, 101, 4, [(0, 0)]),
    "oval.roi": roi(2, 18, 96, 23, 105, 4),
    "napari.csv": "index,axis-0,axis-1,axis-2\n0.0,3.0,20.0,100.0\n",
    "fiji-points.csv": " ,Area,Mean,X,Y,Ch,Slice\n1,0,7,25.000,10.000,2,4\n",
    "fiji-particles.xls": " \tArea\tX\tY\tSlice\n1\t9.5\t25.125\t10.25\t4\n",
    "imaris.csv": IMARIS + "25.125,10.25,7,um,Spot,1,0,\n",
    "imaris-mm.csv": IMARIS + "0.025125,0.01025,0.007,mm,Spot,1,0,\n",
    "qupath.txt": "Image\tZ index\tCentroid X µm\tCentroid Y µm\na b.svs\t3\t25.125\t10.25\n",
    "qupath-pixels.tsv": "Object type\tCentroid X px\tCentroid Y px\tZ index\nAnnotation\t5\t5\t0\n"
    "Cell\t100.5\t20.5\t3\n",
    "points.geojson": json.dumps(
        [
            feature("MultiPoint", [[100.5, 20.5]], "annotation"),
            feature("Polygon", FAR, "annotation"),
        ]
    ),
    "cells.geojson": json.dumps({"features": [feature("Polygon", SQUARE, "detection")]}),
    "microns.csv": "x_um;Y (µm);z [um]\n25;10;6\n",
}


@pytest.fixture(autouse=True)
def save(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def save(name, content):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return name

    return save


def converted(source, **options):
    return read_points(jaxcell.convert(source, f"{len(str(options))}-out.parquet", **options))


@pytest.mark.parametrize("name", FILES)
def test_each_format_marks_the_same_voxel(save, name):
    assert main(["convert", save(name, FILES[name]), "out.csv", "--voxel-size", "2,.5,.25"]) == 0
    np.testing.assert_allclose(read_points("out.csv"), POINT, atol=0.01)


def test_label_images_give_their_objects_centres():
    labels = np.zeros((6, 30, 110), np.uint32)
    labels[2:5, 19:22, 98:103], labels[0, 1, 2] = 182305697, 182305693
    for name, values in ("labels.tif", labels), ("mask.tif", np.uint8(labels > 0)):
        tifffile.imwrite(name, values)
        assert read_points(name).tolist() == [[0, 1, 2], *POINT]
    tifffile.imwrite("picture.tif", scene((40, 40), [[20, 20]]))
    with pytest.raises(InputError, match="not a label image"):
        read_points("picture.tif")


def test_a_set_of_rois_gives_its_points_and_not_its_regions():
    with zipfile.ZipFile("RoiSet.zip", "w") as archive:
        for name, content in enumerate(
            [FILES["point.roi"], roi(1, 0, 0, 9, 9), roi(3, 0, 0, 9, 9)]
        ):
            archive.writestr(f"{name}.roi", content)
    assert read_points("RoiSet.zip").tolist() == POINT


@pytest.mark.parametrize(
    ("name", "suffix"), [(name, s) for name in list(WRITERS)[:-1] for s in WRITERS[name][0]]
)
def test_what_is_written_reads_back(name, suffix, ndim):
    points = np.array([[3, 20.25, 100.75], [0, 70_000 if name != "labels" else 7, 2]])[:, -ndim:]
    jaxcell.convert(points, f"a{suffix}", format=name, voxel_size=SIZE[-ndim:])
    is_whole = name in ("labels", "cell-counter", "cellfinder")
    back = converted(f"a{suffix}", voxel_size=SIZE[-ndim:])
    wanted = sorted((points.round() if is_whole else points).tolist())
    np.testing.assert_allclose(sorted(back.tolist()), wanted, atol=0.01)
    if name != "labels" and suffix != ".roi":
        empty = jaxcell.convert(points[:0], f"b{suffix}", format=name, voxel_size=SIZE[-ndim:])
        assert not len(converted(empty, voxel_size=SIZE[-ndim:], time=None))


def test_neuroglancer_finds_each_cell_by_id_and_once_by_place(tmp_path):
    points = np.random.default_rng(0).uniform(-0.5, (40, 900, 500), (30_000, 3))
    cells = jaxcell.Cells(points, np.arange(30_000.0), *np.ones((2, 30_000)), SIZE)
    folder = jaxcell.convert(cells, tmp_path / "cells.precomputed")
    info = json.loads((folder / "info").read_text())
    assert info["dimensions"] == {"x": [2.5e-7, "m"], "y": [5e-7, "m"], "z": [2e-6, "m"]}
    sharded = {"driver": "neuroglancer_uint64_sharded", "metadata": info["by_id"]["sharding"]}
    store = tensorstore.KvStore.open(sharded | {"base": f"file://{folder}/by_id/"}).result()
    for i in 0, 12_345, 29_999:
        row = np.frombuffer(store.read(i.to_bytes(8, "big")).result().value, "<f4")
        np.testing.assert_allclose(row, [*points[i, ::-1], i, 1], rtol=1e-6)
    seen = []
    for level in info["spatial"]:
        for chunk in (folder / level["key"]).iterdir():
            count = int.from_bytes((data := chunk.read_bytes())[:8], "little")
            xyz = np.frombuffer(data, "<f4", 5 * count, 8).reshape(-1, 5)[:, :3]
            places = (xyz - info["lower_bound"]) // level["chunk_size"]
            assert (places == np.array(chunk.name.split("_"), int)).all() and count < 11_000
            seen += np.frombuffer(data, "<u8", count, 8 + 20 * count).tolist()
    assert sorted(seen) == list(range(30_000))


def test_the_image_settles_channels_and_units(save, tmp_path):
    stack, about = np.zeros((6, 2, 30, 110), "u2"), {"axes": "ZCYX", "spacing": 2, "unit": "um"}
    tifffile.imwrite("a.tif", stack, imagej=True, resolution=(4, 2), metadata=about)
    save("CellCounter_a.xml", counter("a.tif", (1, (100, 20, 8))))
    save("notes.txt", "x and y")
    assert read_points(labelled_images_in(tmp_path)["a"][1]).tolist() == POINT
    assert read_points(save("a.csv", FILES["fiji-points.csv"])).tolist() == POINT
    assert jaxcell.evaluate("a.csv", "CellCounter_a.xml", 0.01).f1 == 1
    with pytest.raises(InputError, match="share a stem"):
        labelled_images_in(tmp_path)
    tifffile.imwrite("a.tif", stack[:, 0])
    assert read_points("a.csv").tolist() == [[3, 10, 25]]


def test_options_say_what_a_file_leaves_open(save):
    save("two.xml", counter("a.tif", (1, (1, 2, 3)), (2, (100, 20, 4))))
    assert len(read_points("two.xml")) == 2 and converted("two.xml", type="2").tolist() == POINT
    save("i.csv", IMARIS + "0,0,0,um,Spot,1,0,\n125.125,0.25,7,um,Spot,2,1,\n")
    options = {"voxel_size": SIZE, "time": 1, "corner": "0,-10,100"}
    assert converted("i.csv", **options).tolist() == POINT
    assert converted(save("f.csv", "X,Y,Slice\n100,20,4\n"), unit="px").tolist() == POINT


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.csv", FILES["imaris.csv"], "`voxel_size`"),
        ("a.csv", " ,Area,X,Y\n1,5,2,3\n", "in µm or in pixels"),
        ("a.csv", "x,y,z (µm)\n1,2,3\n", "another unit"),
        ("a.csv", "index,shape-type,vertex-index,axis-0,axis-1\n0,line,0,1,2\n", "shapes"),
        ("a.txt", "Image\tCentroid X px\tCentroid Y px\na\t1\t2\nb\t1\t2\n", "several images"),
        ("a.xml", FILES["counter.xml"][:-9], "truncated"),
        ("a.xml", "<svg/>", "not from Cell Counter"),
        ("a.xml", '<!DOCTYPE a [<!ENTITY e SYSTEM "b.txt">]><mbf>&e;</mbf>', "undefined entity"),
        ("a.xml", "<mbf><marker><point x='1' y='1' z='1'/></marker></mbf>", "`corner`"),
        ("a.roi", roi(3, 0, 0, 9, 9), "only lines"),
        ("a.roi", b"nothing", "damaged"),
        ("a.geojson", "[" * 100_000, "damaged"),
        ("a.xlsx", b"PK", "as a workbook"),
    ],
    ids=lambda value: str(value)[:12],
)
def test_what_cannot_be_read_is_refused_with_the_reason(save, name, content, cause):
    with pytest.raises(InputError, match=cause):
        read_points(save(name, content))


def test_a_table_keeps_its_columns_and_nothing_is_replaced(save, tmp_path):
    save("a.csv", "Note;X;Y;Score\n=SUM(A1);1,5;2;0,25\nb;3;4;\n")
    table = pyarrow.parquet.read_table(jaxcell.convert("a.csv", "a.parquet")).to_pydict()
    assert table == {"y": [2, 4], "x": [1.5, 3], "Note": ["=SUM(A1)", "b"], "Score": [0.25, None]}
    for _ in range(2):
        assert "'=SUM" in jaxcell.convert("a.parquet", "b.csv").read_text()
    with pytest.raises(InputError, match="was corrected since"):
        jaxcell.convert("a.parquet", "a.csv")
    assert (tmp_path / "a.csv").read_text().startswith("Note;X")


@pytest.mark.parametrize("ending", ["", "Total,1,2,3\r\n", "# a,1,2,3\r\n", ",,,\r\n"])
def test_the_fast_parser_reads_as_the_careful_one(save, monkeypatch, ending):
    rows = "".join(f"c{i},{i},{i / 8},7\r\n" for i in range(40))
    wanted = read_points(save("a.csv", f"\ufeffTitle\r\n\r\nname,x,y,z\r\n{rows}{ending}"))
    monkeypatch.setattr(tables, "LARGE_TABLE_BYTES", 100)
    assert read_points("a.csv").tolist() == wanted.tolist() and len(wanted) == 40


@pytest.mark.parametrize("gap", ["", "nan", "NA"])
@pytest.mark.parametrize("ending", ["", ",,\n"])
def test_the_fast_parser_keeps_gaps_and_skips_blank_rows(save, monkeypatch, gap, ending):
    rows = "".join(f"{i},{i},{gap if i % 2 else i}\n" for i in range(40))
    table = tables.Table(
        Path(save("a.csv", f"x,y,size\n{rows}{ending}")), ["x", "y", "size"], 2, ","
    )
    monkeypatch.setattr(tables, "LARGE_TABLE_BYTES", 100)
    expected = [[np.nan if i % 2 else i, i] for i in range(40)]
    np.testing.assert_array_equal(table.numbers([2, 0], gaps=True), expected)
    with pytest.raises(InputError, match="line 3: size is"):
        table.numbers([2, 0])


REAL = {
    "CellCounter_51715_glom6.xml": ({}, 48, [40, 59, 97]),
    "cellfinder_cell_classification.xml": ({"type": "1"}, None, [11, 2089, 3422]),
    "cellfinder_cells_two_types.xml": ({}, None, [660, 80, 679]),
    "fiji_Results_semicolon.csv": ({"unit": "px"}, None, "line 4: Y is ''"),
    "imagej_RoiSet.zip": ({}, None, [200, 633]),
    "imagej_multi_point_old.roi": ({}, None, [662, 7767]),
    "imagej_multipoint.roi": ({}, 14, [36, 149.667]),
    "imagej_point.roi": ({}, 1, [0, 77.25, 68]),
    "imaris_Position_head.csv": ({"time": 0, "voxel_size": 2}, 74, [6.646, 285.554, 305.07]),
    "napari_points.csv": ({}, None, [31, 156.387, 113.132]),
    "qupath_annotations.geojson": ({}, 4, [8809.74, 16297.38]),
    "qupath_detections_head.txt": ({"voxel_size": 0.5}, 300, [3479.9, 11833.7]),
    "vaa3d.apo": ({}, 2, [49.012, 246.259, 264.472]),
    "vaa3d_512x512x256.marker": ({}, 1, [129, 257, 257]),
}


@pytest.mark.parametrize("name", REAL)
def test_files_from_the_programs_themselves(real_data, name):
    (options, count, first), path = REAL[name], real_data / "formats/markers" / name
    if isinstance(first, str):
        with pytest.raises(InputError, match=first):
            converted(path, **options)
        return
    points = converted(path, **options)
    assert points[0] == pytest.approx(first, abs=0.01) and count in (None, len(points))
