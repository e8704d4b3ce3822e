"""Enforces jaxtyping's shapes, and no other annotation, on every call that a test makes."""

import inspect
import typing
from functools import wraps

from jaxtyping import AbstractArray


def is_shaped(kind):
    return isinstance(kind, type) and issubclass(kind, AbstractArray)


def checked(function):
    signature = inspect.signature(function)

    def check(value, annotation):
        kinds = typing.get_args(annotation) or [annotation]
        if typing.get_origin(annotation) is tuple and any(map(is_shaped, kinds)):
            for each, kind in zip(value, kinds, strict=True):
                check(each, kind)
        elif (shaped := tuple(filter(is_shaped, kinds))) and getattr(value, "ndim", 0):
            assert isinstance(value, shaped), f"{value.dtype}{value.shape} is not {annotation}"

    @wraps(function)
    def call(*arguments, **keywords):
        for name, value in signature.bind(*arguments, **keywords).arguments.items():
            check(value, signature.parameters[name].annotation)
        check(result := function(*arguments, **keywords), signature.return_annotation)
        return result

    return call
