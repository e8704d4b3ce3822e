"""Trees of arrays in Orbax checkpoints. Orbax is slow to import, so it is imported on use."""

from pathlib import Path
from typing import Any

from jaxcell._core import InputError


def save_weights(path: Path, weights: Any) -> None:
    import orbax.checkpoint as ocp

    with ocp.Checkpointer(ocp.StandardCheckpointHandler()) as checkpointer:
        checkpointer.save(path.resolve(), weights)
    # Orbax notes the absolute path here, and models get shared.
    (path / "commit_success.txt").write_text("")


def load_weights(path: Path, like: Any, cure: str = "Copy the whole model again") -> Any:
    """Restore into a tree of NumPy arrays, so that the device that saved them does not matter."""
    import orbax.checkpoint as ocp

    try:
        with ocp.Checkpointer(ocp.StandardCheckpointHandler()) as checkpointer:
            return checkpointer.restore(path.resolve(), args=ocp.args.StandardRestore(like))
    except Exception as error:  # Orbax wraps TensorStore's failures in a plain Exception
        raise InputError(f"{path} is missing or damaged. {cure}.") from error
