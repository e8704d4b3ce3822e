"""What every record says of how its result was made."""

import platform
import shlex
import sys
from collections.abc import Iterable
from contextlib import suppress
from datetime import UTC, datetime
from functools import cache
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

from jaxcell._core import Json
from jaxcell.io.outputs import digest
from jaxcell.io.places import fingerprint_of, without_secrets

LIBRARIES = ("jax", "numpy", "scipy", "antspyx")
# A larger input is known by the sizes and dates of its files.
DIGESTED_BYTES = 64 << 20


def made(inputs: Iterable[Path]) -> Json:
    """The arguments of another program may hold anything, and are not recorded."""
    is_ours = "jaxcell" in (Path(sys.argv[0]).stem, Path(sys.argv[0]).parent.name)
    return {
        "command": without_secrets(shlex.join(sys.argv)) if is_ours else None,
        "date": datetime.now(UTC).isoformat(timespec="seconds"),
        "versions": _versions(),
        "inputs": {str(path): digest_of(path) for path in sorted(set(inputs)) if path.exists()},
    }


def digest_of(path: Path) -> str:
    if path.is_file() and path.stat().st_size <= DIGESTED_BYTES:
        return f"sha256:{digest(path)}"
    return f"sizes and dates:{fingerprint_of(path)}"


@cache
def _versions() -> dict[str, str]:
    versions = {"python": platform.python_version()}
    for name in LIBRARIES:
        with suppress(PackageNotFoundError):
            versions[name] = version(name)
    return versions
