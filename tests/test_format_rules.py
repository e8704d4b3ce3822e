"""What the formats' specifications allow and a plain reader gets wrong."""

import gzip
import json
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import imagecodecs
import numpy as np
import pytest
import tifffile
import zarr
from PIL import Image

import jaxcell
from jaxcell import InputError

pytestmark = pytest.mark.usefixtures("in_scratch")
STACK = np.random.default_rng(0).integers(0, 60000, (4, 32, 40), "u2")


def voxels(image, **options):
    return jaxcell.open_image(image, **options)[...]


def ome_zarr(path, array, axes, dataset="0", **options):
    zarr.create_array(f"{path}/0", data=array, zarr_format=2, **options)
    scale = [{"type": "scale", "scale": [1] + [0.5] * (len(axes) - 1)}]
    datasets = [{"path": dataset, "coordinateTransformations": scale}]
    Path(path, ".zgroup").write_text('{"zarr_format": 2}')
    scales = [{"version": "0.4", "axes": axes, "datasets": datasets}]
    Path(path, ".zattrs").write_text(json.dumps({"multiscales": scales}))


def space(names):
    return [{"name": name, "type": "space", "unit": "micrometer"} for name in names]


def test_a_file_of_several_images_needs_a_series():
    with tifffile.TiffWriter("a.ome.tif") as tiff:
        for i in range(2):
            tiff.write(
                STACK + i,
                metadata={
                    "axes": "ZYX",
                    "PhysicalSizeX": 1 + i,
                    "PhysicalSizeY": 1 + i,
                    "PhysicalSizeZ": 3,
                },
            )
    Path("b.zarr").mkdir()
    Path("b.zarr/.zgroup").write_text('{"zarr_format": 2}')
    Path("b.zarr/.zattrs").write_text('{"bioformats2raw.layout": 3}')
    for i in range(2):
        ome_zarr(f"b.zarr/{i}", STACK + i, space("zyx"))
    for name in "a.ome.tif", "b.zarr":
        with pytest.raises(InputError, match="holds 2 images. Choose one with `series`"):
            voxels(name)
        np.testing.assert_array_equal(voxels(name, series=1), STACK + 1)
    assert jaxcell.open_image("a.ome.tif", series=1).voxel_size == (3, 2, 2)


def test_a_companion_file_gives_the_axes():
    described = tifffile.OmeXml()
    described.addimage("u2", (2, 2, 32, 40), (4, 1, 1, 32, 40, 1), axes="ZCYX")
    Path("a.companion.ome").write_text(described.tostring(declaration=True), encoding="utf-8")
    link = '<OME xmlns="http://www.openmicroscopy.org/Schemas/OME/2016-06">'
    link += '<BinaryOnly MetadataFile="a.companion.ome" UUID="urn:uuid:1"/></OME>'
    tifffile.imwrite("a.tif", STACK, description=link, metadata=None, photometric="minisblack")
    np.testing.assert_array_equal(voxels("a.tif", channel=1), STACK[1::2])


@pytest.mark.parametrize(("spacing", "step"), [({}, 1), ({"spacing": -3}, 3)])
def test_imagejs_spacing(spacing, step):
    about = {"axes": "ZYX", "unit": "micron"} | spacing
    tifffile.imwrite("a.tif", STACK, imagej=True, resolution=(2, 2), metadata=about)
    assert jaxcell.open_image("a.tif").voxel_size == (step, 0.5, 0.5)


def test_png_keeps_its_low_bytes_and_a_palette_its_labels():
    Path("a.png").write_bytes(imagecodecs.png_encode(np.ascontiguousarray(STACK[:3].T)))
    np.testing.assert_array_equal(voxels("a.png", channel=1), STACK[1].T)
    labels = Image.fromarray(np.uint8([[1, 1, 2]] * 2), "P")
    labels.putpalette([0, 0, 0, 255, 0, 0, 0, 255, 0])
    labels.save("labels.png")
    counts = jaxcell.count([[0, 0], [1, 1], [0, 2]], regions="labels.png", voxel_size=1)
    assert counts["cells"][:2].tolist() == [2, 1]


@pytest.mark.parametrize("codec", [{"id": "zstd", "level": 1, "checksum": True}, {"id": "lz4"}])
def test_ome_zarr_by_other_writers(codec):
    axes = [{"name": "stain", "type": "channel"}, *space(["row", "column"])]
    ome_zarr("a.zarr", STACK, axes, "/0", chunks=(1, 20, 16), compressors=codec)
    np.testing.assert_array_equal(voxels("a.zarr", channel=2), STACK[2])
    assert jaxcell.open_image("a.zarr", channel=2).voxel_size == (0.5, 0.5)


