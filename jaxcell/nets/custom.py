"""A user's own Flax module: how it is called, and how a model's card names it."""

import dataclasses
import importlib
import inspect
import json
import os
import sys
from typing import Any

import jax
import numpy as np
from flax import linen as nn

from jaxcell._core import InputError, Shape, times
from jaxcell.nets.convolution import Images, Inside, Logits, map_shape, masked_planes


class CustomModule(nn.Module):
    """Calls `inner` on (batch, *space, channels), and with `train` if it takes that."""

    inner: nn.Module

    def __call__(self, images: Images, inside: Inside | None = None, train: bool = False) -> Logits:
        takes_train = "train" in inspect.signature(self.inner.__call__).parameters
        shape = map_shape(images, inside)
        x = masked_planes(images, inside)[0].reshape(*shape, -1)
        logits = self.inner(x, train=train) if takes_train else self.inner(x)
        if logits.shape not in ((*shape, 1), shape):
            raise ValueError(f"it returns the shape {logits.shape}")
        return logits.reshape(shape)


def check_module(module: Any, window: Shape, inputs: int) -> None:
    if not isinstance(module, nn.Module):
        raise InputError(f"{module!r} is not a flax.linen.Module. Give one, or a name, as arch.")
    try:
        hash(module)
        images, inside = np.zeros((1, *window, inputs), "f4"), np.ones((1, *window), bool)
        jax.eval_shape(CustomModule(module).init, jax.random.key(0), images, inside)
    except Exception as error:  # whatever the user's code raises
        raise InputError(
            f"{type(module).__name__} has to be hashable, and to turn images of 1 x "
            f"{times(window)} x {inputs} into a logit for each voxel, but: "
            f"{str(error).splitlines()[0]}"
        ) from error


def describe_module(module: nn.Module) -> tuple[str, str]:
    """`package.module:Class`, and as JSON the fields that differ from its defaults, if they can."""
    kind = type(module)
    fields = {
        field.name: getattr(module, field.name)
        for field in dataclasses.fields(module)
        if field.name not in ("parent", "name") and getattr(module, field.name) != field.default
    }
    try:
        text = json.dumps(fields)
    except TypeError:
        text = ""
    return f"{kind.__module__}:{kind.__qualname__}", text


def import_named(home: str) -> None:
    """Import a Python module that the user has named. It may lie in the working folder."""
    sys.path.append(os.getcwd())
    try:
        importlib.import_module(home)
    except (ImportError, TypeError, ValueError) as error:
        raise InputError(f"Cannot import {home}: {error}.") from error
    finally:
        sys.path.pop()


def import_and_build(name: str) -> nn.Module:
    import_named(name.partition(":")[0])
    return imported_module(name)


def imported_module(name: str, fields: str = "{}") -> nn.Module:
    """Build a class that is imported already. A model's card never gets code imported."""
    home, _, title = name.partition(":")
    kind = getattr(sys.modules.get(home), title, None)
    if home not in sys.modules and fields:
        raise InputError(
            f"The network is {name}, which jaxcell does not import unasked. If you trust it, "
            f"run `jaxcell --import {home} COMMAND ...`, or import {home} in Python first."
        )
    if not (isinstance(kind, type) and issubclass(kind, nn.Module) and fields):
        raise InputError(
            f"{name} is not a flax.linen.Module that jaxcell can build by name. In Python, "
            "give the module itself: train(..., arch=module) or load_model(path, module)."
        )
    try:
        return kind(**{key: _frozen(value) for key, value in json.loads(fields).items()})
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} cannot be built from the fields {fields}: {error}") from error


def _frozen(value: Any) -> Any:
    return tuple(map(_frozen, value)) if isinstance(value, list) else value
