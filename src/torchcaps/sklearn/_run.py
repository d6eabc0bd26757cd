"""A run folder that is kept in memory."""

import os
import shutil
import weakref
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp
from typing import Any

import torch

from torchcaps.inference import Classifier, load
from torchcaps.runs import Run


class KeptRun:
    """The files of a finished run, and the classifier in them.

    A pickle holds only the files. It thus needs no folder and no GPU, and its weights and
    preprocessing are in the format that every later release reads.
    """

    def __init__(self, classifier: Classifier, device: str | torch.device | None) -> None:
        files = [path for path in classifier.run.path.iterdir() if not path.name.startswith(".")]
        self._files = {path.name: path.read_bytes() for path in files}
        self._device = device
        self._classifier: Classifier | None = classifier

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_classifier": None}

    def classifier(self, device: str | torch.device | None) -> Classifier:
        """The classifier, on a device as `--device` names it."""
        if self._classifier is None or device != self._device:
            with TemporaryDirectory(prefix="torchcaps-") as folder:
                self._classifier, self._device = load(self._unpack(folder), device=device), device
        return self._classifier

    def with_folder(self, device: str | torch.device | None) -> Classifier:
        """The classifier, with a temporary run folder for as long as it lives."""
        classifier = self.classifier(device)
        if not classifier.run.path.exists():
            classifier.run = Run(self._unpack(mkdtemp(prefix="torchcaps-")))
            weakref.finalize(classifier, shutil.rmtree, classifier.run.path, ignore_errors=True)
        return classifier

    def save(self, path: str | os.PathLike[str], *, overwrite: bool) -> None:
        with TemporaryDirectory(prefix="torchcaps-") as folder:
            load(self._unpack(folder)).save(path, overwrite=overwrite)

    def _unpack(self, folder: str) -> str:
        for name, content in self._files.items():
            Path(folder, name).write_bytes(content)
        return folder
