"""Each format against files laid out by its own library or definition."""

import pickle
import re
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

import files
import h5py
import numpy as np
import pytest
import tifffile

import jaxcell
from jaxcell import InputError, open_image
from jaxcell._core import Box
from jaxcell.io import images

ARRAY = np.random.default_rng(0).integers(0, 60_000, (19, 70, 84)).astype("u2")
CALIBRATED = {
    "OME-Zarr": files.ome_zarr,
    "N5": files.n5,
    "precomputed": files.precomputed,
    "Imaris": files.imaris,
    "BigDataViewer": files.bigdataviewer,
    "CZI": files.czi,
    "NIfTI": files.nifti,
    "NIfTI, gzip": partial(files.nifti, suffix=".nii.gz"),
    "NRRD": files.nrrd,
    "NRRD, gzip": partial(files.nrrd, encoding="gzip"),
}
CZI = pytest.param("CZI", marks=pytest.mark.python313)
PLANES = {
    "TIFF planes": files.tiff_planes,
    "LZW planes": partial(files.tiff_planes, compression="lzw", rowsperstrip=9),
    "JPEG-2000 planes": files.jpeg2000_planes,
}


@pytest.fixture(autouse=True)
def quick_retries(monkeypatch):
    monkeypatch.setattr(images, "SECONDS_BEFORE_RETRIES", (0, 0))


def assert_holds(volume, expected):
    assert volume.shape == expected.shape
    inner = Box.of(np.divide(volume.shape, 3), np.subtract(volume.shape, 1))
    for box in inner, Box.whole(volume.shape):
        np.testing.assert_array_equal(volume.read(box), expected[box.slices])


@pytest.mark.parametrize("kind", [CZI if kind == "CZI" else kind for kind in CALIBRATED | PLANES])
def test_voxels_axes_and_voxel_size(tmp_path, kind):
    volume = open_image((CALIBRATED | PLANES)[kind](tmp_path / "a", ARRAY))
    assert_holds(volume, ARRAY)
    assert volume.voxel_size == (pytest.approx(files.SIZE) if kind in CALIBRATED else None)
    assert_holds(pickle.loads(pickle.dumps(volume)), ARRAY)


@pytest.mark.parametrize("kind", ["N5", "precomputed", "Imaris", "BigDataViewer"])
def test_a_coarser_level_lies_where_its_voxels_came_from(tmp_path, kind):
    path = CALIBRATED[kind](tmp_path / "a", ARRAY)
    volume = open_image(path, level=1)
    assert_holds(volume, files.halved(ARRAY))
    assert volume.voxel_size == pytest.approx((2, 1.5, 1))
    # Half way between the first two fine voxels.
    assert np.multiply(volume.origin, volume.voxel_size) == pytest.approx((0, 0.375, 0.25))
    with pytest.raises(InputError, match=r"2 levels.*`level`"):
        open_image(path, level=2)


@pytest.mark.parametrize("kind", ["Imaris", CZI, "NIfTI", "NRRD"])
def test_a_truncated_file_is_refused_on_opening(tmp_path, kind):
    path = CALIBRATED[kind](tmp_path / "a", ARRAY)
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    with pytest.raises(InputError, match="truncated"):
        open_image(path)


@pytest.mark.parametrize("kind", ["OME-Zarr", "N5", "precomputed"])
def test_a_store_that_vanishes_is_not_taken_for_empty(tmp_path, kind):
    half_empty = ARRAY * (np.arange(84) < 32)
    path = CALIBRATED[kind](tmp_path / "a", half_empty)
    volume = open_image(path)
    assert_holds(volume, half_empty)
    path.rename(tmp_path / "unmounted")
    with pytest.raises(InputError, match="is gone"):
        volume.read(Box.whole((9, 9, 9)))


def test_an_hdf5_chunk_that_was_never_written_is_empty(tmp_path):
    path, name = files.imaris(tmp_path / "a", ARRAY), "DataSet/ResolutionLevel 0/TimePoint 0"
    with h5py.File(path, "r+") as file:
        channel = file[name]["Channel 0"]
        del channel["Data"]
        data = channel.create_dataset(
            "Data", (32, 96, 96), "u2", chunks=(16, 32, 32), compression=2
        )
        data[:16, :70, :84] = ARRAY[:16]
    assert_holds(open_image(path), np.pad(ARRAY[:16], [(0, 3), (0, 0), (0, 0)]))


