"""`convert`, read back by zarr-python and checked by the OME-Zarr models."""

import files
import imageio.v3 as iio
import numpy as np
import pytest
import zarr
from ome_zarr_models.v05.image import Image
from scenes import scene

import jaxcell
from jaxcell import InputError
from jaxcell._core import Box
from jaxcell.io import images, ome_zarr


@pytest.fixture(autouse=True)
def small_shards(monkeypatch):
    monkeypatch.setattr(ome_zarr, "CHUNK", {2: (16, 16), 3: (4, 16, 16)})
    monkeypatch.setattr(ome_zarr, "SHARD", {2: (32, 32), 3: (8, 32, 32)})
    monkeypatch.setattr(ome_zarr, "SMALLEST_SIDE", 20)
    monkeypatch.setattr(images, "SECONDS_BEFORE_RETRIES", (0, 0))


def test_every_channel_and_time_point_is_kept_in_a_valid_sharded_pyramid(tmp_path):
    array = np.random.default_rng(0).normal(size=(10, 3, 2, 44, 52))
    array[0, 0, 0, 0, 0] = np.nan
    path = jaxcell.convert(array, tmp_path / "a.ome.zarr", voxel_size=(2, 1, 1), axes="zctyx")
    group, expected = zarr.open_group(path, mode="r"), array.transpose(2, 1, 0, 3, 4)
    image = Image.from_zarr(group).ome_attributes.multiscales[0]
    assert [axis.name for axis in image.axes] == list("tczyx")
    assert (group["0"].shards, group["0"].chunks) == ((1, 1, 8, 32, 32), (1, 1, 4, 16, 16))
    np.testing.assert_array_equal(group["0"][:], expected, strict=True)
    in_planes = expected.reshape(2, 3, 10, 22, 2, 26, 2).mean(axis=(4, 6))
    np.testing.assert_allclose(group["1"][:], in_planes)
    assert group["2"].shape == (2, 3, 5, 11, 13)
    scale, shift = image.datasets[2].coordinateTransformations
    assert (scale.scale, shift.translation) == ([1, 1, 4, 4, 4], [0, 0, 1, 1.5, 1.5])
    assert [child.name for child in tmp_path.iterdir()] == ["a.ome.zarr"]


def test_a_blob_has_one_physical_position_at_every_level(tmp_path):
    centre, size = np.array([31.3, 40.6, 52.2]), (1, 0.5, 0.5)
    z, y, x = (axis * step for axis, step in zip(np.ogrid[:64, :160, :192], size, strict=True))
    blob = np.exp(-((z - centre[0]) ** 2 + (y - centre[1]) ** 2 + (x - centre[2]) ** 2) / 50)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(ome_zarr, "SHARD", {3: (32, 128, 128)})
        first = jaxcell.convert(blob.astype("f4"), tmp_path / "a.ome.zarr", voxel_size=size)
        again = jaxcell.convert(first, tmp_path / "b.ome.zarr", level=1)
    for path, level in (first, 0), (first, 1), (first / "2", 0), (again, 1):
        cells = jaxcell.detect(path, model="none", diameter=16, level=level)
        np.testing.assert_allclose(cells.positions_um, [centre], atol=0.1)


def test_a_colour_picture_is_still_one(tmp_path):
    iio.imwrite(tmp_path / "a.png", np.random.default_rng(0).integers(0, 255, (40, 50, 3), "u1"))
    path = jaxcell.convert(tmp_path / "a.png", tmp_path / "a.ome.zarr", voxel_size=0.5)
    Image.from_zarr(zarr.open_group(path, mode="r"))
    before, after = (
        jaxcell.open_image(p).read(Box.whole((40, 50))) for p in (tmp_path / "a.png", path)
    )
    np.testing.assert_array_equal(before, after)


def test_a_failed_conversion_continues_and_no_image_is_replaced(tmp_path, monkeypatch):
    array = scene((30, 40, 40), [])
    folder, target = files.jpeg2000_planes(tmp_path / "planes", array), tmp_path / "a.ome.zarr"
    good = (folder / "0028.jp2").read_bytes()
    start = good.index(b"\xff\x52")  # the coding style, which follows the size
    (folder / "0028.jp2").write_bytes(good[:start] + bytes(40) + good[start + 40 :])
    with pytest.raises(InputError, match=r"0028\.jp2 cannot be read"):
        jaxcell.convert(folder, target, voxel_size=(1, 1, 1))
    assert not target.exists()
    with pytest.raises(InputError, match="another voxel size"):
        jaxcell.convert(folder, target, voxel_size=(2, 2, 2))
    (folder / "0028.jp2").write_bytes(good)
    (folder / "0001.jp2").write_bytes((folder / "0002.jp2").read_bytes())
    array[1] = array[2]  # although the stopped run had written that plane
    jaxcell.convert(folder, target, voxel_size=(1, 1, 1))
    np.testing.assert_array_equal(zarr.open_group(target, mode="r")["0"][:], array)
    with pytest.raises(InputError, match="would replace"):
        jaxcell.convert(folder, target, voxel_size=(1, 1, 1))
    with pytest.raises(InputError, match="would replace the input"):
        jaxcell.convert(target / "0", target)


def test_no_voxel_size_and_too_little_memory_are_refused(tmp_path):
    with pytest.raises(InputError, match="`voxel_size`"):
        jaxcell.convert(np.ones((9, 9)), tmp_path / "a.ome.zarr")
    with pytest.raises(InputError, match=r"Give `memory='25\d"):
        jaxcell.convert(np.ones((9, 9)), tmp_path / "a.ome.zarr", voxel_size=1, memory="100MB")
    assert not list(tmp_path.iterdir())
