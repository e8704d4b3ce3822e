"""Trees of arrays in Orbax checkpoints."""

import tempfile
from pathlib import Path
from typing import Any

import jax
import tensorstore

from jaxcell._core import InputError
from jaxcell.io.places import check_utf8

# Beside the arrays, a checkpoint holds about this much.
OVERHEAD_BYTES = 1 << 18


def save_weights(path: Path, weights: object) -> None:
    import orbax.checkpoint as ocp

    # A full disk is to fail here. Orbax would leave writes running on an event loop that it closed.
    with tempfile.TemporaryFile(dir=path.parent) as probe:
        probe.write(bytes(OVERHEAD_BYTES + sum(leaf.nbytes for leaf in jax.tree.leaves(weights))))
        probe.flush()
    with ocp.Checkpointer(ocp.StandardCheckpointHandler()) as checkpointer:
        checkpointer.save(path.resolve(), weights)
    # Orbax notes the absolute path here, and models get shared.
    (path / "commit_success.txt").write_text("")


def load_weights(path: Path, like: Any, cure: str = "Copy the whole model again") -> Any:
    """As NumPy arrays in a tree `like` another, so that the device that saved them does not matter.

    TensorStore, in which Orbax keeps them, reads them in less time than Orbax takes to import.
    """
    check_utf8(path)
    store = {"driver": "ocdbt", "base": {"driver": "file", "path": f"{path.resolve()}/"}}
    context = tensorstore.Context()

    def opened(keys: tuple, leaf: Any) -> tensorstore.Future:
        name = jax.tree_util.keystr(keys, simple=True, separator=".")
        spec = {
            "driver": "zarr",
            "kvstore": store | {"path": name},
            "fill_missing_data_reads": False,
        }
        return tensorstore.open(spec, read=True, shape=leaf.shape, context=context)

    try:
        arrays = jax.tree.map(
            lambda array: array.result().read(), jax.tree.map_with_path(opened, like)
        )
        return jax.tree.map(lambda values: values.result(), arrays)
    except ValueError as error:
        raise InputError(f"{path} is missing or damaged. {cure}.") from error
