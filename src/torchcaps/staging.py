"""Writing a file so that it appears whole or not at all, and replaces nothing of the user's.

A checksum of each file that `replacing` writes is kept in the user's state folder. So the files
stay ordinary, nothing lies beside them, and any edit makes a file the user's own.
"""

import hashlib
import os
import shutil
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory, TemporaryFile

from torchcaps.errors import TorchcapsError, option, reporting, warn
from torchcaps.user_folders import state_folder


@contextmanager
def replacing(path: Path, command: str, *, flag: str = "out") -> Iterator[Path]:
    """`staged`, for a path that the user named. It replaces only what `command` wrote, unchanged.

    Enter it before any long work, or call `check_replaceable` then. `flag` is the option that
    gave the path.
    """
    check_replaceable(path, command, flag=flag)
    with writing(path, flag), staged(path) as scratch:
        yield scratch
        for file in scratch.parent.iterdir():
            # The user may have saved a file there meanwhile.
            beside = Path(os.path.realpath(path)).with_name(file.name)
            check_replaceable(path if file == scratch else beside, command, flag=flag)
            _remember(_checksum(file, command))


def check_replaceable(path: Path, command: str, *, flag: str = "out") -> None:
    """Raise unless `path` can be written, and is free, empty or an unchanged file of `command`."""
    other = f"another {option(flag)}"
    with writing(path, flag):
        if os.path.lexists(path) and not path.is_file():
            found = "a folder" if path.is_dir() else "no plain file"
            raise TorchcapsError(f"{path} is {found}. Choose {other}.")
        if path.exists() and path.stat().st_size and not is_ours(path, command):
            raise TorchcapsError(
                f"{path} would be lost: `torchcaps {command}` did not write it on this machine, or "
                f"it has changed since. Move or delete it, or choose {other}."
            )
        folder = next(one for one in Path(os.path.realpath(path)).parents if one.exists())
        TemporaryFile(dir=folder).close()


def is_ours(path: Path, command: str) -> bool:
    """Whether this file holds just what `command` once wrote by `replacing`."""
    with suppress(OSError):
        checksum = _checksum(path, command)
        return checksum.encode() in _record(checksum).read_bytes()
    return False


def _checksum(path: Path, command: str) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, lambda: hashlib.sha256(command.encode())).hexdigest()


def _record(checksum: str) -> Path:
    """One of 256 lists, so that each stays short though every mask adds a line."""
    return state_folder() / "written" / checksum[:2]


def _remember(checksum: str) -> None:
    record = _record(checksum)
    try:
        record.parent.mkdir(parents=True, exist_ok=True)
        with record.open("a", encoding="ascii") as file:
            file.write(checksum + "\n")
    except OSError as error:
        warn(
            f"Cannot write to {record.parent}: {error.strerror}. So what is written now will not "
            "be recognised later, and must be deleted before it can be written again."
        )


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


def writing(path: Path, flag: str = "out") -> AbstractContextManager[None]:
    """Within it, a failure to write the file that the option `flag` names is the user's to mend."""
    fix = f"Free some space, close the file in other programs, or choose another {option(flag)}."
    return reporting(f"Cannot write {path}", fix)


def flush(path: Path) -> None:
    """Put a file's content on the disk, where a rename cannot overtake it."""
    with path.open("rb+") as file:
        os.fsync(file.fileno())
