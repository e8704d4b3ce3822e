"""Budgets, shards, clusters, masks and failures never change the cells."""

import errno
import json
import logging
import os
import re
import signal
import socket
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path

import files
import jax
import numpy as np
import pytest
import tifffile
from pyarrow import parquet
from scenes import DIAMETER, VOXEL_SIZE, scene
from scipy import ndimage

import jaxcell
from jaxcell import InputError
from jaxcell.blockwise import Budget, Results, plan
from jaxcell.blockwise.journal import Journal
from jaxcell.detection import merge
from jaxcell.detection.kernels import compiled_maps, compiled_marks
from jaxcell.detection.scan import Scan
from jaxcell.detection.workload import detection_workload
from jaxcell.io import images
from jaxcell.models import CellSettings, Detector, Levels, bundled_model
from jaxcell.phantoms import make_phantom

pytestmark = pytest.mark.many_blocks

SIZES = {"voxel_size": VOXEL_SIZE[3], "diameter": DIAMETER}
BLOBS = SIZES | {"model": "none"}
# The command, with blocks so small that a test's volume has many.
COMMAND = (
    "from jaxcell import cli; from jaxcell.blockwise import plan; "
    "plan.MAX_CPU_BLOCK_BYTES = 1; cli.run()"
)
ON_CPU = os.environ | {"JAX_PLATFORMS": "cpu"}


@pytest.fixture(scope="module")
def image():
    return make_phantom((99, 175, 163), VOXEL_SIZE[3], DIAMETER, 1500, seed=3)[0]


@pytest.fixture(scope="module")
def planes(image, tmp_path_factory):
    return files.tiff_planes(tmp_path_factory.mktemp("brain") / "planes", image, compression="zlib")


@pytest.fixture(scope="module")
def whole(image):
    return jaxcell.detect(image, **BLOBS)


@pytest.fixture
def small_blocks(monkeypatch, whole):
    monkeypatch.setattr(plan, "MAX_CPU_BLOCK_BYTES", 1)
    monkeypatch.setattr(plan, "MAX_ACCELERATOR_BINS", {2: 1, 3: 1})
    monkeypatch.setattr(images, "SECONDS_BEFORE_RETRIES", (0, 0))


@pytest.fixture
def drawn(monkeypatch):
    """The blocks that reach the device."""
    blocks, draw = [], Scan.draw
    monkeypatch.setattr(Scan, "draw", lambda *args: blocks.append(args[1]) or draw(*args))
    return blocks


def assert_same(found, expected):
    if isinstance(found, Path):
        found = np.loadtxt(found, delimiter=",", skiprows=1)
    else:
        found = np.column_stack(list(found.columns.values()))
    assert len(found) > 20
    expected = np.column_stack(list(expected.columns.values()))
    np.testing.assert_allclose(found, expected, rtol=1e-3, atol=5e-3)


def names_in(folder):
    return sorted(path.name for path in folder.iterdir())


def start(*words, env=ON_CPU):
    return subprocess.Popen([sys.executable, "-c", COMMAND, *map(str, words)], env=env)


def blob_command(planes, table):
    sizes = ",".join(map(str, VOXEL_SIZE[3]))
    return "detect", planes, "-o", table, "--model=none", f"--voxel-size={sizes}", "--diameter=10"


def finished_blocks(table):
    return len(Results(list(table.parent.glob("*.run/*.journal"))).of_part(0))


def test_the_least_budget_that_a_refusal_names_gives_the_same_cells(planes, whole, tmp_path):
    with pytest.raises(InputError, match="too little for one block") as refusal:
        jaxcell.detect(planes, tmp_path / "a.csv", memory="100MB", **BLOBS)
    assert not names_in(tmp_path)
    least = re.search(r"`memory='(\S+)'", str(refusal.value))[1]
    assert_same(jaxcell.detect(planes, tmp_path / "a.csv", memory=least, **BLOBS), whole)
    assert names_in(tmp_path) == ["a.csv", "a.json"]


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_peak_memory_is_under_the_budget_with_a_volume_larger_than_it():
    budget = plan.Machine(Budget.of(), 1, None).runtime + 450_000_000
    code = f"""
import numpy as np, jaxcell
from jaxcell.phantoms import make_phantom
tile = make_phantom((32, 128, 128), (2, 0.8, 0.8), 10, 12)[0].astype("f8")
class Tiled:  # far faster to read than to search
    shape, dtype = (96, 1536, 1536), tile.dtype
    def __getitem__(self, box):
        z, y, x = (np.arange(s.start, s.stop) % n for s, n in zip(box, tile.shape))
        return tile[:, y].take(x, 2)[z]
cells = jaxcell.detect(Tiled(), voxel_size=(2, 0.8, 0.8), diameter={DIAMETER}, memory={budget})
print(len(cells), open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
"""
    out = subprocess.run([sys.executable, "-c", code], env=ON_CPU, capture_output=True, check=True)
    cells, kibibytes = map(int, out.stdout.split())
    assert cells > 0.93 * 12 * 3 * 12**2
    assert 1024 * kibibytes < budget


