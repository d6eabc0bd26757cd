"""Checks model arguments, which come from users and files, against a constructor's signature."""

import difflib
import inspect
from collections.abc import Mapping, Sequence
from contextlib import suppress
from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin

from torchcaps.errors import TorchcapsError
from torchcaps.models.recipe import Recipe
from torchcaps.validation import as_json, convert

_NAMES = {
    int: "a whole number",
    float: "a number",
    bool: "true or false",
    str: "text",
    dict: "a dict",
    NoneType: "null",
    Any: "a value that JSON can hold",
}
_Parameter = inspect.Parameter


def parameters_of(constructor: type) -> dict[str, _Parameter]:
    """Those that a run can store. One whose default JSON cannot hold always keeps that default.

    A constructor with `**keywords` is taken to pass them on, and so has those of its base too.
    """
    try:
        signature = inspect.signature(constructor, eval_str=True)
    except NameError:  # An annotation names what is imported for type checkers only.
        signature = inspect.signature(constructor)
    found: dict[str, _Parameter] = {}
    for key, one in signature.parameters.items():
        if one.kind is one.VAR_KEYWORD and constructor.__base__ not in (None, object):
            found = parameters_of(constructor.__bases__[0]) | found
        elif one.kind in (one.POSITIONAL_OR_KEYWORD, one.KEYWORD_ONLY):
            with suppress(TypeError):
                as_json(None if one.default is one.empty else one.default)
                found[key] = one
    return found


def bind(name: str, constructor: type, arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Every argument of `constructor` that is given or has a default, as JSON can hold it."""
    parameters = parameters_of(constructor)
    for key in arguments:
        if key not in parameters:
            near = difflib.get_close_matches(str(key), parameters, n=1)
            if key in inspect.signature(Recipe).parameters:
                near = [f"recipe.{key}"]
            raise TorchcapsError(
                f"{name} has no argument {key!r}{f' (did you mean {near[0]}?)' if near else ''}. "
                f"It takes: {', '.join(parameters)}"
            )
    values = {key: arguments.get(key, one.default) for key, one in parameters.items()}
    return {
        key: bind_one(name, parameters[key], value)
        for key, value in values.items()
        if value is not _Parameter.empty
    }


def bind_one(name: str, parameter: _Parameter, value: Any) -> Any:
    """`value` as the type of one of the model's parameters."""
    annotation = _annotation(parameter)
    try:
        return _converted(value, annotation)
    except (TypeError, ValueError):
        raise TorchcapsError(
            f"{name}'s {parameter.name} must be {_described(annotation)}; got {value!r}"
        ) from None


def check_complete(name: str, constructor: type, arguments: Mapping[str, Any]) -> None:
    """Raise unless the result of `bind` is enough to build the model."""
    for key in parameters_of(constructor):
        if key not in arguments:
            raise TorchcapsError(f"{name} needs the argument {key}")


def _annotation(parameter: _Parameter) -> Any:
    annotation = parameter.annotation
    if annotation is parameter.empty or isinstance(annotation, str):
        is_tuple = parameter.name == "input_shape" or isinstance(parameter.default, tuple)
        return tuple if is_tuple else Any
    return annotation | None if parameter.default is None else annotation


def _converted(value: Any, annotation: Any) -> Any:
    try:
        return convert(value, annotation)
    except ValueError:  # False may stand for 0.0, and one number for a list of one.
        meant = float(value) if annotation is float and isinstance(value, bool) else [value]
        return convert(meant, annotation)


def _described(annotation: Any) -> str:
    origin, options = get_origin(annotation), get_args(annotation)
    if origin in (Sequence, list):
        return f"a list, each item {_described(options[0])}"
    if origin is Literal:
        return f"one of {', '.join(map(str, options))}"
    if origin in (Union, UnionType):
        return " or ".join(map(_described, options))
    return _NAMES.get(annotation) or inspect.formatannotation(annotation)
