import csv
import json
from dataclasses import replace

import numpy as np
import pytest
import tifffile
from scenes import DIAMETER, VOXEL_SIZE, write_labelled
from scipy.spatial import KDTree
from skimage import measure

import jaxcell
from jaxcell import InputError, Scores, TrainingConfig
from jaxcell._core import Box
from jaxcell.blockwise import RunRecord
from jaxcell.cli import main
from jaxcell.io.formats import open_source
from jaxcell.phantoms import photograph, scatter_cells
from jaxcell.segmentation import outlining as job
from jaxcell.segmentation.outliner import BlockOutliner

OPTIONS = {"voxel_size": 0.7, "diameter": DIAMETER, "dark": True}


def section(shape, count, size=0.7, seed=0, radius=4.5):
    """Domes of 4.5 µm, some touching: the image, their centres, and labels of this radius."""
    rng, size = np.random.default_rng(seed), np.broadcast_to(size, len(shape))
    centres = scatter_cells(shape, size, count, 8, rng)
    away, nearest = KDTree(centres * size).query(np.moveaxis(np.indices(shape), 0, -1) * size)
    image = photograph((away < 4.5) * (1.3 - 0.02 * away**2), rng)
    return image, centres, np.where(away < radius, nearest + 1, 0).astype("u2")


def stained(image):
    return np.clip(330 - image[..., None] * [0.75, 0.9, 0.6], 0, 255).astype("u1")


def assert_alike(cells, labels, whole):
    """Blocks round the map differently, which may flip a pixel on a border."""
    flipped = labels != whole.labels
    assert flipped.sum() <= 4
    same = ~np.isin(whole.columns["id"], [labels[flipped], whole.labels[flipped]])
    for name, column in whole.columns.items():
        if name not in ("orientation_deg", "tilt_deg"):  # a round cell's are rounding noise
            np.testing.assert_allclose(cells.columns[name][same], column[same], 1e-4, 1e-3)


def write_svs(path, rgb):
    """As Aperio lays it out: the slide, a thumbnail, a coarser level and a label."""
    tiled = {"tile": (240, 240), "compression": "jpeg", "compressionargs": {"level": 95}}
    with tifffile.TiffWriter(path) as svs:
        for image, text, options in [
            (rgb, "|AppMag = 20|MPP = 0.7000", tiled),
            (rgb[::8, ::8], "", {}),
            (rgb[::2, ::2], "", tiled),
            (rgb[:40, :50], "\nlabel 50x40", {"subfiletype": 1}),
        ]:
            description = f"Aperio Image Library v12\n{text}"
            svs.write(image, photometric="rgb", description=description, metadata=None, **options)


def test_a_slide_gives_a_table_labels_and_outlines_that_agree(tmp_path, capsys):
    image, centres, masks = section((300, 420), 200)
    write_svs(tmp_path / "a.svs", stained(image))
    write_labelled(tmp_path / "truth/a", image, centres)
    tifffile.imwrite(tmp_path / "truth/a_labels.tif", masks)
    line = (
        "segment TMP/a.svs -o TMP/n.csv --labels TMP/l.tif --outlines TMP/n.geojson --diameter 10"
    )
    assert main(line.replace("TMP", str(tmp_path)).split()) == 0

    rows = list(csv.DictReader((tmp_path / "n.csv").read_text().splitlines()))
    labels = tifffile.imread(tmp_path / "l.tif")
    assert open_source(tmp_path / "l.tif").voxel_size == (0.7, 0.7)
    regions = measure.regionprops(labels, tifffile.imread(tmp_path / "a.svs"), spacing=(0.7, 0.7))
    features = json.loads((tmp_path / "n.geojson").read_text())["features"]
    rings = {f["properties"]["name"]: np.array(f["geometry"]["coordinates"][0]) for f in features}
    assert len(rows) == len(features) == len(regions)
    for row, region in zip(rows, regions, strict=True):
        assert (
            int(row["id"]) == region.label == labels[round(float(row["y"])), round(float(row["x"]))]
        )
        ours = [float(row[name]) for name in ("area_um2", "centroid_x_um", "blue_mean")]
        assert ours == pytest.approx([region.area, region.centroid[1], region.intensity_mean[2]])
        ring = rings[row["id"]]
        assert (*ring.min(axis=0)[::-1], *ring.max(axis=0)[::-1]) == region.bbox

    line = "evaluate TMP/n.csv TMP/truth/a.csv --max-distance 4 --json"
    assert main(line.replace("TMP", str(tmp_path)).split()) == 0
    scores = json.loads(capsys.readouterr().out)
    assert min(scores[name] for name in ("outline_f1", "dice", "iou_f1")) > 0.93