def test_merging_in_small_bands_and_on_disk_changes_nothing(
    image, whole, small_blocks, monkeypatch
):
    monkeypatch.setattr(merge, "BAND_ROWS", (8, 8))
    monkeypatch.setattr(merge, "SPOOLED_ABOVE", 1e-7)
    assert_same(jaxcell.detect(image, **BLOBS), whole)


def test_kills_at_random_moments_lose_no_block_and_change_no_cell(planes, whole, tmp_path):
    table, rng, kept = tmp_path / "cells.csv", np.random.default_rng(0), 0
    for more in 2, 9:
        process = start(*blob_command(planes, table))
        while process.poll() is None and finished_blocks(table) < kept + more:
            time.sleep(0.002)
        time.sleep(rng.uniform(0, 0.01))
        process.kill()
        assert process.wait() == -signal.SIGKILL
        assert not table.exists()
        assert finished_blocks(table) >= kept + more
        kept = finished_blocks(table)
    # It may go on with more devices.
    flags = {"XLA_FLAGS": "--xla_force_host_platform_device_count=3"}
    assert start(*blob_command(planes, table), "--shard=1/1", env=ON_CPU | flags).wait() == 0
    assert_same(table, whole)
    assert names_in(tmp_path) == ["cells.csv", "cells.json"]


def test_every_device_is_used(planes, whole, tmp_path):
    code = f"""
import jax, jaxcell
from jaxcell.blockwise import plan
from jaxcell.detection import scan
plan.MAX_CPU_BLOCK_BYTES, used, peaks = 1, set(), scan.Scan.peaks
scan.Scan.peaks = lambda *args: used.update(args[2].centres.devices()) or peaks(*args)
jaxcell.detect({str(planes)!r}, {str(tmp_path / "a.csv")!r}, **{BLOBS!r})
assert len(used) == len(jax.devices()) == 3
"""
    flags = {"XLA_FLAGS": "--xla_force_host_platform_device_count=3"}
    subprocess.run([sys.executable, "-c", code], env=ON_CPU | flags, check=True)
    assert_same(tmp_path / "a.csv", whole)


class Failing:
    """An image whose last planes cannot be read after `good` reads, for `bad` reads."""

    def __init__(self, image, good, bad):
        self.image, self.shape, self.dtype = image, image.shape, image.dtype
        self.fates = [True] * good + [False] * bad

    def __getitem__(self, box):
        if box[0].stop == self.shape[0] and self.fates and not self.fates.pop(0):
            raise OSError("stale file handle")
        return self.image[box]


def test_a_read_that_fails_once_is_retried(image, whole, small_blocks):
    assert_same(jaxcell.detect(Failing(image, 3, 2), **BLOBS), whole)


def test_an_unreadable_block_fails_by_name_and_the_run_continues_later(
    image, whole, small_blocks, drawn, tmp_path, monkeypatch
):
    table = tmp_path / "cells.csv"
    with pytest.raises(InputError, match=r"array \[\d+:99, .*\] cannot be read.*stale file"):
        jaxcell.detect(Failing(image, 3, 99), table, **BLOBS)
    assert names_in(tmp_path) == ["cells.csv.run"]
    kept = finished_blocks(table)
    for change, cause in [
        ({"diameter": 11}, "diameter: 10.0, not 11.0"),
        ({"threshold": 9}, "threshold"),
        ({"model": None}, "model"),
        ({"voxel_size": (2, 0.9, 0.9)}, "voxel size"),
        ({"mask": np.ones((2, 2, 2))}, "mask"),
        ({"image": image[1:]}, "input"),
        ({"image": image[::-1]}, "input: its voxels differ"),
    ]:
        with pytest.raises(InputError, match=f"unfinished run with another {cause}"):
            jaxcell.detect(**{"image": image, "output": table} | BLOBS | change)
    to_do = jaxcell.dry_run(image, table, **BLOBS)["blocks"]
    drawn.clear()
    monkeypatch.setattr("jaxcell.blockwise.record.RunRecord.end", lambda _: 1 / 0)
    with pytest.raises(ZeroDivisionError):  # stopped at the very end
        jaxcell.detect(image, table, **BLOBS)
    assert to_do.startswith(f"{len(drawn)} to do of {len(drawn) + kept},")
    monkeypatch.undo()
    assert_same(jaxcell.detect(image, table, **BLOBS), whole)
    assert names_in(tmp_path) == ["cells.csv", "cells.json"]


