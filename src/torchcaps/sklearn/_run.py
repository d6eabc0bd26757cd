"""A run folder that is kept in memory."""

import os
import shutil
import weakref
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp
from typing import Self

import torch

from torchcaps.inference import Predictor, load
from torchcaps.runs import Run


class KeptRun:
    """The files of a finished run by name, and the classifier in them once it is needed."""

    def __init__(self, files: dict[str, bytes]) -> None:
        self.files = files
        self._classifier: Predictor | None = None
        self._device: str | torch.device | None = None

    @classmethod
    def of(cls, classifier: Predictor, device: str | torch.device | None) -> Self:
        paths = (path for path in classifier.run.path.iterdir() if not path.name.startswith("."))
        kept = cls({path.name: path.read_bytes() for path in paths})
        kept._classifier, kept._device = classifier, device
        return kept

    def classifier(self, device: str | torch.device | None) -> Predictor:
        """The classifier, on a device as `--device` names it."""
        if self._classifier is None or device != self._device:
            with TemporaryDirectory(prefix="torchcaps-") as folder:
                self._classifier, self._device = load(self._unpack(folder), device=device), device
        return self._classifier

    def with_folder(self, device: str | torch.device | None) -> Predictor:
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
        for name, content in self.files.items():
            Path(folder, name).write_bytes(content)
        return folder
