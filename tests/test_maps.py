import numpy as np
import pytest
import tifffile
from scipy import stats

import jaxcell
from jaxcell import InputError
from jaxcell.cli import main
from jaxcell.io.formats import open_source


def test_maps_agree_with_scipy(ndim):
    rng, shape, size = np.random.default_rng(0), (20, 110, 130)[-ndim:], (4, 2, 1.5)[-ndim:]
    positions, score = rng.uniform(0, np.subtract(shape, 1), (300, ndim)), rng.random(300)
    cells = jaxcell.Cells(positions, score, score, score, size, {"shape": shape})
    edges = [np.r_[0 : n * step : 50, n * step] for n, step in zip(shape, size, strict=True)]

    def expected(statistic):
        return stats.binned_statistic_dd((positions + 0.5) * size, score, statistic, edges)[0]

    volumes = np.prod(np.meshgrid(*map(np.diff, edges), indexing="ij"), axis=0) / 1000**ndim
    wanted = {
        "count": expected("count"),
        "Density": expected("count") / volumes,
        "SCORE": expected("mean"),
    }
    for value, values in wanted.items():
        np.testing.assert_allclose(
            jaxcell.map(cells, value=value, bin_size=50).values, values, 1e-5
        )


def test_the_command_writes_a_calibrated_image_and_a_figure(tmp_path):
    text = "id;y;x;orientation_deg\n1;1;1;85,5\n2;2;2;-84,5\n3;3;1;\n4;5;30;10\nTotal;11;34;11"
    (table := tmp_path / "n.csv").write_text(text)
    words = ["map", str(table), "-o", str(tmp_path / "m.tif"), "--voxel-size=2", "--bin=20,25"]
    for _ in range(2):  # its own files are replaced
        assert main([*words, "--value=orientation_deg"]) == 0
    np.testing.assert_allclose(tifffile.imread(tmp_path / "m.tif"), [[-89.5, np.nan, 10]], 1e-5)
    assert open_source(tmp_path / "m.tif").voxel_size == (20, 25)
    assert (tmp_path / "m.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"value": "area"}, "Did you mean area_um2"),
        ({"bin_size": 1e-4}, "limit is"),
        ({"bin_size": "1,2,3"}, "one for each of 2"),
        ({"voxel_size": None}, "`voxel_size`"),
        ({"output": "section.tif"}, r"section\.png holds something else"),
    ],
)
def test_mistakes_are_named(tmp_path, monkeypatch, options, cause):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "n.csv").write_text("y,x,area_um2\n10,20,5")
    (tmp_path / "section.png").write_bytes(b"someone's image")
    with pytest.raises(InputError, match=cause):
        jaxcell.map("n.csv", **{"voxel_size": 1} | options)