def test_nrrd_that_counts_from_its_end():
    header = "NRRD0004\ntype: uint16\ndimension: 3\nsizes: 40 32 4\n"
    header += "endian: little\nencoding: gzip\nbyte skip: -1\n\n"
    Path("a.nrrd").write_bytes(header.encode() + gzip.compress(b"preamble" + STACK.tobytes()))
    np.testing.assert_array_equal(voxels("a.nrrd"), STACK)


def test_a_server_that_refuses_a_chunk_gives_no_empty_image():
    class Refusing(SimpleHTTPRequestHandler):
        def do_GET(self):
            self.send_error(403) if self.path.endswith("1.0.0") else super().do_GET()

        def log_message(self, *_):
            pass

    ome_zarr("a.zarr", STACK, space("zyx"), chunks=(2, 32, 40))
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Refusing, directory=Path.cwd())) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            with pytest.raises(InputError, match="was refused"):
                voxels(f"http://127.0.0.1:{server.server_port}/a.zarr")
        finally:
            server.shutdown()


def test_a_file_that_shrinks_while_it_is_mapped_gives_a_message():
    tifffile.imwrite("a.tif", np.ones((8, 512, 512), "u2"))
    image = jaxcell.open_image("a.tif")
    with open("a.tif", "r+b") as file:
        file.truncate(100_000)
    with pytest.raises(InputError, match="a.tif"):
        image[4:, 100:200, 100:200]


def test_a_makers_file_without_its_reader_names_one():
    Path("a.lif").write_bytes(bytes(100))
    with pytest.raises(InputError, match="bioio-lif"):
        voxels("a.lif")


@pytest.mark.parametrize(
    ("name", "text", "wanted"),
    [
        ("m.tsv", "Image\tCentroid X px\tCentroid Y px\tZ-slice\na\t20.5\t10.5\t4\n", [4, 10, 20]),
        ("m.tsv", "x\ty\tclass\tname\n20.5\t10.5\tpv\tPoints\n", [10, 20]),
        ("c.csv", "x,y,z,type\n20,10,4,2\n25,15,5,1\n", [4, 10, 20]),
        ("c.csv", " ,Type,Slice,X,Y,Value,C-pos,Z-pos,T-pos\n1,1,9,20,10,7,1,5,1\n", [4, 10, 20]),
        (
            "c.yml",
            "CellCounter_Marker_File: true\ncandidate_cells:\n"
            "- {x: 20, y: 10, z: 4, type: 2}\n- {x: 1, y: 1, z: 1, type: 1}\n",
            [4, 10, 20],
        ),
    ],
)
def test_other_programs_tables(name, text, wanted):
    Path(name).write_text(text)
    assert jaxcell.read_points(name).tolist() == [wanted]


def test_qupaths_annotations_are_no_cells():
    Path("m.tsv").write_text(
        "Object type\tROI\tCentroid X px\tCentroid Y px\nAnnotation\tPolygon\t5\t5\n"
    )
    with pytest.raises(InputError, match="annotations"):
        jaxcell.read_points("m.tsv")


def test_fijis_results_are_in_the_images_unit_from_its_origin():
    about = {"unit": "mm", "xorigin": 10}
    tifffile.imwrite(
        "a.tif", np.zeros((200, 200), "u2"), imagej=True, resolution=(500, 500), metadata=about
    )
    Path("a.csv").write_text(" ,X,Y\n1,0.1,0.3\n")
    assert jaxcell.read_points("a.csv") == pytest.approx(np.array([[150, 60]]))


@pytest.mark.parametrize("name", ["p.xml", "p.roi"])
def test_imagejs_slices_count_channels(name):
    tifffile.imwrite(
        "p.tif", np.zeros((8, 2, 32, 32), "u2"), imagej=True, metadata={"axes": "ZCYX"}
    )
    jaxcell.convert(np.array([[5.0, 10, 20]]), name, image="p.tif")
    assert jaxcell.read_points(name).tolist() == [[5, 10, 20]]
    assert name == "p.roi" or "<MarkerZ>11<" in Path(name).read_text()


def test_objects_that_share_a_label_are_separate_cells(monkeypatch):
    monkeypatch.setattr("jaxcell.io.labels.SLAB_VOXELS", 200)
    labels = np.zeros((9, 10, 10), "u1")
    labels[1:6, 1, 1], labels[7, 7, 7], labels[3, 1, 2] = 4, 4, 9
    tifffile.imwrite("labels.tif", labels)
    assert sorted(jaxcell.read_points("labels.tif").tolist()) == [[3, 1, 1], [3, 1, 2], [7, 7, 7]]
