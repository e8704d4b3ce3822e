import os
import sys
from importlib.util import find_spec
from pathlib import Path

import jax
import pytest
from hypothesis import settings
from scenes import DIAMETER, VOXEL_SIZE, write_labelled

import jaxcell
from jaxcell.models import bundled_model
from jaxcell.phantoms import make_phantom

# The tests spend most of their time compiling.
if not find_spec("jax_plugins"):
    os.environ.setdefault("XLA_FLAGS", "--xla_backend_optimization_level=1")
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # workers share a GPU

settings.register_profile("quick", max_examples=40, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")

QUICK_TUNING = jaxcell.TrainingConfig(tuning_steps=10)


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
    return {
        ndim: jaxcell.train(
            folder,
            tmp_path_factory.mktemp("models") / "model",
            voxel_size=VOXEL_SIZE[ndim],
            diameter=DIAMETER,
            steps=300,
            config=QUICK_TUNING,
        )
        for ndim, folder in labelled.items()
    }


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
