"""Paths as users give them."""

import os
from pathlib import Path

from torchcaps.errors import TorchcapsError, reporting


def as_path(value: object, role: str) -> Path:
    """A path with `~` expanded. `role` names it in the error if it is none."""
    if not isinstance(value, str | os.PathLike):
        raise TorchcapsError(f"{role} must be a name or a path; got {type(value).__name__}.")
    # Unlike Path.expanduser, this lets a file be called ~draft.png.
    path = Path(os.path.expanduser(value))  # noqa: PTH111
    with reporting(f"Cannot reach {path}"):  # Too long a name, or a parent that may not be entered.
        path.exists()
    return path
