import os
import shutil
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scenes import DIAMETER, VOXEL_SIZE, three_channels

import jaxcell
from jaxcell.phantoms import make_phantom


def test_a_round_of_corrections_in_napari(tmp_path):
    screen = ["xvfb-run", "-a", "-s", "-screen 0 1400x900x24"] if shutil.which("xvfb-run") else []
    if not find_spec("napari") or not (
        screen or sys.platform != "linux" or "DISPLAY" in os.environ
    ):
        pytest.skip("napari needs its extra, and a screen or Xvfb")
    image, truth = make_phantom((30, 520, 600), VOXEL_SIZE[3], DIAMETER, 2500)
    jaxcell.convert(image, tmp_path / "brain.ome.zarr", voxel_size=VOXEL_SIZE[3])
    jaxcell.convert(truth, tmp_path / "truth.csv")
    jaxcell.detect(tmp_path / "brain.ome.zarr", tmp_path / "cells.csv", model="none", diameter=10)
    channels, nothing = np.moveaxis(three_channels()[0], 0, -1), np.empty((0, 2))
    jaxcell.write_labelled(tmp_path / "colours.tif", channels, (1, 1), nothing, colour=True)
    jaxcell.write_labelled(tmp_path / "three.tif", channels, (1, 1), nothing)
    chosen = {"channel": 2, "background_channel": 1, "diameter": 14}
    jaxcell.detect(tmp_path / "three.tif", tmp_path / "channels.csv", **chosen)
    own = {f"XDG_{kind}_HOME": str(tmp_path) for kind in ("CONFIG", "CACHE", "DATA")}
    script = Path(__file__).with_name("napari_session.py")
    subprocess.run(
        [*screen, sys.executable, script], cwd=tmp_path, env=os.environ | own, check=True
    )


@given(st.lists(st.one_of(st.integers(-3, 2), st.slices(5)), max_size=3), st.booleans())
def test_a_volume_is_sliced_as_an_array_is(parts, from_the_end):
    array, index = np.arange(60).reshape(3, 4, 5), (*[...] * from_the_end, *parts)
    assert np.array_equal(jaxcell.open_image(array.astype("u1"))[index], array[index])
