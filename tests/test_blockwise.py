import threading
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from jaxcell import InputError, open_image
from jaxcell._core import Box
from jaxcell.blockwise import Budget, Layout, Mask, Result, Results, Shard, run_blocks
from jaxcell.blockwise.budget import memory_limit, parse_bytes
from jaxcell.blockwise.journal import Journal
from jaxcell.io import Volume
from jaxcell.io.cache import Caching, cached
from jaxcell.io.views import read_mirrored

AXIS = st.tuples(st.integers(1, 90), st.integers(1, 9), st.integers(1, 6), st.integers(1, 40))
SHAPE = st.lists(st.integers(1, 24), min_size=2, max_size=3).map(tuple)
SEED = st.integers(0, 1000)


def random_box(shape, rng):
    start = rng.integers(0, shape)
    return Box.of(start, rng.integers(start, shape) + 1)


@given(st.lists(AXIS, min_size=2, max_size=3), st.integers(1, 100_000), st.integers(1, 9))
def test_the_shards_write_boxes_tile_the_volume_inside_aligned_halos(axes, max_voxels, shards):
    shape, halo, multiple, chunks = zip(*axes, strict=True)
    owners = np.zeros(shape, int)
    regions = (Shard(i + 1, shards).share(Box.whole(shape), halo) for i in range(shards))
    for region in (region for region in regions if region.size):
        layout = Layout.plan(shape, halo, multiple, max_voxels, region, chunks)
        for block in layout:
            owners[block.write.slices] += 1
            needed = block.write.grown(halo).clipped(shape)
            assert block.read.shape == layout.window
            assert not np.mod(block.read.start, multiple).any()
            assert block.read & needed == needed
    assert (owners == 1).all()


@pytest.mark.parametrize("axis", range(3))
def test_blocks_follow_the_planes_of_the_storage(axis):
    chunks = tuple(1 if a == axis else 900 for a in range(3))
    layout = Layout.plan((900,) * 3, (8,) * 3, (1,) * 3, 10**6, chunks=chunks)
    starts = [block.read.start[axis] for block in layout]
    assert starts == sorted(starts)


def test_a_whole_brain_is_planned_within_the_limit():
    layout = Layout.plan((6000, 20_000, 20_000), (12, 24, 24), (2, 4, 4), 10**7)
    assert np.prod(layout.window) <= 10**7
    assert len(layout) * np.prod(layout.window) < 2 * np.prod(layout.shape)


def test_reading_overlaps_computing_but_never_runs_far_ahead():
    reads, next_was_read = [], threading.Event()

    def read(block):
        reads.append(block)
        if block == 1:
            next_was_read.set()
        return 10 * block

    def compute(block, data):
        assert next_was_read.wait(30)
        return data + 1

    for block, result in enumerate(run_blocks(range(50), read, compute)):
        assert result == 10 * block + 1
        assert len(reads) <= block + 5


def test_a_block_that_cannot_be_read_fails_the_run():
    with pytest.raises(ZeroDivisionError):
        list(run_blocks(range(9), lambda block: 1 / (block - 4), lambda block, data: data))


@given(SHAPE, SEED)
def test_results_cover_what_their_boxes_fill(tmp_path_factory, shape, seed):
    rng, filled = np.random.default_rng(seed), np.zeros(shape, bool)
    journal = Journal(tmp_path_factory.mktemp("journal") / "a")
    for box in (random_box(shape, rng) for _ in range(30)):
        journal.add(0, Result(box))
        filled[box.slices] = True
    results = Results([journal.path])
    for box in (random_box(shape, rng) for _ in range(20)):
        assert results.covers(box) == filled[box.slices].all()
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr("jaxcell.blockwise.journal.MAX_PIECES", 30)
            assert results.covers(box) == filled[box.slices].all()
    layout = Layout.tiles(shape, (3,) * len(shape))
    left = [i for i, block in enumerate(layout) if not filled[block.write.slices].all()]
    assert results.unfinished(layout).tolist() == left