def test_a_full_disk_loses_nothing_finished(image, whole, small_blocks, tmp_path, monkeypatch):
    def sync(_):
        (journal,) = tmp_path.glob("*.run/*.journal")
        if len(Results([journal]).of_part(0)) > 20:
            os.truncate(journal, journal.stat().st_size - 30)
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    add = Journal.add

    def add_until_full(journal, *args):
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr("os.fsync", sync)
            journal.synced = -np.inf
            add(journal, *args)

    monkeypatch.setattr(Journal, "add", add_until_full)
    with pytest.raises(InputError, match=r"No space left on device\. Free some space"):
        jaxcell.detect(image, tmp_path / "a.csv", **BLOBS)
    assert finished_blocks(tmp_path / "a.csv") == 20
    monkeypatch.undo()  # and so the blocks change shape too
    assert_same(jaxcell.detect(image, tmp_path / "a.csv", **BLOBS), whole)


def test_a_record_that_is_damaged_meanwhile_gives_no_table(image, whole, tmp_path, monkeypatch):
    add = Journal.add

    def add_and_damage(journal, *args):
        add(journal, *args)
        journal.path.write_bytes(b"rot!" + journal.path.read_bytes()[4:])

    with monkeypatch.context() as patch, pytest.raises(InputError, match="was lost"):
        patch.setattr(Journal, "add", add_and_damage)
        jaxcell.detect(image, tmp_path / "a.csv", **BLOBS)
    assert_same(jaxcell.detect(image, tmp_path / "a.csv", **BLOBS), whole)


def test_a_second_run_of_the_same_shard_is_refused(image, small_blocks, tmp_path, monkeypatch):
    add, refusals = Journal.add, []

    def add_and_start_another(*args):
        add(*args)
        if not refusals:
            with pytest.raises(InputError, match="Another process") as refusal:
                jaxcell.detect(image, tmp_path / "a.csv", **BLOBS)
            refusals.append(refusal)

    monkeypatch.setattr(Journal, "add", add_and_start_another)
    assert len(jaxcell.detect(image, tmp_path / "a.csv", **BLOBS)) > 1000
    assert refusals


@pytest.mark.parametrize("numbers", [(3, 1, 2), (0, 1, 2)])
def test_the_result_appears_with_the_last_shard(planes, whole, tmp_path, caplog, numbers):
    table = tmp_path / "cells.csv"
    for number, missing in zip(numbers, ["1/3, 2/3", "2/3"], strict=False):
        with caplog.at_level(logging.WARNING, "jaxcell"):
            assert jaxcell.detect(planes, table, shard=f"{number}/3", **BLOBS) is None
        assert caplog.messages[-1].endswith(f"missing: {missing}")
        assert not table.exists()
    assert_same(jaxcell.detect(planes, table, shard="2/3", **BLOBS), whole)
    assert names_in(tmp_path) == ["cells.csv", "cells.json"]


def test_shards_side_by_side(planes, whole, tmp_path):
    table = tmp_path / "cells.csv"
    processes = [start(*blob_command(planes, table), f"--shard={i}/2") for i in (1, 2)]
    assert [process.wait() for process in processes] == [0, 0]
    assert_same(table, whole)
    assert names_in(tmp_path) == ["cells.csv", "cells.json"]


def test_shards_deal_out_a_folder_of_images(planes, tmp_path):
    options = {"model": "none", "voxel_size": (0.8, 0.8), "diameter": DIAMETER}
    assert jaxcell.detect(planes, tmp_path, shard="1/2", **options) is None
    assert len(jaxcell.detect(planes, tmp_path, shard="2/2", **options)) == 99
    assert len(names_in(tmp_path)) == 2 * 99


