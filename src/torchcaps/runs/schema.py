"""Checks stored JSON against annotations. Anyone can compute a checksum, so it proves no sense."""

import json
from collections.abc import Mapping
from dataclasses import MISSING, fields, is_dataclass
from pathlib import Path
from typing import Any, get_type_hints

from torchcaps.runs.errors import damaged, too_new
from torchcaps.validation import conforms

_MAX_DEPTH = 16


def parse(text: str | bytes) -> Any:
    """JSON that is shallow enough for any recursion over it. Raises ValueError."""
    try:
        content = json.loads(text)
    except RecursionError:
        raise ValueError("it is nested too deeply") from None
    groups: list[Any] = [[content]]
    for _ in range(1 + _MAX_DEPTH):
        nested = (one for group in groups for one in group if isinstance(one, dict | list))
        groups = [one.values() if isinstance(one, dict) else one for one in nested]
    if groups:
        raise ValueError("it is nested too deeply")
    return content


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