@pytest.mark.parametrize(
    ("shape", "size", "model"),
    [
        ((420, 390), 0.7, "none"),
        ((600, 640), (0.5, 0.41), None),
        ((24, 380, 60), VOXEL_SIZE[3], "none"),
    ],
    ids=["2d", "resampled", "3d"],
)
def test_no_outline_is_cut_or_doubled_at_a_seam(monkeypatch, shape, size, model):
    image, _, masks = section(shape, 330, size)
    options = {"voxel_size": size, "diameter": DIAMETER, "dark": False, "model": model}
    whole, blocks, compute = jaxcell.segment(image, **options), [], BlockOutliner.compute
    assert np.sum((whole.labels > 0) != (masks > 0)) < 0.25 * np.sum(masks > 0)
    monkeypatch.setitem(job.MAX_BINS, len(shape), 1)
    monkeypatch.setattr(BlockOutliner, "compute", lambda *a: blocks.append(1) or compute(*a))
    cut = jaxcell.segment(image, **options)
    assert len(blocks) > 2
    assert_alike(cut, cut.labels, whole)


def test_a_turned_stack_gets_the_turned_labels():
    image = section((20, 70, 60), 40, VOXEL_SIZE[3])[0]
    options = {"diameter": DIAMETER, "dark": False}
    plain = jaxcell.segment(image, voxel_size=(2, 0.8, 0.8), **options).labels
    turned = jaxcell.segment(image.transpose(1, 2, 0), voxel_size=(0.8, 0.8, 2), **options).labels
    assert np.mean((plain > 0).transpose(1, 2, 0) != (turned > 0)) < 0.01 < np.mean(plain > 0)


def test_masks_teach_where_outlines_lie(tmp_path):
    """These are drawn well inside the cells, which contrast could not know."""
    image, centres, masks = section((256, 256), 130, radius=3.2)
    write_labelled(tmp_path / "data/a", image, centres)
    tifffile.imwrite(tmp_path / "data/a_labels.tif", masks)
    config = TrainingConfig(voxel_size=0.7, diameter=DIAMETER, tuning_steps=1, mask_share=0.9)
    jaxcell.train(tmp_path / "data", tmp_path / "model", config=config, steps=130)
    model, (image, centres, _) = (
        jaxcell.load_model(tmp_path / "model"),
        section((256, 256), 100, seed=1),
    )
    for options in {}, {"growth": "watershed"}, {"centres": "components"}:
        cells = jaxcell.segment(image, model=model, voxel_size=0.7, **options)
        assert np.median(cells.columns["area_um2"]) == pytest.approx(np.pi * 3.2**2, rel=0.15)
        assert jaxcell.evaluate(cells, centres, 3).details["outline_f1"] > 0.95

    empty = replace(
        model,
        mask_variables={
            "params": model.mask_variables["params"] | {"head_bias": np.full(16, -99, "f4")}
        },
    )
    assert not len(jaxcell.detect(image, model=empty, voxel_size=0.7, centres="components"))
    tifffile.imwrite(tmp_path / "data/a_labels.tif", masks[1:])
    with pytest.raises(InputError, match="255 x 256 voxels"):
        jaxcell.train(tmp_path / "data", config=config)