def test_a_stopped_folder_continues_unless_a_finished_image_has_changed(tmp_path, monkeypatch):
    options, add = {"model": "none", "voxel_size": 1, "diameter": DIAMETER}, Journal.add
    images = [make_phantom((90, 90), (1, 1), DIAMETER, 25, seed)[0] for seed in range(3)]
    (folder := tmp_path / "images").mkdir()
    for i, image in enumerate(images):
        tifffile.imwrite(folder / f"{i}.tif", image)
    expected = jaxcell.detect(folder, **options)
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(Journal, "add", lambda *given: 1 / 0 if given[1] == 2 else add(*given))
        jaxcell.detect(folder, tmp_path / "cells", **options)
    tifffile.imwrite(folder / "0.tif", images[1])
    with pytest.raises(InputError, match="its voxels differ"):
        jaxcell.detect(folder, tmp_path / "cells", **options)
    tifffile.imwrite(folder / "0.tif", images[0])
    for name, cells in jaxcell.detect(folder, tmp_path / "cells", **options).items():
        assert_same(cells, expected[name])
        assert cells.record["levels"] == expected[name].record["levels"]


def test_a_cluster_that_loses_a_worker(planes, whole, small_blocks, tmp_path, monkeypatch):
    dask = pytest.importorskip("distributed")
    options = {"threads_per_worker": 1, "dashboard_address": "127.0.0.1:0", "host": "127.0.0.1"}
    options |= {"env": {"JAX_PLATFORMS": "cpu"}, "silence_logs": logging.CRITICAL}
    with (
        dask.LocalCluster(n_workers=2, **options) as cluster,
        dask.Client(cluster, set_as_default=False) as client,
    ):
        victim, add, added = min(client.run(os.getpid).values()), Journal.add, []

        def add_then_kill(*args):
            added.append(add(*args))
            if len(added) == 5:
                os.kill(victim, signal.SIGKILL)

        monkeypatch.setattr(Journal, "add", add_then_kill)
        cells = jaxcell.detect(
            planes, tmp_path / "a.csv", scheduler=cluster.scheduler_address, **BLOBS
        )
        assert victim not in client.run(os.getpid).values()
    assert cells.record["blocks"] > 20
    assert_same(cells, whole)


def test_a_scheduler_that_does_not_answer_is_named(image, monkeypatch):
    pytest.importorskip("distributed")
    monkeypatch.setattr("jaxcell.blockwise.cluster.SECONDS_TO_CONNECT", 0.2)
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{deaf.getsockname()[1]}"
        with pytest.raises(InputError, match=f"No dask scheduler answers at {address}"):
            jaxcell.detect(image, scheduler=address, **BLOBS)


def test_a_coarse_mask_keeps_its_cells_and_skips_the_rest(image, whole, small_blocks, drawn):
    mask = np.zeros((10, 13, 11), "u1")
    mask[:3, :4, :4] = mask[8:, 10:, 8:] = 7
    under = ((whole.positions + 0.5) / image.shape * mask.shape).astype(int)
    inside = mask[tuple(under.T)] > 0
    columns = ("positions", "score", "radius_um", "intensity", "contrast")
    expected = replace(whole, **{name: getattr(whole, name)[inside] for name in columns})
    assert_same(jaxcell.detect(image, mask=mask, **BLOBS), expected)
    assert sum(block.write.size for block in drawn) < 0.35 * image.size / 4


def test_constant_blocks_cost_nothing_and_a_speck_of_tissue_sets_the_levels(drawn, monkeypatch):
    monkeypatch.setattr(plan, "MAX_ACCELERATOR_BINS", {2: 640**2})
    image, centres = make_phantom((150, 150), VOXEL_SIZE[2], DIAMETER, 20)
    padded = np.pad(image, [(8200, 1700), (100, 9000)])
    cells = jaxcell.detect(padded, voxel_size=VOXEL_SIZE[2], diameter=DIAMETER)
    assert jaxcell.evaluate(cells, centres + np.array([8200, 100]), 3).f1 > 0.9
    assert len(drawn) <= 4 < cells.record["blocks"] / 20


