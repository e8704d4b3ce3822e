import json

import imageio.v3 as iio
import numpy as np
import pytest
import tensorstore
import tifffile

from jaxcell import InputError, open_image
from jaxcell._core import Box
from jaxcell.io.views import resampled

GREY = {"photometric": "minisblack"}


def voxels(*shape, dtype="u2"):
    return np.random.default_rng(0).integers(0, 250, shape).astype(dtype)


def assert_holds(volume, expected):
    assert volume.shape == expected.shape
    for box in Box.whole(volume.shape), Box.of(np.divide(volume.shape, 3), volume.shape):
        np.testing.assert_allclose(volume.read(box), expected[box.slices], rtol=1e-6)


def write_zarr(path, array, driver="zarr", **metadata):
    spec = {"driver": driver, "kvstore": f"file://{path}", "metadata": metadata}
    layout = tensorstore.ChunkLayout(chunk_shape=[8] * array.ndim)
    options = {"dtype": array.dtype, "shape": array.shape, "chunk_layout": layout}
    tensorstore.open(spec, create=True, **options).result().write(array).result()


@pytest.mark.parametrize("planes", [1, 3, 4, 5])
@pytest.mark.parametrize(
    "options",
    [
        {"metadata": {"axes": "ZYX"}},
        {"metadata": {"axes": "ZYX"}, "bigtiff": True, "byteorder": ">"},
        {"metadata": {"axes": "ZYX"}, "compression": "lzw", "rowsperstrip": 7},
        {"metadata": {"axes": "ZYX"}, "compression": "zlib", "tile": (16, 16)},
        {"metadata": {"axes": "ZYX"}, "ome": True},
        {"metadata": {"axes": "ZYX"}, "imagej": True},
        {"metadata": None},
        {},
    ],
    ids=str,
)
def test_stacks_of_few_planes_are_not_colour(tmp_path, planes, options):
    stack = voxels(planes, 37, 45)
    tifffile.imwrite(tmp_path / "a.tif", stack, **GREY, **options)
    assert_holds(open_image(tmp_path / "a.tif", (2, 1, 1)), stack)
    assert_holds(open_image(tmp_path / "a.tif"), stack.squeeze())


@pytest.mark.parametrize("planes", [3, 4])
def test_a_thin_stack_that_tifffile_tagged_as_colour_by_its_length(tmp_path, planes):
    """`tifffile.imwrite(path, stack)` stores 3 or 4 planes as separate colour samples."""
    stack = voxels(planes, 20, 30)
    tifffile.imwrite(tmp_path / "a.tif", stack, photometric="rgb", planarconfig="separate")
    assert_holds(open_image(tmp_path / "a.tif"), stack)
    assert_holds(open_image(tmp_path / "a.tif", axes="syx", channel=1), stack[1])


@pytest.mark.parametrize("compression", [None, "zlib"])
def test_a_stack_saved_plane_by_plane_is_read_whole(tmp_path, compression):
    stack = voxels(6, 20, 30)
    for plane in stack:
        tifffile.imwrite(tmp_path / "a.tif", plane, append=True, compression=compression)
    assert_holds(open_image(tmp_path / "a.tif"), stack)


def test_imagej_channels_and_calibration(tmp_path):
    stack, path = voxels(5, 2, 20, 30), tmp_path / "a.TIF"
    metadata = {"axes": "ZCYX", "spacing": 3, "unit": "micron"}
    tifffile.imwrite(path, stack, imagej=True, resolution=(2, 4), metadata=metadata)
    assert_holds(open_image(path, channel=1), stack[:, 1])
    assert open_image(path, channel=0).voxel_size == (3, 0.25, 0.5)
    assert open_image(path, "1,2,3", channel=0).voxel_size == (1, 2, 3)
    for channel in None, 2, -1:
        with pytest.raises(InputError, match=r"2 channels.*`channel`"):
            open_image(path, channel=channel)


def test_ome_units(tmp_path):
    sizes = {"PhysicalSizeX": 500, "PhysicalSizeXUnit": "nm", "PhysicalSizeY": 0.6}
    metadata = {"axes": "ZYX", "PhysicalSizeZ": 2, **sizes}
    tifffile.imwrite(tmp_path / "a.ome.tif", voxels(5, 9, 8), metadata=metadata)
    assert open_image(tmp_path / "a.ome.tif").voxel_size == (2, 0.6, 0.5)


