import json
import sys
from pathlib import Path

import nrrd
import numpy as np
import pyarrow.csv
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st

import jaxcell
from jaxcell import InputError
from jaxcell._core import Box
from jaxcell.atlas.orientation import reoriented, reoriented_points, rotations
from jaxcell.atlas.reference import Atlas
from jaxcell.atlas.simulated_study import ATLAS_SHAPE, ATLAS_STEP, write_atlas
from jaxcell.atlas.warps import Warp, centres
from jaxcell.blockwise import Budget
from jaxcell.blockwise.shrinking import shrunk
from jaxcell.io import Volume
from jaxcell.phantoms import photograph
from jaxcell.phantoms.brains import KnownWarp, simulated_atlas

IDS, TEMPLATE = simulated_atlas(ATLAS_SHAPE)
EXTENT = np.multiply(ATLAS_SHAPE, ATLAS_STEP)
# The sample is stored from left, posterior and superior, with these voxels in asr order.
SHAPE, SIZE = (104, 40, 55), (16, 10, 16)
WARP = KnownWarp.random(EXTENT, np.random.default_rng(1), bend=0.025)
STORED = Path(__file__).parent / "stored"


def as_lps(array):
    return array.transpose(2, 0, 1)[::-1, ::-1]


def voxels_of(points):
    a, s, r = (points / EXTENT * SHAPE - 0.5).T
    return np.c_[SHAPE[2] - 1 - r, SHAPE[0] - 1 - a, s]


@pytest.fixture(scope="module")
def atlas(tmp_path_factory):
    write_atlas(folder := tmp_path_factory.mktemp("atlas") / "atlas", IDS, TEMPLATE)
    return folder


@pytest.fixture(scope="module")
def brain():
    return as_lps(photograph(3 * WARP.image(TEMPLATE, SHAPE), np.random.default_rng(0)))


@pytest.fixture(scope="module")
def planted():
    points = np.random.default_rng(2).uniform(0, EXTENT, (20_000, 3))
    return points[WARP.look_up(IDS, points) > 0]


def assigned(tmp_path, points, **options):
    table = jaxcell.count(
        voxels_of(points), tmp_path / "c.csv", assign=tmp_path / "a.csv", voxel_size=SIZE, **options
    )
    each = pyarrow.csv.read_csv(tmp_path / "a.csv")
    return table, {name: each[name].to_numpy() for name in each.column_names}


@pytest.mark.python313
def test_a_known_warp_gives_back_its_cells(atlas, brain, planted, tmp_path, caplog):
    jaxcell.register(brain, tmp_path / "r", atlas=atlas, orientation="LPS", voxel_size=SIZE)
    assert "looks more like" not in caplog.text
    table, each = assigned(tmp_path, planted, registration=tmp_path / "r")
    # These regions are only a few of the atlas's voxels across, so most cells are near a border.
    assert np.mean(each["region_id"] == WARP.look_up(IDS, planted)) > 0.87
    truth = WARP(planted)
    assert np.mean((each["hemisphere"] == "right") == (truth[:, 2] < EXTENT[2] / 2)) > 0.97
    found = np.c_[each["from_anterior_um"], each["from_superior_um"], each["from_right_um"]]
    assert np.median(np.linalg.norm(found - truth, axis=1)) < 0.6 * ATLAS_STEP
    volume = len(planted) / 20_000 * EXTENT.prod() / 1e9
    assert table["volume_mm3_with_descendants"][0] == pytest.approx(volume, rel=0.05)
    loaded, own = jaxcell.load_registration(tmp_path / "r"), (voxels_of(planted) + 0.5) * SIZE
    assert np.abs(loaded.to_sample(loaded.to_atlas(own)) - own).mean() < 2
    again = jaxcell.count(voxels_of(planted), regions=tmp_path / "r/regions.tif", voxel_size=SIZE)
    assert again["cells"][:8] == pytest.approx(table["cells"][1:9], rel=0.12)


@pytest.mark.python313
def test_half_a_brain_is_fitted_to_half_the_atlas(atlas):
    half = photograph(3 * TEMPLATE[..., 22:], np.random.default_rng(0))
    options = {"atlas": atlas, "orientation": "asr", "voxel_size": 20}
    fitted = jaxcell.register(half, hemisphere="left", **options)
    points = (np.argwhere(IDS[..., 22:]) + 0.5) * 20
    assert np.abs(fitted.to_atlas(points) - points - [0, 0, 440]).mean() < 6


@pytest.mark.python313
def test_a_wrong_orientation_is_named(atlas, brain):
    fitted = jaxcell.register(brain, atlas=atlas, orientation="ras", voxel_size=SIZE)
    assert "looks more like lps" in fitted.record["warning"]


