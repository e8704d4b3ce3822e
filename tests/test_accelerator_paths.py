"""What only an accelerator runs, forced on whichever device there is."""

import itertools
import subprocess
import sys
from contextlib import closing

import jax
import numpy as np
import psutil
import pytest
from scenes import DIAMETER, VOXEL_SIZE, detect
from test_training import labelled_image

import jaxcell
from jaxcell import InputError, TrainingConfig
from jaxcell.peaks import local_maxima
from jaxcell.phantoms import make_phantom
from jaxcell.training import examples, workers
from jaxcell.training.optimisers import schedule_for, scheduled
from jaxcell.training.patches import PatchSampler

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="accelerators need Linux")


@pytest.fixture
def as_on(monkeypatch):
    def pretend(backend):
        monkeypatch.setattr(jax, "default_backend", lambda: backend)
        jax.clear_caches()

    yield pretend
    jax.clear_caches()


def test_both_kinds_of_device_find_the_same_cells(ndim, as_on):
    shape = {2: (900, 900), 3: (40, 170, 170)}[ndim]
    image, centres = make_phantom(shape, VOXEL_SIZE[ndim], DIAMETER, 700, seed=3)
    found = []
    for backend in "cpu", "gpu":
        as_on(backend)
        found.append(detect(image, "bundled", dark=False, stretch=1))
    assert len(found[0]) > 0.9 * len(centres)
    assert jaxcell.evaluate(*found, 0.1).f1 > 0.995


@pytest.mark.parametrize("capacity", [5, 4000])
def test_both_list_the_same_maxima(capacity, as_on):
    noise, lists = np.random.default_rng(0).normal(size=(7, 30, 31)), []
    for backend in "cpu", "gpu":
        as_on(backend)
        lists.append(jax.jit(local_maxima, static_argnums=2)(noise, 1.0, capacity))
    assert 5 < lists[0].found == lists[1].found < 4000
    np.testing.assert_array_equal(lists[0].voxels, lists[1].voxels)


@pytest.mark.parametrize("on_disk", [False, True])
def test_workers_make_the_batches_of_their_steps(on_disk, tmp_path):
    image = labelled_image("a", *make_phantom((150, 141), VOXEL_SIZE[2], DIAMETER, 40))
    config = TrainingConfig(batch_size=3)
    with examples.Store(config, tmp_path if on_disk else None) as store:
        sampler = PatchSampler([store.example(image)], (16, 16), config)
        with closing(workers.batches_from(sampler, 7, workers=2)) as batches:
            kept = list(itertools.islice(batches, 80))  # each slot is used several times
        for step, batch in enumerate(kept, 7):
            assert all(map(np.array_equal, batch, sampler.batch(step)))


def test_a_workers_error_is_raised():
    def work(number):
        if number == 3:
            raise InputError("The disk is gone.")
        return number

    assert list(workers.made_ahead(work, range(3), 2)) == [0, 1, 2]
    with pytest.raises(InputError, match="The disk is gone"):
        list(workers.made_ahead(work, range(9), 2))


def test_workers_end_when_their_run_is_killed():
    script = (
        "from jaxcell.training.workers import made_ahead\n"
        "made = made_ahead(abs, range(99), 3); print(next(made), flush=True); input()"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", script], **pipes) as run:
        run.stdout.readline()
        assert len(psutil.Process(run.pid).children()) == 3
        run.kill()
        run.communicate(timeout=60)  # its output ends only when no worker holds it open


@pytest.mark.parametrize("restart_steps", [None, 300])
def test_rates_that_are_worked_out_ahead_are_the_schedules(restart_steps):
    for step in 0, 10, 1023, 1024, 2999:
        expected = float(schedule_for(3000, restart_steps)(step))
        assert scheduled(step, 3000, restart_steps) == pytest.approx(expected, abs=1e-6)
