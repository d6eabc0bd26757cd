"""Writing a file so that it appears whole or not at all."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from torchcaps.errors import TorchcapsError, option


@contextmanager
def staged(path: Path) -> Iterator[Path]:
    """A scratch file that becomes `path` if the block succeeds. Files beside it move with it.

    A link is followed, and a file that was private stays so. After a failure, which may be an
    OSError, nothing is left behind: not even the folders that were made for it.
    """
    target = Path(os.path.realpath(path))
    made = [folder for folder in target.parents if not os.path.lexists(folder)]
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(prefix=".torchcaps-", dir=target.parent) as scratch:
            yield Path(scratch, target.name)
            # The file itself goes last, so that it never refers to one that is not there yet.
            for file in sorted(Path(scratch).iterdir(), key=lambda file: file.name == target.name):
                flush(file)
                with suppress(OSError):
                    shutil.copymode(target, file)
                file.replace(target.with_name(file.name))
    finally:
        for folder in made:
            with suppress(OSError):  # It holds the result.
                folder.rmdir()


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Within it, a failure to write the file that the option `out` names is the user's to mend."""
    try:
        yield
    except OSError as error:
        raise TorchcapsError(
            f"Cannot write {path}: {error.strerror or error}. Free some space, close the file in "
            f"other programs, or choose another {option('out')}."
        ) from error


def flush(path: Path) -> None:
    """Put a file's content on the disk, where a rename cannot overtake it."""
    with path.open("rb+") as file:
        os.fsync(file.fileno())