def test_a_journal_cut_or_damaged_anywhere_keeps_its_whole_entries(tmp_path):
    journal, rows = Journal(tmp_path / "a"), np.arange(12.0).reshape(4, 3)
    for y in 0, 1:
        journal.add(0, Result(Box((y, 0), (y + 1, 9)), rows))
    whole = journal.path.read_bytes()
    for cut in range(len(whole) // 2, len(whole) - 8):
        for rest in b"", bytes(len(whole) - cut):
            journal.path.write_bytes(whole[:cut] + rest)
            (kept,) = Results([journal.path]).rows(3, 9)
            np.testing.assert_array_equal(kept, rows[1:3])


@given(SHAPE, SEED)
def test_a_mask_at_any_resolution_is_its_nearest_voxel(shape, seed):
    rng = np.random.default_rng(seed)
    drawn = rng.random(rng.integers(2, 30, len(shape))) < rng.choice([0.02, 0.5, 1])
    drawn.flat[rng.integers(drawn.size)] = True
    mask = Mask.read(open_image(drawn), shape)
    points = rng.uniform(-0.5, np.subtract(shape, 0.5), (500, len(shape)))
    inside = drawn[tuple(((points + 0.5) / shape * drawn.shape).astype(int).T)]
    np.testing.assert_array_equal(mask.contains(points), inside)
    assert mask.bounds.contains(points[inside]).all()
    for box in (random_box(shape, rng) for _ in range(10)):
        scale = np.divide(drawn.shape, shape)
        near = Box.of(box.start * scale - 1, box.stop * scale + 2).clipped(drawn.shape)
        assert box.contains(points[inside]).any() <= mask.touches(box) <= drawn[near.slices].any()


def counted(array, chunks):
    """A volume, and how often each of its voxels has been decoded."""
    volume, counts = open_image(array, (1,) * array.ndim), np.zeros(array.shape, int)

    def read(box):
        counts[box.slices] += 1
        return volume.read(box)

    return replace(volume, read=read, chunks=chunks), counts


@given(SHAPE, SEED, st.integers(0, 20_000), st.booleans())
def test_a_cache_of_any_size_gives_the_volumes_voxels(shape, seed, size, on_disk):
    rng = np.random.default_rng(seed)
    array = rng.integers(0, 999, shape, "u2")
    volume = counted(array, tuple(rng.integers(1, np.add(shape, 1)).tolist()))[0]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("jaxcell.io.cache.MIN_UNIT_VOXELS", 20)
        volume = cached(volume, Caching(size, 3, 0, on_disk))
    for box in (random_box(shape, rng) for _ in range(10)):
        np.testing.assert_array_equal(volume.read(box), array[box.slices])


@pytest.mark.parametrize(("room", "on_disk"), [(10**8, False), (10**6, True)])
def test_planes_are_decoded_once_through_memory_or_scratch(tmp_path, room, on_disk):
    volume, counts = counted(np.ones((90, 300, 300), "u2"), (1, 300, 300))
    layout = Layout.plan(volume.shape, (4, 8, 8), (1, 1, 1), 200_000, chunks=volume.chunks)
    budget = Budget.of(scratch=tmp_path)
    caching = budget.caching(volume, layout.window, layout.outer, room)
    source = cached(volume, caching)
    for block in layout:
        source.read(block.read)
    assert (caching.on_disk, counts.max()) == (on_disk, 1)
    assert caching.size < counts.size * 2
    assert not list(tmp_path.iterdir())
    with pytest.raises(InputError, match=r"needs .*MB, but .* has 1MB free.*`scratch`"):
        replace(budget, free_disk=10**6).caching(volume, layout.window, 0, 10**6)


@pytest.mark.parametrize(
    ("line", "file"),
    [("0::/job/step", "job/memory.max"), ("4:memory:/job", "memory/job/memory.limit_in_bytes")],
)
def test_the_limit_of_a_container_or_job_counts(tmp_path, line, file):
    contents = {"proc/self/cgroup": line, "sys/fs/cgroup/memory.max": "max"}
    for name, text in (contents | {f"sys/fs/cgroup/{file}": "123456789"}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert memory_limit(tmp_path) == 123456789


@pytest.mark.parametrize("text", ["2", "", "-2GB", "2 gallons", "1,500MB"])
def test_an_unclear_size_is_refused(text):
    with pytest.raises(InputError, match="such as 8GB"):
        parse_bytes(text)


@pytest.mark.parametrize("seed", range(12))
def test_a_cached_volume_is_mirrored_as_numpy_pads_it(seed):
    rng = np.random.default_rng(seed)
    image = rng.integers(0, 999, rng.integers(1, 9, 3), np.uint16)
    before, after = rng.integers(0, 20, (2, 3))
    volume = cached(replace(Volume.of(image, (1, 1, 1)), chunks=(2, 4, 4)))
    mirrored = read_mirrored(volume, Box.of(-before, after + image.shape))
    np.testing.assert_array_equal(mirrored, np.pad(image, np.c_[before, after], "symmetric"))
