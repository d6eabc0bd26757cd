"""The folders that torchcaps keeps for each user."""

import os
import stat
import tempfile
from contextlib import suppress
from pathlib import Path

from platformdirs import user_cache_path, user_state_path


def cache_folder() -> Path:
    """Where downloads are kept."""
    return _or_temporary(user_cache_path("torchcaps"))


def state_folder() -> Path:
    """Where the checksums of written files are kept."""
    return _or_temporary(user_state_path("torchcaps"))


def _or_temporary(usual: Path) -> Path:
    """This folder; or a private temporary one, where it cannot be made.

    One that exists is kept even if it is read-only: an image may have been built with data.
    """
    nearest = next((path for path in (usual, *usual.parents) if os.path.lexists(path)), usual)
    if nearest == usual or os.access(nearest, os.W_OK | os.X_OK) or not hasattr(os, "geteuid"):
        return usual
    with suppress(OSError):
        private = Path(tempfile.gettempdir(), f"torchcaps-{os.geteuid()}")
        private.mkdir(mode=0o700, exist_ok=True)
        # Anyone can guess the name, and could have put a folder or a link there first.
        found = private.lstat()
        if (
            found.st_uid == os.geteuid()
            and stat.S_ISDIR(found.st_mode)
            and not found.st_mode & 0o77
        ):
            return private
    return usual
