"""Checks model arguments, which come from users and files, against a constructor's signature."""

import difflib
import inspect
from collections.abc import Mapping, Sequence
from types import NoneType
from typing import Any, Literal, get_args, get_origin

from torchcaps.errors import TorchcapsError
from torchcaps.validation import convert

_NAMES = {
    int: "a whole number",
    float: "a number",
    bool: "true or false",
    dict: "a dict",
    NoneType: "null",
}


def argument_names(constructor: type) -> set[str]:
    return set(inspect.signature(constructor).parameters)


def bind(name: str, constructor: type, arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Every argument of `constructor`, given or default, as a value that JSON can hold."""
    parameters = inspect.signature(constructor).parameters
    for key in arguments:
        if key not in parameters:
            near = difflib.get_close_matches(str(key), parameters, n=1)
            raise TorchcapsError(
                f"{name} has no argument {key!r}{f' (did you mean {near[0]}?)' if near else ''}. "
                f"It takes: {', '.join(parameters)}"
            )
    bound = {}
    for key, parameter in parameters.items():
        value = arguments.get(key, parameter.default)
        if value is inspect.Parameter.empty:
            raise TorchcapsError(f"{name} needs the argument {key}")
        try:
            bound[key] = _converted(value, parameter.annotation)
        except (TypeError, ValueError):
            raise TorchcapsError(
                f"{name}'s {key} must be {_described(parameter.annotation)}; got {value!r}"
            ) from None
    return bound


def _converted(value: Any, annotation: Any) -> Any:
    try:
        return convert(value, annotation)
    except ValueError:  # False may stand for 0.0, and one number for a list of one.
        meant = float(value) if annotation is float and isinstance(value, bool) else [value]
        return convert(meant, annotation)


def _described(kind: Any) -> str:
    origin, options = get_origin(kind), get_args(kind)
    if origin is Sequence:
        return f"a list, each item {_described(options[0])}"
    if origin is Literal:
        return f"one of {', '.join(options)}"
    return " or ".join(map(_described, options)) if options else _NAMES[kind]
