"""Where downloads are kept."""

import os
import stat
import tempfile
from contextlib import suppress
from pathlib import Path

from platformdirs import user_cache_path


def cache_folder() -> Path:
    """The user's cache; or a private temporary folder, where the cache cannot be made.

    A cache that exists is kept even if it is read-only: an image may have been built with data.
    """
    usual = user_cache_path("torchcaps")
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