def test_a_printers_dpi_is_no_voxel_size(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", voxels(9, 8), resolution=(72, 72), resolutionunit="inch")
    assert open_image(tmp_path / "a.tif").voxel_size is None


def test_time_points_are_not_taken_for_planes(tmp_path):
    stack = voxels(5, 9, 8)
    tifffile.imwrite(tmp_path / "a.tif", stack, imagej=True, metadata={"axes": "TYX"})
    with pytest.raises(InputError, match=r"5 time points.*`axes='zyx'`"):
        open_image(tmp_path / "a.tif")
    assert_holds(open_image(tmp_path / "a.tif", axes="ZYX"), stack)


@pytest.mark.parametrize("name", ["a.png", "a.tif"])
@pytest.mark.parametrize("samples", [3, 4])
def test_colour_becomes_luminance_or_one_channel(tmp_path, name, samples):
    picture = voxels(20, 30, samples, dtype="u1")
    iio.imwrite(tmp_path / name, picture)
    assert_holds(open_image(tmp_path / name), picture[..., :3] @ [0.299, 0.587, 0.114])
    assert_holds(open_image(tmp_path / name, channel=2), picture[..., 2])


def test_a_16_bit_png_keeps_its_depth(tmp_path):
    iio.imwrite(tmp_path / "a.png", 200 * voxels(20, 30))
    assert_holds(open_image(tmp_path / "a.png"), 200 * voxels(20, 30))


def test_array_axes_come_from_the_option_and_never_from_lengths():
    array = voxels(20, 30, 3)
    assert_holds(open_image(array), array)
    assert_holds(open_image(array, axes="xyz"), array.T)
    assert_holds(open_image(array, axes="yxc", channel=1), array[..., 1])
    for axes in "yx", "zzx", "abc":
        with pytest.raises(InputError, match="`axes`"):
            open_image(array, axes=axes)
    with pytest.raises(InputError, match="4 dimensions"):
        open_image(array[None])


def test_zarr_dimension_names(tmp_path):
    array = voxels(20, 17, 9)
    write_zarr(tmp_path / "v2", array)
    assert_holds(open_image(tmp_path / "v2"), array)
    (tmp_path / "v2/.zattrs").write_text(json.dumps({"_ARRAY_DIMENSIONS": ["y", "x", "z"]}))
    assert_holds(open_image(tmp_path / "v2"), array.transpose(2, 0, 1))
    write_zarr(tmp_path / "v3", array, "zarr3", dimension_names=["X", "Y", "Z"])
    assert_holds(open_image(tmp_path / "v3"), array.T)


@pytest.mark.parametrize("driver", ["zarr", "zarr3"])
def test_ome_zarr(tmp_path, driver):
    array, path = voxels(1, 2, 9, 17, 20), tmp_path / "a.ome.zarr"
    write_zarr(path / "s0", array, driver)
    axes = [{"name": "t"}, {"name": "c"}, *({"name": a, "unit": "nanometer"} for a in "zyx")]
    scale = [{"type": "scale", "scale": [1, 1, 2000, 500, 250]}]
    image = {"axes": axes, "datasets": [{"path": "s0", "coordinateTransformations": scale}]}
    if driver == "zarr":
        (path / ".zgroup").write_text('{"zarr_format": 2}')
        (path / ".zattrs").write_text(json.dumps({"multiscales": [image]}))
    else:
        group = {"node_type": "group", "attributes": {"ome": {"multiscales": [image]}}}
        (path / "zarr.json").write_text(json.dumps(group))
    for named in path, path / "s0":
        assert_holds(open_image(named, channel=1), array[0, 1])
        assert open_image(named, channel=1).voxel_size == (2, 0.5, 0.25)


@pytest.mark.parametrize("kept", [0.001, 0.3, 0.9])
@pytest.mark.parametrize(
    "options",
    [{}, {"metadata": None}, {"imagej": True}, {"ome": True}, {"compression": "zlib"}],
    ids=str,
)
def test_a_truncated_tiff_is_refused_on_opening(tmp_path, kept, options):
    path = tmp_path / "a.tif"
    tifffile.imwrite(path, voxels(8, 60, 60), **options)
    path.write_bytes(path.read_bytes()[: int(kept * path.stat().st_size)])
    with pytest.raises(InputError, match=r"a\.tif.*truncated"):
        open_image(path)


@pytest.mark.parametrize("size", [(0.4, 0.7), (2.0, 3.3)])
def test_resampling_keeps_a_ramp_in_place_box_by_box(size):
    ramp = np.add.outer(2.0 * np.arange(60), np.arange(70))
    view = resampled(open_image(ramp, 1), size)
    box = Box.whole(view.shape).grown(-3)
    y, x = (
        (along + 0.5) * step - 0.5 for along, step in zip(np.ogrid[box.slices], size, strict=True)
    )
    np.testing.assert_allclose(view.read(box), 2 * y + x, atol=0.05)


@pytest.mark.parametrize(
    ("name", "shape"),
    [
        ("imagej_hyperstack_zc.tif", (8, 78, 100)),
        ("imagej_hyperstack_c.tif", (300, 300)),
        ("imagej_zstack_calibrated.tif", (21, 150, 150)),
        ("cells-2z.ome.tif", (2, 131, 93)),
    ],
)
def test_files_that_other_programs_wrote(real_data, name, shape):
    volume = open_image(real_data / "formats/images" / name, channel=0)
    assert volume.read(Box.whole(volume.shape)).shape == shape