@pytest.mark.parametrize("has_medium", [True, False])
def test_the_automatic_mask_loses_no_cell(small_blocks, drawn, has_medium):
    image, _ = make_phantom((60, 150, 150), VOXEL_SIZE[3], DIAMETER, 80)
    if has_medium:
        tissue, image = image, np.random.default_rng(0).poisson(100, (60, 500, 400)).astype("u2")
        image[:, 300:450, 20:170] = tissue
    image[:12, -40:, -40:] += 20_000  # an injection site, which dwarfs the cells
    everywhere, blocks = jaxcell.detect(image, **BLOBS), len(drawn)
    assert_same(jaxcell.detect(image, mask="auto", **BLOBS), everywhere)
    assert (len(drawn) - blocks < 0.5 * blocks) == has_medium


def test_the_probability_map_lies_on_the_cells_and_parquet_holds_the_table(tmp_path):
    centres = np.array([[30, 20, 10], [70, 50, 22], [15, 75, 5]])
    size = VOXEL_SIZE[3][::-1]
    image = scene((28, 90, 96), centres[:, ::-1]).T
    options = {"probability": tmp_path / "p.ome.zarr", "voxel_size": size, "diameter": DIAMETER}
    cells = jaxcell.detect(image, tmp_path / "a.parquet", **options)
    table = parquet.read_table(tmp_path / "a.parquet").to_pydict()
    assert list(table) == ["z", "y", "x", "score", "radius_um", "intensity", "contrast"]
    np.testing.assert_allclose(table["x"], cells.positions[:, 2], atol=1e-3)
    assert jaxcell.evaluate(tmp_path / "a.parquet", centres, 2).f1 == 1

    group = pytest.importorskip("zarr").open_group(tmp_path / "p.ome.zarr", mode="r")
    scale, shift = group.attrs["ome"]["multiscales"][0]["datasets"][0]["coordinateTransformations"]
    peaks = ndimage.center_of_mass(group["0"][:], ndimage.label(group["0"][:] > 40)[0], [1, 2, 3])
    places = np.multiply(peaks, scale["scale"]) + shift["translation"]
    assert (np.abs(places - cells.positions_um) < 0.2 * np.array(scale["scale"])).all()
    assert json.loads((tmp_path / "a.json").read_text())["cells"] == 3


def test_progress_gives_the_rate_and_the_time_left(image, small_blocks, monkeypatch, caplog):
    monkeypatch.setattr("jaxcell._core.progress.SECONDS_BETWEEN_LINES", (0, 0))
    with caplog.at_level(logging.INFO, "jaxcell"):
        jaxcell.detect(image, **BLOBS)
    assert re.search(
        r"Detecting +5\d%  block \d+ of \d+  [\d.]+ Mvoxel/s  \d+ s left\n", caplog.text
    )


def test_a_dry_run_writes_nothing(planes, small_blocks, tmp_path):
    facts = jaxcell.dry_run(planes, tmp_path / "a.csv", memory="6GB", **BLOBS)
    assert list(facts) == ["input", "blocks", "memory", "disk", "time"]
    assert facts["memory"].endswith("of 6GB")
    assert not names_in(tmp_path)


@pytest.mark.skipif(jax.default_backend() != "cpu", reason="an accelerator has its own allowance")
@pytest.mark.parametrize("shape", [(7, 500, 500), (60, 300, 300)], ids=["thin", "deep"])
def test_a_block_takes_the_memory_that_is_planned_for_it(shape):
    model = bundled_model(3)
    volume = jaxcell.open_image(np.zeros(shape, "u2"), model.card.voxel_size)
    detector = Detector.of(volume, model, CellSettings(model.card.diameter))
    work = detection_workload(detector)
    layout = work.layout(1e9)
    scan, block = Scan(detector, Levels(), layout), layout[0]
    given = scan.read(block), *scan._surroundings(block), model.variables, scan._wanted(block)
    drawing = compiled_maps().lower(*given, config=scan.configs[0])
    marking = scan._marks(compiled_marks().lower, drawing.out_info, block, detector.config)
    each = [kernel.compile().memory_analysis() for kernel in (drawing, marking)]
    used = sum(a.output_size_in_bytes for a in each) + max(a.temp_size_in_bytes for a in each)
    planned = block.read.size * (work.device + work.plane_bytes / layout.window[0])
    assert 0.6 < used / planned < 1
