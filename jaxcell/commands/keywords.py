"""Keywords that several commands share are typed once, and shown by each."""

import inspect
from collections.abc import Callable


def with_keywords_of[Function: Callable](source: Callable) -> Callable[[Function], Function]:
    """In the signature that `help` and notebooks show, they stand in for `**options`."""

    def decorate(function: Function) -> Function:
        own, shared = inspect.signature(function), inspect.signature(source).parameters.values()
        keywords = [each for each in shared if each.kind == each.KEYWORD_ONLY]
        parameters = [*list(own.parameters.values())[:-1], *keywords]
        vars(function)["__signature__"] = own.replace(parameters=parameters)
        return function

    return decorate
