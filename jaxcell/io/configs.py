"""Settings from TOML files."""

import tomllib
from pathlib import Path

from jaxcell.config import Settings, from_mapping
from jaxcell.errors import InputError


def read_config(kind: type[Settings], path: Path) -> Settings:
    try:
        values = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError, RecursionError) as error:
        raise InputError(f"{path} cannot be read as TOML: {error}") from error
    return from_mapping(kind, values, path)
