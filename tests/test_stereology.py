import numpy as np
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st

import jaxcell
from jaxcell import InputError
from jaxcell.cli import main
from jaxcell.fractionator.design import Design, box_of, coefficient_of_error

SHAPE, SIZE = (90, 410, 530), (2.0, 1.0, 1.0)


def cells_of(points, shape=SHAPE, size=SIZE):
    return jaxcell.Cells(points, *np.ones((3, len(points))), size, {"shape": shape})


def tissue(seed, count=6000):
    """Clumps, in a density that rises along every axis."""
    rng = np.random.default_rng(seed)
    clumps = rng.beta(2, 1.2, (count // 5, 3)).repeat(5, axis=0) * SHAPE
    return np.clip(clumps + rng.normal(0, 4, clumps.shape), 0, np.subtract(SHAPE, 1))


def test_the_fractionator_is_unbiased_and_knows_its_error():
    cells, design = cells_of(tissue(0)), {"frame": 40, "grid": (90, 110), "height": 10}
    runs = [
        jaxcell.stereology(cells, section=14, every=2, seed=seed, **design)["estimates"].rows[0]
        for seed in range(300)
    ]
    estimates = np.array([run["estimate"] for run in runs])
    assert abs(estimates.mean() - 6000) < 3 * estimates.std() / np.sqrt(len(runs))
    assert 0.5 < np.mean([run["ce_m0"] for run in runs]) / (estimates.std() / 6000) < 1.5
    first = runs[0]
    assert first["exhaustive"] == 6000
    assert first["estimate"] == pytest.approx(first["counted"] * 14 / 10 * 90 * 110 / 1600 * 2)


@given(st.integers(0, 100), st.sampled_from([2, 3]))
def test_boxes_that_fill_their_grid_count_each_cell_once(seed, ndim):
    rng = np.random.default_rng(seed)
    shape, box = rng.integers(3, 15, ndim), tuple(rng.integers(2, 7, ndim))
    boxes = Design(box, box).lay(shape, rng)
    on_faces = rng.integers(0, 2 * shape, (50, ndim)) / 2 - 0.5
    assert sum(b.size for b in boxes) == shape.prod()
    assert all(boxes[i].contains(p) for p, i in zip(on_faces, box_of(on_faces, boxes), strict=True))


def test_gundersens_error_by_hand():
    # A = 3000, B = 2000, C = 1100 and Q = 100.
    counts, between = [10, 20, 30, 40], 3 * (3000 - 100) - 4 * 2000 + 1100
    assert coefficient_of_error(counts) == pytest.approx((100 + between / 240) ** 0.5 / 100)
    assert coefficient_of_error(counts, 0) == pytest.approx((100 + between / 12) ** 0.5 / 100)
    assert coefficient_of_error([100]) == pytest.approx(0.1)


def test_physical_sections_by_region():
    sections = {f"s{i}": cells_of(tissue(i, 2000)) for i in (10, 9, 11)}
    mask = np.tile(np.repeat([1, 2], 265), (410, 1))
    options = {"frame": 50, "grid": 50, "height": 60, "guard": 20, "ssf": 0.25, "regions": mask}
    table = jaxcell.stereology(sections, **options)["estimates"]
    assert list(dict.fromkeys(table["slab"])) == ["s9", "s10", "s11", "all"]
    z, _, x = np.concatenate([np.asarray(cells) for cells in sections.values()]).T
    row = table.where((table["slab"] == "all") & (table["region"] == "2")).rows[0]
    assert row["counted"] == ((z >= 9.5) & (z < 39.5) & (x >= 264.5)).sum()
    assert row["estimate"] == pytest.approx(row["counted"] * 3 * 4)
    assert (row["sections"], row["exhaustive"]) == (3, 4 * (x >= 264.5).sum())


def test_markers_are_scored_with_the_forbidden_sides(tmp_path, monkeypatch, capsys):
    """A stereologist marks each disk that meets a frame and neither its left nor its bottom."""
    monkeypatch.chdir(tmp_path)
    points, radius = np.random.default_rng(0).uniform(0, 999, (6000, 2)), 3
    np.savetxt("a.csv", points, delimiter=",", header="y,x", comments="")
    assert (
        main(
            [
                "stereology",
                "a.csv",
                "-o",
                "plan",
                "--frame",
                "30",
                "--grid",
                "100",
                "--voxel-size",
                "1,1",
            ]
        )
        == 0
    )
    boxes = np.loadtxt("plan/a_boxes.csv", delimiter=",", skiprows=1) - 0.5
    (y, x), (top, left, bottom, right) = points.T[..., None], boxes.T
    meets = (y + radius >= top) & (x - radius < right)
    marked = points[(meets & (x - radius >= left) & (y + radius < bottom)).any(axis=1)]
    np.savetxt("marked.csv", marked, delimiter=",", header="y,x", comments="")
    options = {"boxes": "plan/a_boxes.csv", "markers": "marked.csv", "max_distance": 1}
    options |= {"voxel_size": (1, 1), "grid": 100}
    result = jaxcell.stereology("a.csv", "scored", **options)
    assert (result["scores"]["f1"][0], result["scores"]["tp"][0]) == (1, len(marked))
    assert result["estimates"]["estimate"][1] == pytest.approx(len(marked) / 0.09)
    for wrong in {"shift": 0}, {"forbidden": "right,top"}:
        assert jaxcell.stereology("a.csv", **options | wrong)["scores"]["precision"][0] < 0.9
    everywhere = jaxcell.stereology("a.csv", **options | {"markers": "a.csv"})
    assert len(set(everywhere["estimates"]["counted"])) == everywhere["scores"]["f1"][0] == 1
    assert "exhaustive" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"frame": 200}, "larger than `grid`"),
        ({"height": 170, "guard": 20}, "higher than 180"),
        ({"frame": 0.04}, "It is in µm"),
        ({"every": 2}, "`ssf`"),
        ({"ssf": 10}, "one in ten"),
    ],
)
def test_impossible_designs_are_refused(options, cause):
    with pytest.raises(InputError, match=cause):
        jaxcell.stereology(cells_of(tissue(0)), **{"frame": 40, "grid": 100} | options)