def test_a_stopped_run_outlines_only_what_is_left(tmp_path, monkeypatch):
    image, add, entries = stained(section((420, 390), 300)[0]), RunRecord.add, []
    options = OPTIONS | {"axes": "yxs", "model": "none"}
    whole = jaxcell.segment(image, **options)

    def failing(record, part, result):
        entries.append(part)
        if entries.count(2) == 3 and part == 2:
            raise KeyboardInterrupt
        add(record, part, result)

    monkeypatch.setitem(job.MAX_BINS, 2, 1)
    monkeypatch.setattr(RunRecord, "add", failing)
    options |= {"output": tmp_path / "n.parquet", "labels": tmp_path / "l.ome.zarr"}
    with pytest.raises(KeyboardInterrupt):
        jaxcell.segment(image, **options)
    assert [path.name for path in tmp_path.iterdir()] == ["n.parquet.run"]
    resumed, again = jaxcell.segment(image, **options), entries.count(2) - 3
    labels = jaxcell.open_image(tmp_path / "l.ome.zarr")
    assert_alike(resumed, labels.read(Box.whole(labels.shape)), whole)
    jaxcell.segment(image, tmp_path / "other.csv", **OPTIONS, axes="yxs", model="none")
    assert entries.count(2) - 3 - again == again + 2


def test_more_cells_than_16_bits_can_number():
    y, x = np.indices((1560, 1560)) % 6 - 2
    image = photograph(np.exp(-(y**2 + x**2) / 2.5), np.random.default_rng(0), photons=3000)
    cells = jaxcell.segment(image, voxel_size=1, diameter=3.5, model="none", threshold=0.2)
    assert len(cells) > 2**16
    assert np.array_equal(
        cells.labels[tuple(np.rint(cells.positions).astype(int).T)], cells.columns["id"]
    )


def test_no_cells_is_a_success_for_every_later_step(tmp_path):
    outputs = {"labels": tmp_path / "l.tif", "outlines": tmp_path / "n.geojson"}
    jaxcell.segment(np.zeros((60, 70)), tmp_path / "n.csv", model="none", **outputs, **OPTIONS)
    assert (tmp_path / "n.csv").read_text().startswith("id,y,x,score,")
    assert json.loads(outputs["outlines"].read_text())["features"] == []
    assert jaxcell.evaluate(tmp_path / "n.csv", [[5, 5]], 3).details["outline_recall"] == 0
    assert np.isnan(
        jaxcell.map(tmp_path / "n.csv", tmp_path / "m.tif", value="area_um2").values
    ).all()


def test_true_masks_are_never_written_over(tmp_path):
    image, centres, masks = section((80, 80), 10)
    write_labelled(tmp_path / "data/a", image, centres)
    tifffile.imwrite(tmp_path / "data/a_labels.tif", masks)
    with pytest.raises(InputError, match=r"a_labels\.tif holds something else"):
        jaxcell.segment(tmp_path / "data", tmp_path / "found", labels=tmp_path / "data", **OPTIONS)


@pytest.mark.parametrize("kind", ["svs", "ome", "plain"])
def test_each_level_of_a_slide_opens_calibrated(tmp_path, kind):
    rgb, path = (
        stained(section((300, 420), 20)[0]),
        tmp_path / f"a.{'svs' if kind == 'svs' else 'tif'}",
    )
    if kind == "svs":
        write_svs(path, rgb)
    else:
        sizes = {"axes": "YXS", "PhysicalSizeX": 0.7, "PhysicalSizeY": 0.7}
        first = {"metadata": sizes, "subifds": 1} if kind == "ome" else {"metadata": None}
        tags = (
            {"resolution": (1e4 / 0.7,) * 2, "resolutionunit": "centimeter"}
            if kind == "plain"
            else {}
        )
        with tifffile.TiffWriter(path, ome=kind == "ome") as tiff:
            tiff.write(rgb, tile=(64, 64), **first, **tags)
            tiff.write(rgb[::2, ::2], tile=(64, 64), subfiletype=1, metadata=None)
    coarse = jaxcell.open_image(path, channel=1, level=1)
    assert (coarse.shape, coarse.origin) == ((150, 210), (0.25, 0.25))
    assert coarse.voxel_size == pytest.approx((1.4, 1.4))
    assert np.abs(coarse.read(Box.whole(coarse.shape)) - rgb[::2, ::2, 1].astype(int)).mean() < 4


