"""Reading a file of a run, which may come from anyone, without being led out of its folder."""

import os
import stat
from pathlib import Path

from torchcaps.errors import TorchcapsError, reporting
from torchcaps.memory import available_bytes
from torchcaps.runs.errors import damaged

MAX_TEXT_BYTES = 2**26
"""Of each file but the weights. Parsed, a text takes many times its size."""


def check_plain(path: Path) -> int | None:
    """The size of a plain file, or None if nothing is there. Anything else is refused.

    A link could lead anywhere, opening a pipe waits for ever, and a device has no end.
    """
    with reporting(f"Cannot read {path}"):
        try:
            status = _blob(path).lstat()
        except (FileNotFoundError, NotADirectoryError):
            return None
    if stat.S_ISLNK(status.st_mode):
        raise TorchcapsError(
            f"{path} is a link, and those in a run folder are not followed. If you trust where it "
            "leads, use a copy of the folder made with `cp -RL`."
        )
    if not stat.S_ISREG(status.st_mode):
        raise TorchcapsError(f"{path} is a folder, a pipe or a device, and not a file. Remove it.")
    return status.st_size


def _blob(path: Path) -> Path:
    """Where a link in the Hugging Face hub's cache leads, and any other path as it is.

    Such a link lies in REPOSITORY/snapshots/COMMIT. It may lead only into REPOSITORY/blobs, or on
    from there to the blobs that the cache's repositories share.
    """
    if not path.is_symlink():
        return path
    snapshots, target = (Path(os.path.realpath(one)) for one in (path.parent / "..", path))
    repository = snapshots.parent
    if snapshots.name != "snapshots" or not repository.name.startswith("models--"):
        return path
    shared = repository.parent / "blobs" / target.name[:2]
    return target if target.parent in (repository / "blobs", shared) else path


def check_readable(path: Path) -> None:
    """Raise unless `path` is a plain file that fits in memory."""
    size = check_plain(path)
    if size is None:
        raise damaged(path.parent, f"{path.name} is missing")
    if size <= MAX_TEXT_BYTES:
        return
    if path.suffix != ".safetensors":
        raise damaged(path, f"it is beyond the limit of {MAX_TEXT_BYTES // 2**20} MiB")
    if 2 * size > (available := available_bytes()):  # As it is read, and in the model.
        raise TorchcapsError(
            f"{path} needs about {2 * size / 1e9:,.1f} GB of memory, but {available / 1e9:,.1f} GB "
            "are free. Close other programs, or use a larger machine."
        )


def read_file(path: Path) -> bytes:
    """The content of a plain file."""
    check_readable(path)
    with reporting(f"Cannot read {path}"):
        return path.read_bytes()
