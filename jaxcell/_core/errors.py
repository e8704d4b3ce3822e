"""The one exception that a user's mistake raises, and the checks that raise it."""

import difflib
import math
import sys
from collections.abc import Collection, Iterable
from importlib import import_module
from typing import Any

# Modules, and the packages that bring them.
ONLY_ON_3_13 = {"ants": "ANTsPy", "pylibCZIrw.czi": "pylibCZIrw"}


class InputError(ValueError):
    """A mistake that the user can mend. The message names the file, the cause and the cure.

    It names a keyword in backticks, which the command line turns into its flag.
    """


def import_extra(module: str, extra: str) -> Any:
    """A module that one of the package's extras brings."""
    try:
        return import_module(module)
    except ImportError as error:
        if module in ONLY_ON_3_13 and sys.version_info >= (3, 14):
            raise InputError(
                f"This needs {ONLY_ON_3_13[module]}, which has no build for Python 3.14 or later. "
                f'Install "jaxcell[{extra}]" under Python 3.13, as docs/install.md shows.'
            ) from error
        raise InputError(
            f'This needs {module}, which is not installed. Run: pip install "jaxcell[{extra}]"'
        ) from error


def positive(value: Any, name: str) -> float:
    """`value` as a finite number above zero."""
    try:
        number = float(value)
    except (TypeError, ValueError):
        number = math.nan
    if not 0 < number < math.inf:
        raise InputError(f"{name} must be a number above 0, not {value!r}.")
    return number


def require(holds: bool, name: str, rule: str) -> None:
    if not holds:
        raise InputError(f"{name} must be {rule}.")


def one_of(value: object, choices: Collection[str], name: str) -> str:
    """One of the `choices`, however it was capitalised."""
    *others, last = choices
    word = str(value).strip().lower()
    require(word in choices, name, f"{', '.join(others)} or {last}, not {value}")
    return word


def nearest_or(word: str, known: Iterable[str], otherwise: str) -> str:
    """The cure for a word that is not `known`.

    >>> nearest_or("diametre", ["diameter", "seed"], "See the manual.")
    'Did you mean diameter?'
    """
    nearest = difflib.get_close_matches(word, known, n=1, cutoff=0.5)
    return f"Did you mean {nearest[0]}?" if nearest else otherwise
