"""The one exception that a user's mistake raises."""

from importlib import import_module
from typing import Any


class InputError(ValueError):
    """A mistake that the user can mend. The message names the file, the cause and the cure."""


def import_extra(module: str, extra: str) -> Any:
    """A module that one of the package's extras brings."""
    try:
        return import_module(module)
    except ImportError as error:
        raise InputError(
            f'This needs {module}, which is not installed. Run: pip install "jaxcell[{extra}]"'
        ) from error