def test_an_object_that_drops_axes_of_length_one():
    class Stitched:
        shape, dtype = ARRAY.shape, ARRAY.dtype

        def __getitem__(self, key):
            return ARRAY[key].squeeze()

    assert open_image(Stitched()).read(Box((3, 0, 5), (4, 9, 6))).shape == (1, 9, 1)


def write_planes(folder, names):
    for value, name in enumerate(names):
        tifffile.imwrite(folder / name, np.full((4, 5), value, "u1"))


@pytest.mark.parametrize(
    "names",
    [
        [f"z{n}.tif" for n in range(9, 101)],
        ["Z08.TIF", "z9.tif", "z010.tiff"],
        [f"ex488_{n:06}.tif" for n in (980, 1000, 1020, 1040)],
    ],
)
def test_planes_are_ordered_by_number_and_other_files_ignored(tmp_path, names):
    write_planes(tmp_path, names)
    for other in "Thumbs.db", ".DS_Store", "._z9.tif", "notes.txt":
        (tmp_path / other).write_text("not a plane")
    volume = open_image(tmp_path)
    assert volume.read(Box.whole(volume.shape))[:, 0, 0].tolist() == list(range(len(names)))


@pytest.mark.parametrize(
    ("names", "cause"),
    [
        (["z9.tif", "z10.tif", "z12.tif"], "lacks plane 11"),
        (["z20.tif", "z40.tif", "z80.tif", "z100.tif"], "lacks plane 60"),
        (["z9.tif", "z09.tif", "z10.tif"], "plane 9 twice: z09.tif and z9.tif"),
        (["z1.tif", "z2.tif", "overview.tif"], "overview.tif is not named like a plane"),
        (["C0_z1.tif", "C0_z2.tif", "C1_z1.tif"], "lacks plane 2 of channel 1"),
    ],
)
def test_a_missing_or_repeated_plane_is_named(tmp_path, names, cause):
    write_planes(tmp_path, names)
    with pytest.raises(InputError, match=cause):
        open_image(tmp_path)


def test_channels_in_the_names_of_planes(tmp_path):
    write_planes(tmp_path, [f"a_C{c:02}_Z{z:03}.tif" for c in (0, 1) for z in (0, 1, 2)])
    assert open_image(tmp_path, channel=1).read(Box.whole((3, 1, 1))).ravel().tolist() == [3, 4, 5]


@pytest.mark.parametrize("kind", PLANES)
def test_a_bad_last_plane_is_found_on_opening(tmp_path, kind):
    folder = PLANES[kind](tmp_path / "a", ARRAY)
    last = max(folder.iterdir(), key=lambda path: (len(path.name), path.name))
    last.write_bytes(last.read_bytes()[:3000])
    with pytest.raises(InputError, match=f"{last.name}.*truncated"):
        open_image(folder)
    last.write_bytes(next(PLANES[kind](tmp_path / "b", ARRAY[:1, 1:]).iterdir()).read_bytes())
    with pytest.raises(InputError, match=f"{last.name} is 69 x 84"):
        open_image(folder)


def test_one_plane_of_a_multi_file_ome_tiff_reads_one_file(tmp_path):
    names = [f"z{z}.ome.tif" for z in range(3)]
    listed = "".join(
        f'<TiffData FirstZ="{z}" IFD="0" PlaneCount="1"><UUID FileName="{name}">urn:uuid:{z}</UUID>'
        "</TiffData>"
        for z, name in enumerate(names)
    )
    for z, name in enumerate(names):
        xml = (
            '<?xml version="1.0"?><OME xmlns="http://www.openmicroscopy.org/Schemas/OME/2016-06" '
            f'UUID="urn:uuid:{z}"><Image ID="Image:0"><Pixels ID="Pixels:0" Type="uint16" '
            'DimensionOrder="XYZCT" SizeX="84" SizeY="70" SizeZ="3" SizeC="1" SizeT="1" '
            'PhysicalSizeX="0.5" PhysicalSizeY="0.75" PhysicalSizeZ="2">'
            f'<Channel ID="Channel:0:0" SamplesPerPixel="1"/>{listed}</Pixels></Image></OME>'
        )
        tifffile.imwrite(tmp_path / name, ARRAY[z], description=xml, metadata=None)
    volumes = open_image(tmp_path), open_image(tmp_path / names[0])
    for volume in volumes:
        assert_holds(volume, ARRAY[:3])
        assert volume.voxel_size == files.SIZE
    for name in names[::2]:
        (tmp_path / name).unlink()
    for volume in volumes:
        np.testing.assert_array_equal(volume.read(Box((1, 0, 0), (2, 70, 84)))[0], ARRAY[1])