def test_the_scores_of_outlines_by_region(tmp_path, capsys):
    found, truth = np.zeros((2, 4, 20), "u1")
    found[:2, :8], found[:2, 10:13], found[:2, 17:] = 9, 4, 2  # two cells in one, a hit, a miss
    truth[:2, :3], truth[:2, 4:7], truth[:2, 10:14] = 1, 2, 3
    points = [[0.5, 1], [0.5, 5], [0.5, 11.5]]
    (tmp_path / "found").mkdir()
    for name, ours in ("a", found), ("b", truth), ("c", truth):
        write_labelled(tmp_path / "truth" / name, truth, points)
        tifffile.imwrite(tmp_path / f"truth/{name}_labels.tif", truth)
        tifffile.imwrite(tmp_path / f"found/{name}_labels.tif", ours)
    (sheet := tmp_path / "regions.csv").write_text("image,region\na,CA1\nb,DG\nc,DG")
    scores = jaxcell.evaluate(tmp_path / "found", tmp_path / "truth", 1, voxel_size=1, groups=sheet)
    assert scores == Scores(7, 2, 2)
    expected = {"outline_f1": 2 / 3, "dice": 2 * 18 / (28 + 20), "iou_f1": 1 / 3, "count_error": 0}
    assert {name: scores.details["regions"]["CA1"][name] for name in expected} == pytest.approx(
        expected
    )
    assert scores.details["outline_recall"] == 8 / 9
    assert scores.details["sd"]["outline_f1"] == pytest.approx(np.std([2 / 3, 1], ddof=1))
    folders = [str(tmp_path / name) for name in ("found", "truth")]
    assert main(["evaluate", *folders, "--max-distance=1", "--voxel-size=1", "--by-image"]) == 0
    assert [line.split()[0] for line in capsys.readouterr().out.splitlines()[-3:]] == [
        "c",
        "mean",
        "sd",
    ]
    assert Scores(8, 4, 2).count_error == 0.2


def test_shards_a_mask_and_a_cluster_give_the_same_outlines(tmp_path):
    distributed = pytest.importorskip("distributed")
    tifffile.imwrite(
        path := tmp_path / "a.tif", stained(section((200, 300), 120)[0]), tile=(64, 64)
    )
    options = OPTIONS | {"model": "none", "mask": np.array([[1, 1, 0]], "u1")}
    alone = jaxcell.segment(path, **options)
    assert alone.labels[:, 150:200].any() and not alone.labels[:, 225:].any()
    options |= {"output": tmp_path / "n.csv", "labels": tmp_path / "l.tif"}
    assert jaxcell.segment(path, shard="1/2", **options) is None
    with distributed.LocalCluster(
        n_workers=1,
        processes=False,
        dashboard_address="127.0.0.1:0",
        protocol="tcp",
        host="127.0.0.1",
    ) as cluster:
        shared = jaxcell.segment(path, shard="2/2", scheduler=cluster.scheduler_address, **options)
    assert np.array_equal(tifffile.imread(tmp_path / "l.tif"), alone.labels)
    np.testing.assert_allclose(shared.columns["red_mean"], alone.columns["red_mean"])


def test_polygons_of_a_coarser_level_are_in_the_slides_own_pixels(tmp_path):
    image, centres, _ = section((300, 420), 40)
    write_svs(tmp_path / "a.svs", stained(image))
    options = {"diameter": DIAMETER, "dark": True, "model": "none", "level": 1}
    jaxcell.segment(tmp_path / "a.svs", outlines=tmp_path / "n.geojson", **options)
    features = json.loads((tmp_path / "n.geojson").read_text())["features"]
    rings = [np.array(feature["geometry"]["coordinates"][0])[:, ::-1] for feature in features]
    middles = [(ring.min(axis=0) + ring.max(axis=0)) / 2 - 0.5 for ring in rings]
    assert len(rings) > 30 and np.median(KDTree(centres).query(middles)[0]) < 1