@pytest.mark.parametrize("in_medium", [False, True])
@pytest.mark.python313
def test_of_a_part_only_what_is_there_is_counted(atlas, in_medium):
    kept = np.arange(len(IDS))[:, None, None] >= 24
    first = 0 if in_medium else 24
    part = photograph(3 * TEMPLATE * kept, np.random.default_rng(0))[first:]
    fitted = jaxcell.register(part, atlas=atlas, orientation="asr", voxel_size=20)
    cells = np.argwhere(IDS * kept)
    own = cells - (first, 0, 0)
    assert np.abs(fitted.to_atlas((own + 0.5) * 20) - (cells + 0.5) * 20).mean() < 10
    table = jaxcell.count(own, registration=fitted, voxel_size=20)
    assert table["volume_mm3_with_descendants"][0] == pytest.approx(len(cells) * 0.02**3, rel=0.1)
    assert fitted.record["warning"] is None
    warped = jaxcell.warp((IDS * kept)[first:], registration=fitted, labels=True)
    assert np.mean((warped == IDS)[IDS * kept > 0]) > 0.8


@pytest.mark.python313
def test_a_stretched_brain_and_a_mirrored_half_name_their_cause(atlas):
    whole, options = (
        photograph(3 * TEMPLATE, np.random.default_rng(0)),
        {"atlas": atlas, "orientation": "asr"},
    )
    with pytest.raises(InputError, match="stretched by 2.* Check `voxel_size`"):
        jaxcell.register(whole, voxel_size=(40, 20, 20), **options)
    with pytest.raises(InputError, match="no right hemisphere"):
        jaxcell.register(whole[..., 22:], voxel_size=20, hemisphere="right", **options)


@pytest.mark.python313
def test_the_upper_half_of_a_real_brain_is_not_taken_for_a_flattened_one(real_data):
    folder = real_data / "atlas"
    brain = tifffile.imread(folder / "brainreg_output/downsampled_standard.tiff")
    brain[:, 40:] = np.percentile(brain, 5)
    atlas = {
        "atlas": folder / "annotation_100.nrrd",
        "template": folder / "average_template_100.nrrd",
    }
    fitted = jaxcell.register(brain, orientation="asr", voxel_size=100, **atlas)
    assert np.abs(fitted.to_atlas(places := np.array([[6000.0, 2500, 4000]])) - places).max() < 500


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"orientation": "pal"}, "one each of"),
        ({"voxel_size": 0.016}, "both voxel sizes"),
        ({"resolution": 100}, "finer `resolution`"),
        ({"memory": "1MB"}, "too little"),
        ({"atlas": IDS, "atlas_voxel_size": 20}, "`atlas_orientation`"),
        ({"template": TEMPLATE[:30]}, "same space"),
    ],
)
@pytest.mark.python313
def test_mistakes_are_refused_before_the_fit(atlas, brain, options, cause):
    with pytest.raises(InputError, match=cause):
        jaxcell.register(
            brain, **{"atlas": atlas, "orientation": "lps", "voxel_size": SIZE} | options
        )


def test_the_missing_extra_is_named(atlas, brain, monkeypatch):
    monkeypatch.setitem(sys.modules, "ants", None)
    cure = r"jaxcell\[atlas\]" + '" under Python 3.13' * (sys.version_info >= (3, 14))
    with pytest.raises(InputError, match=cure):
        jaxcell.register(brain, atlas=atlas, orientation="lps", voxel_size=SIZE)


@pytest.mark.parametrize("with_atlas", [True, False])
def test_brainregs_result_stands_in(atlas, planted, tmp_path, with_atlas):
    """Its volumes are asr at the atlas's step, and its fields mm from the first voxel's centre."""
    (folder := tmp_path / "brainreg").mkdir()
    grid = centres(Box.whole(ATLAS_SHAPE), np.full(3, ATLAS_STEP))
    for axis in range(3):
        field = (WARP(grid)[..., axis] - ATLAS_STEP / 2) / 1000
        tifffile.imwrite(folder / f"deformation_field_{axis}.tiff", field.astype("f4"))
    tifffile.imwrite(folder / "registered_atlas.tiff", WARP.look_up(IDS, grid).astype("u4"))
    sides = np.where(WARP(grid)[..., 2] < EXTENT[2] / 2, 2, 1).astype("u1")
    tifffile.imwrite(folder / "registered_hemispheres.tiff", sides)
    (folder / "brainreg.json").write_text('{"orientation": "lps", "atlas": "toy_20um"}')
    _, each = assigned(tmp_path, planted, registration=folder, atlas=atlas if with_atlas else None)
    same = np.mean(each["region_id"] == WARP.look_up(IDS, planted))
    assert same > (0.995 if with_atlas else 0.82)
    np.testing.assert_allclose(each["from_right_um"], WARP(planted)[:, 2], atol=1)
    assert np.mean((each["hemisphere"] == "right") == (WARP(planted)[:, 2] < 440)) > 0.97
    cells = jaxcell.Cells(np.zeros((1, 3)), *np.ones((3, 1)), SIZE, {"shape": (55, 104, 40)})
    with pytest.raises(InputError, match="`orientation`"):
        jaxcell.count(cells, registration=folder, orientation="psl")


