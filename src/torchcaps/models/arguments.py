"""Checks model arguments, which come from users and files, against a constructor's signature."""

import difflib
import inspect
import math
from collections.abc import Mapping, Sequence
from numbers import Integral, Real
from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin

from torchcaps.errors import TorchcapsError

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
        except TypeError:
            raise TorchcapsError(
                f"{name}'s {key} must be {_described(parameter.annotation)}; got {value!r}"
            ) from None
    return bound


def _converted(value: Any, kind: Any) -> Any:
    origin, options = get_origin(kind), get_args(kind)
    if origin in (Union, UnionType):  # always `something | None`
        return None if value is None else _converted(value, options[0])
    if origin is Sequence:
        items = value if isinstance(value, list | tuple) else [value]
        return [_converted(item, options[0]) for item in items]
    if origin is Literal and value in options:
        return value
    if kind is bool and isinstance(value, Integral) and value in (0, 1):
        return bool(value)
    if kind is int and isinstance(value, Integral) and not isinstance(value, bool):
        return int(value)
    if kind is float and isinstance(value, Real) and math.isfinite(value):
        return float(value)
    if kind is dict and isinstance(value, Mapping):
        return dict(value)
    raise TypeError


def _described(kind: Any) -> str:
    origin, options = get_origin(kind), get_args(kind)
    if origin is Sequence:
        return f"a list, each item {_described(options[0])}"
    if origin is Literal:
        return f"one of {', '.join(options)}"
    return " or ".join(map(_described, options)) if options else _NAMES[kind]
