"""Where an export may go, without harm to what is there."""

import os
from pathlib import Path

from torchcaps.errors import TorchcapsError, option
from torchcaps.runs import Run
from torchcaps.runs.folder import CHECKPOINT, CONFIG, HISTORY, MODEL, PAGE, SPLIT


def check_destination(path: Path, run: Run) -> None:
    """Raise unless `path` is free, an empty file or an .onnx file, and no file of the run."""
    target = Path(os.path.realpath(path))
    names = (CONFIG, SPLIT, CHECKPOINT, MODEL, HISTORY, PAGE, *run.config.files)
    if any(target == Path(os.path.realpath(run.path / name)) for name in names):
        raise TorchcapsError(
            f"{path} belongs to the run. Choose another {option('out')}, such as model.onnx."
        )
    if target.is_dir():
        raise TorchcapsError(
            f"{path} is a folder. {option('out')} must be a file, such as model.onnx."
        )
    replaceable = target.is_file() and (
        target.suffix.lower() == ".onnx" or not target.stat().st_size
    )
    if os.path.lexists(path) and not replaceable:
        raise TorchcapsError(
            f"{path} exists, and only an .onnx file is replaced. Choose another {option('out')}."
        )