BORDERS, DENSITIES = [150, 400, 550], np.array([10, 60, 120, 45]) * 1000


def cortex(seed, depth_of, side=1600, thickness=200):
    """Cells in µm whose density follows their depth, and the mask at 4 µm."""
    rng = np.random.default_rng(seed)

    def layer(y, x):
        depth = depth_of(y, x)
        return np.where((depth >= 0) & (depth < 800), np.digitize(depth, BORDERS) + 1, 0)

    count = rng.poisson(DENSITIES.max() * side**2 * thickness / 1e9)
    points = rng.uniform(0, (thickness, side, side), (count, 3))
    kept = rng.random(count) * DENSITIES.max() < np.r_[0, DENSITIES][layer(*points.T[1:])]
    mask = layer(*(np.indices((side // 4,) * 2) + 0.5) * 4).astype("u1")
    return cells_of(
        points[kept] / 2 - 0.5, (thickness // 2, side // 2, side // 2), (2.0,) * 3
    ), mask


def test_layers_of_curved_slabs(tmp_path):
    (tmp_path / "masks").mkdir()
    slabs = {}
    for seed, centre in enumerate([(1700, 800), (1500, 100), (-100, -100)]):
        slabs[f"s{seed}"], mask = cortex(
            seed, lambda y, x, c=centre: 1450 - np.hypot(y - c[0], x - c[1])
        )
        tifffile.imwrite(tmp_path / f"masks/s{seed}_layers.tif", mask)
    options = {"regions": tmp_path / "masks", "regions_voxel_size": 4, "names": "I,II/III,IV,V"}
    result = jaxcell.layers(slabs, tmp_path / "out", **options)
    table, summary, borders = result["layers"], result["summary"], result["borders"]
    assert table["cells"].sum() == sum(map(len, slabs.values()))
    assert summary["layer"].tolist() == ["I", "II/III", "IV", "V"]
    assert summary["mean"] == pytest.approx(DENSITIES, rel=0.06)
    fourth = table["density_per_mm3"][table["layer"] == "IV"]
    assert summary["sd"][2] == pytest.approx(fourth.std(ddof=1))
    assert borders["depth_um"] == pytest.approx(BORDERS * 3, abs=26)
    assert borders["drawn_depth_um"] == pytest.approx(BORDERS * 3, abs=20)
    assert {"layers.png", "profile.png", "summary.csv"} < {p.name for p in tmp_path.glob("out/*")}


def test_layers_are_proposed_without_a_mask():
    cells, _ = cortex(0, lambda y, x: 800 - x, side=800)
    result = jaxcell.layers(cells, depth_axis="-x")
    assert result["borders"]["depth_um"].tolist() == BORDERS
    assert result["profile"]["density_per_mm3"][17:21].mean() == pytest.approx(120_000, rel=0.06)
    turned = cells_of(np.asarray(cells)[:, ::-1], (400, 400, 100), (2.0,) * 3)
    same = jaxcell.layers(turned, depth_axis="-z", through="x")
    assert same["profile"].rows == result["profile"].rows
    even, _ = cortex(0, lambda y, x: 0 * x + 200, side=800)
    assert not len(jaxcell.layers(even, depth_axis="y")["borders"])
