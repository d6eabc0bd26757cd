"""Checks values from users and from files against type annotations."""

import json
import sys
from collections.abc import Mapping
from dataclasses import is_dataclass
from numbers import Integral
from types import UnionType
from typing import Annotated, Any, Union, get_args, get_origin, get_type_hints

import msgspec

from torchcaps.errors import TorchcapsError, option

_FINITE = Annotated[float, msgspec.Meta(ge=-sys.float_info.max, le=sys.float_info.max)]
_INT64 = Annotated[int, msgspec.Meta(ge=-(2**63), le=2**63 - 1)]

# Rules for options. The description completes "must be".
Name = Annotated[str, msgspec.Meta(description="a name")]
Switch = Annotated[bool, msgspec.Meta(description="True or False")]
# The bound is beyond any use, and small enough that products of counts fit 64 bits.
Count = Annotated[int, msgspec.Meta(ge=1, le=10**12, description="a whole number from 1 up")]
Positive = Annotated[
    float, msgspec.Meta(gt=0, le=sys.float_info.max, description="a number above 0")
]
Share = Annotated[float, msgspec.Meta(ge=0, lt=1, description="at least 0 and below 1")]


def check_options(options: Any) -> None:
    """Check each field of a dataclass that is annotated `Rule | None`, and make it plain."""
    for name, annotation in get_type_hints(type(options), include_extras=True).items():
        for rule in get_args(annotation):
            if get_origin(rule) is Annotated:
                object.__setattr__(options, name, check_option(name, getattr(options, name), rule))


def check_option(name: str, value: Any, rule: Any) -> Any:
    """The value as a plain one of the rule's type, or None."""
    kind, meta = get_args(rule)
    if isinstance(value, bool) and kind in (int, float):  # Such as val_fraction=False.
        value = int(value)
    try:
        return None if value is None else msgspec.convert(as_json(value), rule)
    except (TypeError, ValueError):
        too_large = kind is int and meta.le and isinstance(value, Integral) and value > meta.le
        wanted = f"at most {meta.le:,}" if too_large else meta.description
        raise TorchcapsError(f"{option(name)} must be {wanted}; got {value!r}.") from None


def as_json(value: Any) -> Any:
    """A value as it comes back from JSON. Raises TypeError for one that JSON cannot hold."""
    return json.loads(json.dumps(value, default=_plain))


def _plain(value: Any) -> Any:
    if hasattr(value, "tolist"):  # NumPy's numbers and arrays
        return value.tolist()
    if isinstance(value, Mapping):
        return dict(value)
    raise TypeError(f"JSON cannot hold a {type(value).__name__}")


def convert(value: Any, annotation: Any) -> Any:
    """A user's value as the annotated type. Raises ValueError or TypeError.

    Example:
        >>> convert(1, bool), convert((1, 2), list[float])
        (True, [1.0, 2.0])
    """
    return msgspec.convert(as_json(value), _replaced(annotation, {float: _FINITE}), strict=False)


def conforms(value: Any, annotation: Any) -> bool:
    """Whether a value from JSON is of the annotated type, as it is. Numbers must be finite.

    A whole number must fit 64 bits, unless its type is `Integral`. A dataclass is any dict.

    Example:
        >>> conforms([0, 0.5], tuple[float, float]), conforms([True], list[int] | None)
        (True, False)
    """
    try:
        msgspec.convert(value, _replaced(annotation, {float: _FINITE, int: _INT64, Integral: int}))
    except ValueError:
        return False
    return True


def _replaced(annotation: Any, types: Mapping[Any, Any]) -> Any:
    """The annotation, with `types` replaced at any depth."""
    if origin := get_origin(annotation):
        generic: Any = Union if origin is UnionType else origin
        return generic[tuple(_replaced(part, types) for part in get_args(annotation))]
    return dict if is_dataclass(annotation) else types.get(annotation, annotation)
