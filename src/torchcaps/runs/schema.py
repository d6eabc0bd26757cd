"""Checks stored JSON against annotations. Anyone can compute a checksum, so it proves no sense."""

import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import MISSING, fields, is_dataclass
from numbers import Integral
from pathlib import Path
from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin, get_type_hints

from torchcaps.runs.errors import damaged, too_new

_MAX_DEPTH = 16


def parse(text: str | bytes) -> Any:
    """JSON that is shallow enough for any recursion over it. Raises ValueError."""
    try:
        content = json.loads(text)
    except RecursionError:
        raise ValueError("it is nested too deeply") from None
    level = [content]
    for _ in range(_MAX_DEPTH):
        groups = (one.values() if isinstance(one, dict) else one for one in level if _nests(one))
        level = [member for group in groups for member in group if _nests(member)]
    if level:
        raise ValueError("it is nested too deeply")
    return content


def _nests(value: Any) -> bool:
    return isinstance(value, dict | list)


def check_fields(stored: Mapping[str, Any], cls: Any, path: Path, **own_kinds: Any) -> None:
    """Raise unless the dataclass `cls` can be built from `stored`, which comes from `path`.

    A field with a default may be absent: the run is older than the field. `own_kinds` replace
    annotations.
    """
    kinds = get_type_hints(cls) | own_kinds
    if unknown := stored.keys() - {field.name for field in fields(cls)}:
        raise too_new(path, f"the setting {min(unknown)!r}")
    for field in fields(cls):
        if field.default is field.default_factory is MISSING or field.name in stored:
            check_values(stored, {field.name: kinds[field.name]}, path)


def check_values(stored: Mapping[str, Any], kinds: Mapping[str, Any], path: Path) -> None:
    """Raise unless `stored` has each key of `kinds`, with a value of that type."""
    for key, kind in kinds.items():
        if key not in stored or not conforms(stored[key], kind):
            raise damaged(path, f"{key!r} is missing or of the wrong type")
        if is_dataclass(kind):
            check_fields(stored[key], kind, path)


def conforms(value: Any, kind: Any) -> bool:
    """Whether a value from JSON is of the annotated type. Numbers must be finite.

    A whole number must fit 64 bits, unless its type is `Integral`.

    Example:
        >>> conforms([0, 0.5], tuple[float, float]), conforms([True], list[int] | None)
        (True, False)
    """
    origin, options = get_origin(kind), get_args(kind)
    if origin in (Union, UnionType):
        return any(conforms(value, option) for option in options)
    if origin is Literal:
        return value in options
    if origin is tuple and options[-1] is not ...:
        fits = isinstance(value, list) and len(value) == len(options)
        return fits and all(map(conforms, value, options))
    if origin in (list, tuple, Sequence):
        return isinstance(value, list) and all(conforms(one, options[0]) for one in value)
    if origin in (dict, Mapping):
        return isinstance(value, dict) and all(conforms(one, options[1]) for one in value.values())
    if kind is float and type(value) is float:
        return math.isfinite(value)
    if kind is Integral:
        return type(value) is int
    if kind in (int, float):
        return type(value) is int and abs(value) < 2**64
    if kind in (str, bool, NoneType):
        return type(value) is kind
    return isinstance(value, dict) if is_dataclass(kind) else True
