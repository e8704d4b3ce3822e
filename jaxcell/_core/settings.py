"""Frozen dataclasses of settings, from TOML or JSON."""

import dataclasses
import tomllib
import types
import typing
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from jaxcell._core.errors import InputError, nearest_or


def read_config[Settings](kind: type[Settings], path: Path) -> Settings:
    return from_mapping(kind, read_toml(path), path)


def read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError, RecursionError) as error:
        raise InputError(f"{path} cannot be read as TOML: {error}") from error


def from_mapping[Settings](kind: type[Settings], values: Any, source: object) -> Settings:
    """Build a dataclass from parsed TOML or JSON, naming any key that is unknown or mistyped."""
    if not isinstance(values, Mapping):
        raise InputError(f"{source}: expected a table of settings, not {values!r}.")
    hints, fields = typing.get_type_hints(kind), {}
    for written, value in values.items():
        key = as_key(written)
        if key not in hints:
            cure = nearest_or(key, hints, f"The keys are {', '.join(hints)}.")
            raise InputError(f"{source}: unknown key {written!r}. {cure}")
        if key in fields:
            raise InputError(f"{source}: {key} is given twice. Keep one.")
        fields[key] = _convert(hints[key], value, key, source)
    try:
        return kind(**fields)
    except (InputError, TypeError) as error:
        raise InputError(f"{source}: {error}") from error


def _convert(hint: Any, value: Any, key: str, source: object) -> Any:
    names = []
    for kind in typing.get_args(hint) if isinstance(hint, types.UnionType) else [hint]:
        origin = typing.get_origin(kind) or kind
        is_table = dataclasses.is_dataclass(origin)
        if is_table and isinstance(value, Mapping):
            return from_mapping(kind, value, source)
        if origin is tuple and isinstance(value, list | tuple):
            return tuple(_convert(typing.get_args(kind)[0], item, key, source) for item in value)
        if type(value) is origin:
            return value
        if type(value) in (int, float) and origin in (int, float) and float(value).is_integer():
            return origin(value)
        if origin is not types.NoneType:
            names.append("table" if is_table else origin.__name__.replace("tuple", "list"))
    raise InputError(f"{source}: {key} must be of type {' or '.join(names)}, not {value!r}.")


def as_key(written: str) -> str:
    return written.lower().replace("-", "_").replace("++", "_plus_plus")
