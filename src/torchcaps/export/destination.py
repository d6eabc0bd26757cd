"""Where an export may go, and how it gets there without harm to what is there."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from torchcaps.errors import TorchcapsError
from torchcaps.runs import Run
from torchcaps.runs.folder import CHECKPOINT, CONFIG, HISTORY, MODEL, PAGE, SPLIT


def check_destination(path: Path, run: Run) -> None:
    """Raise unless `path` is free, an empty file or an .onnx file, and no file of the run."""
    target = Path(os.path.realpath(path))
    names = (CONFIG, SPLIT, CHECKPOINT, MODEL, HISTORY, PAGE, *run.config.files)
    if any(target == Path(os.path.realpath(run.path / name)) for name in names):
        raise TorchcapsError(
            f"{path} belongs to the run. Choose another --out, such as model.onnx."
        )
    if target.is_dir():
        raise TorchcapsError(f"{path} is a folder. --out must be a file, such as model.onnx.")
    replaceable = target.is_file() and (
        target.suffix.lower() == ".onnx" or not target.stat().st_size
    )
    if os.path.lexists(path) and not replaceable:
        raise TorchcapsError(
            f"{path} exists, and only an .onnx file is replaced. Choose another --out."
        )


@contextmanager
def staged(path: Path) -> Iterator[Path]:
    """A scratch file that becomes `path` if the block succeeds. Files beside it move with it."""
    target = Path(os.path.realpath(path))
    made = [folder for folder in target.parents if not os.path.lexists(folder)]
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(prefix=".torchcaps-export-", dir=target.parent) as scratch:
            yield Path(scratch, target.name)
            # The graph goes last, so that it never points to weights that are not there yet.
            for file in sorted(Path(scratch).iterdir(), key=lambda file: file.name == target.name):
                with file.open("r+b") as content:
                    os.fsync(content.fileno())
                file.replace(target.with_name(file.name))
    except OSError as error:
        raise TorchcapsError(
            f"Cannot write {path}: {error.strerror or error}. Choose another --out."
        ) from error
    finally:
        for folder in made:
            with suppress(OSError):  # It holds the result.
                folder.rmdir()
