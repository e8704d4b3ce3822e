import gc
import os
import sys
import tempfile
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from unittest.mock import patch

import jax
import pytest
from filelock import FileLock
from hypothesis import settings
from scenes import DIAMETER, VOXEL_SIZE, write_labelled

import jaxcell
from jaxcell._core.compiling import with_less_effort
from jaxcell.detection import kernels
from jaxcell.models import bundled_model
from jaxcell.phantoms import make_phantom
from jaxcell.training import trainer

# The tests spend most of their time compiling, and their workers already fill the cores.
QUICK_COMPILING = "--xla_backend_optimization_level=0 --xla_llvm_disable_expensive_passes=true"
if not find_spec("jax_plugins"):
    os.environ.setdefault("XLA_FLAGS", QUICK_COMPILING)
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # workers share a GPU

settings.register_profile("quick", max_examples=40, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")

QUICK_TUNING = jaxcell.TrainingConfig(tuning_steps=10)


def pytest_configure(config):
    """Workers and commands share what they compile, through a folder that lasts for one run."""
    gc.set_threshold(100_000)
    if not hasattr(config, "workerinput"):
        folder = tempfile.TemporaryDirectory()
        config.add_cleanup(folder.cleanup)
        os.environ["JAX_COMPILATION_CACHE_DIR"] = folder.name
        os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0.2"


@pytest.fixture(autouse=True, scope="module")
def searches_compile_sooner(request):
    """Most searches here are small, and each compiles once. Started commands keep the default."""
    level = 1 if request.node.get_closest_marker("many_blocks") else 0
    kernels.compiled_maps.cache_clear()
    kernels.compiled_marks.cache_clear()
    with patch.object(kernels, "with_less_effort", partial(with_less_effort, level)):
        yield


@pytest.fixture(autouse=True)
def short_trainings_compile_sooner(request, monkeypatch):
    if request.node.get_closest_marker("slow"):
        monkeypatch.setattr(trainer, "with_less_effort", lambda *_: with_less_effort(0))


def pytest_runtest_setup(item):
    if item.get_closest_marker("python313") and sys.version_info >= (3, 14):
        pytest.skip("ANTsPy and pylibCZIrw need Python 3.13")


@pytest.fixture(scope="session")
def labelled(tmp_path_factory):
    """By rank, a folder with one small, densely labelled phantom."""
    folders = {}
    for ndim, shape, count in [(2, (256, 256), 150), (3, (32, 112, 112), 150)]:
        folders[ndim] = tmp_path_factory.mktemp(f"labelled{ndim}d")
        write_labelled(folders[ndim] / "a", *make_phantom(shape, VOXEL_SIZE[ndim], DIAMETER, count))
    return folders


@pytest.fixture(scope="session")
def models(labelled, tmp_path_factory):
    """By rank, a saved model trained on `labelled`."""
    base = tmp_path_factory.getbasetemp()
    shared, models = base.parent if "PYTEST_XDIST_WORKER" in os.environ else base, {}
    for ndim, folder in labelled.items():
        with FileLock(shared / f"{ndim}d.lock"):  # one worker trains it for all
            if not (path := shared / f"model{ndim}d").exists():
                options = {"voxel_size": VOXEL_SIZE[ndim], "diameter": DIAMETER}
                jaxcell.train(folder, path, steps=300, config=QUICK_TUNING, **options)
        models[ndim] = jaxcell.load_model(path)
    return models


@pytest.fixture(params=[2, 3], ids=["2d", "3d"])
def ndim(request):
    return request.param


@pytest.fixture(params=["trained", "bundled", "none"])
def model(request, ndim):
    """Each kind of model that `detect` takes, in each rank."""
    if request.param == "trained":
        return request.getfixturevalue("models")[ndim]
    return bundled_model(ndim) if request.param == "bundled" else "none"


@pytest.fixture
def real_data():
    """The public data sets of docs/benchmarks.md."""
    if "JAXCELL_DATA" not in os.environ:
        pytest.skip("JAXCELL_DATA names no folder of real data")
    return Path(os.environ["JAXCELL_DATA"])


@pytest.fixture(autouse=True, scope="module")
def room_for_compiled_code():
    """Each compiled kernel is mapped on its own, and Linux gives a process 65,530 maps."""
    maps = Path("/proc/self/maps")
    if maps.exists() and maps.read_bytes().count(b"\n") > 30_000:
        jax.clear_caches()


@pytest.fixture
def in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
