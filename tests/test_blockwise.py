import threading

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from jaxcell.blockwise import Layout, run_blocks

AXIS = st.tuples(st.integers(1, 90), st.integers(1, 9), st.integers(1, 6))


@given(st.lists(AXIS, min_size=2, max_size=3), st.integers(1, 100_000))
def test_write_boxes_tile_the_volume_inside_aligned_halos(axes, max_voxels):
    shape, halo, multiple = zip(*axes, strict=True)
    layout = Layout.plan(shape, halo, multiple, max_voxels)
    owners = np.zeros(shape, int)
    for block in layout:
        owners[block.write.slices] += 1
        needed = block.write.grown(halo).clipped(shape)
        assert block.read.shape == layout.window
        assert not np.mod(block.read.start, multiple).any()
        assert np.all(np.less_equal(block.read.start, needed.start))
        assert np.all(np.greater_equal(block.read.stop, needed.stop))
    assert (owners == 1).all()
    assert len(layout) == len(list(layout))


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