class Bucket(SimpleHTTPRequestHandler):
    """Serves files by plain path, by S3's /bucket/key and by GCS's /b/bucket/o/key."""

    def log_message(self, *_):
        pass

    def do_GET(self):
        path = unquote(re.sub(r".*/b/([^/]+)/o/", r"/\1/", urlsplit(self.path).path))
        file = self.server.root / path.lstrip("/")
        data, status, headers = b"", 404, {}
        if file.is_file():
            data, status = file.read_bytes(), 200
            headers = {"ETag": '"1"', "x-goog-generation": "1"}
        if data and (span := re.match(r"bytes=(\d*)-(\d*)", self.headers.get("Range", ""))):
            first = int(span[1]) if span[1] else len(data) - int(span[2])
            last = int(span[2]) if span[1] and span[2] else len(data) - 1
            headers["Content-Range"] = f"bytes {first}-{last}/{len(data)}"
            data, status = data[first : last + 1], 206
        self.send_response(status)
        for header in (headers | {"Content-Length": len(data)}).items():
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(data)

    def do_HEAD(self):
        self.send_response(200)
        self.send_header("x-amz-bucket-region", "us-east-1")
        self.send_header("Content-Length", "0")
        self.end_headers()


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    """Its folder and its address. All that TensorStore could ask for goes to it."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Bucket) as http, pytest.MonkeyPatch.context() as env:
        http.root, address = tmp_path_factory.mktemp("served"), f"127.0.0.1:{http.server_port}"
        for name, value in {
            "AWS_ENDPOINT_URL": f"http://{address}",
            "AWS_ACCESS_KEY_ID": "test",
            "AWS_SECRET_ACCESS_KEY": "test",
            "AWS_EC2_METADATA_DISABLED": "true",
            "TENSORSTORE_GCS_HTTP_URL": f"http://{address}",
            "GOOGLE_AUTH_TOKEN_FOR_TESTING": "test",
            "GCE_METADATA_ROOT": address,
            "no_proxy": "127.0.0.1",
        }.items():
            env.setenv(name, value)
        threading.Thread(target=http.serve_forever).start()
        files.ome_zarr(http.root / "bucket/v4", ARRAY)
        files.n5(http.root / "bucket/a b.n5", ARRAY)
        files.precomputed(http.root / "bucket/scales", ARRAY)
        jaxcell.convert(ARRAY, http.root / "bucket/v5.ome.zarr", voxel_size=files.SIZE)
        yield address
        http.shutdown()


@pytest.mark.parametrize(
    "name", ["v4.ome.zarr", "v5.ome.zarr/", "v5.ome.zarr/0", "a b.n5", "scales"]
)
@pytest.mark.parametrize("root", ["http://{}/bucket", "s3://bucket", "gs://bucket"])
def test_stores_on_a_server(server, root, name):
    volume = open_image(f"{root.format(server)}/{name}")
    assert_holds(volume, ARRAY)
    assert volume.voxel_size == files.SIZE


def test_secrets_in_an_address_reach_no_message_or_record(server, tmp_path):
    address = f"http://me:secret@{server}/bucket/{{}}.ome.zarr?token=secret"
    with pytest.raises(InputError, match=f"http://{server}/bucket/none.ome.zarr holds no") as error:
        open_image(address.format("none"))
    assert "secret" not in str(error.value)
    jaxcell.detect(address.format("v4"), tmp_path / "a.csv", model="none", diameter=8)
    record = (tmp_path / "a.json").read_text()
    assert f"http://{server}/bucket/v4.ome.zarr" in record
    assert "secret" not in record


@pytest.mark.parametrize(
    ("name", "shape", "voxel_size"),
    [
        ("bdv/demoSlice.xml", (397, 580), None),
        ("bdv/mri-stack-multilevel.h5", (27, 226, 186), (1e5, 1e4, 1e4)),
        ("blobs.ome.zarr", (254, 256), None),
        ("goodstuff.j2k", (800, 480), None),
        ("idr_6001240_v0.5.zarr", (236, 68, 67), (0.5002, 1.4416, 1.4416)),
        ("imagej_hyperstack_tc.tif", (32, 32), None),
        ("nemo.jp2", (1456, 2592), None),
        ("plane_folder", (12, 193, 271), None),
    ],
)
def test_files_that_other_programs_wrote(real_data, name, shape, voxel_size):
    volume = open_image(real_data / "formats/images" / name, channel=0, time=0)
    assert volume.read(Box.whole(volume.shape)).shape == shape
    assert volume.voxel_size == (voxel_size and pytest.approx(voxel_size, rel=1e-4))