def test_a_version_1_registration_opens(atlas):
    folder = STORED / "registration-v1"
    point = np.array([[34.0, 73, 34]])
    table = jaxcell.count(point, registration=folder, atlas=atlas, voxel_size=8, only="HIP")
    assert table["cells_left"].tolist() == [1, 0, 0, 0]
    loaded = jaxcell.load_registration(folder)
    assert loaded.to_sample(loaded.to_atlas(8 * point)) == pytest.approx(8 * point, abs=8)


def test_allens_nrrd_files_need_no_options(tmp_path):
    ids = np.zeros((33, 20, 19), np.uint32)
    ids[0, 1, 2] = 5
    header = {"space": "left-posterior-superior", "space directions": np.diag([400, 400, 600.0])}
    nrrd.write(str(tmp_path / "a.nrrd"), ids, header)
    with pytest.raises(InputError, match="`atlas_voxel_size`"):
        Atlas.open(tmp_path / "a.nrrd")
    header["space directions"] = np.diag([400, 400, 300.0])
    nrrd.write(str(tmp_path / "a.nrrd"), ids.repeat(2, axis=2), header)
    annotation = Atlas.open(tmp_path / "a.nrrd").read_annotation(Budget.of())
    assert np.argwhere(annotation.ids).tolist() == [[0, 1, 32], [0, 1, 33]]


def test_a_version_3_brainglobe_atlas_opens(tmp_path):
    (tmp_path / "terms/1").mkdir(parents=True)
    terms = "identifier,parent_identifier,name,abbreviation\n9,,Brain,root\n1,9,Stem,BS\n"
    (tmp_path / "terms/1/terminology.csv").write_text(terms)
    jaxcell.convert(IDS, tmp_path / "sets/1/annotations_compressed.ome.zarr", voxel_size=20)
    parts = {"location": "/sets/1", "template": {"location": "/templates/1"}}
    about = {"annotation_set": parts, "terminology": {"location": "/terms/1"}}
    (folder := tmp_path / "atlases/toy_20um/3_0").mkdir(parents=True)
    about |= {"shape": ATLAS_SHAPE, "resolution": [20] * 3, "symmetric": True}
    (folder / "manifest.json").write_text(json.dumps(about))
    atlas = Atlas.open(folder.parent)
    assert (atlas.read_annotation(Budget.of()).ids == IDS).all()
    assert atlas.regions.lineage(1) == [1, 9]


@given(st.sampled_from([*rotations("asr"), *rotations("asl")]))
def test_points_turn_as_their_volume_does(code):
    volume = np.arange(24).reshape(2, 3, 4)
    point = reoriented_points(np.array([0.5, 2.5, 1.5]), volume.shape, "psl", code)
    assert reoriented(volume, "psl", code)[tuple(point.astype(int))] == volume[0, 2, 1]


def test_a_warp_is_exact_for_a_linear_map_up_to_its_edges():
    matrix, step = np.random.default_rng(0).normal(size=(3, 3)), np.array([2.0, 3, 5])
    warp = Warp(np.moveaxis(centres(Box.whole((4, 5, 6)), step) @ matrix, -1, 0), step * (4, 5, 6))
    box = Box((0, 2, 3), (12, 15, 18))
    wanted = centres(box, step / 3) @ matrix
    np.testing.assert_allclose(warp(centres(box, step / 3)), wanted, atol=1e-9)
    np.testing.assert_allclose(warp.on_grid(box, step / 3), wanted, atol=1e-4)


def test_downsampling_averages_and_skips_thin_planes():
    values = np.random.default_rng(0).random((9, 700, 900), np.float32)
    small = shrunk(Volume.of(values, (1, 1, 1)), (6, 7, 90), Budget.of())
    wanted = values.repeat(2, 0).reshape(6, 3, 7, 100, 90, 10).mean(axis=(1, 3, 5))
    np.testing.assert_allclose(small, wanted, rtol=1e-4)
    read = []

    def ramp(box):
        read.append(box.size)
        return np.broadcast_to(np.arange(box.start[0], box.stop[0])[:, None, None], box.shape)

    deep = Volume("deep", (600, 8, 8), np.dtype(int), None, ramp, chunks=(1, 8, 8))
    assert shrunk(deep, (10, 2, 2), Budget.of())[:, 0, 0] == pytest.approx(np.arange(30, 600, 60))
    assert sum(read) == 60 * 64


def test_allens_two_ontologies_count_alike(real_data):
    folder, points = real_data / "atlas", np.random.default_rng(0).uniform(0, 80, (5000, 3))
    tables = [
        jaxcell.count(points, regions=folder / labels, ontology=folder / tree, voxel_size=100)
        for labels in ["annotation_100.nrrd"]
        for tree in ["structure_graph_1.json", "allen_structure_tree.csv"]
    ]
    totals = [dict(zip(t["region_id"], t["cells_with_descendants"], strict=True)) for t in tables]
    assert totals[0] == totals[1] and totals[0][997] + totals[0][0] + totals[0][-1] == 5000
