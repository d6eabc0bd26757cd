"""A run folder that is kept in memory."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import torch

from torchcaps.inference import Classifier, load
from torchcaps.runs import Run, RunWriter
from torchcaps.runs.folder import SEEN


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
            with self._unpacked() as folder:
                self._classifier, self._device = load(folder, device=device), device
        return self._classifier

    def save(self, path: str | os.PathLike[str], *, overwrite: bool) -> None:
        """Write it as training would have: whole or not at all, and over nobody's files."""
        with self._unpacked() as folder, RunWriter(path) as writer:
            run = Run(folder)
            checkpoint = run.checkpoint()
            assert checkpoint is not None
            files = {name: run.file(name) for name in run.config.files}
            split = {**run.split(), SEEN: run.seen().view(np.int64)}
            writer.start(run.config, split, files, overwrite=overwrite)
            writer.save(run.config, checkpoint)
            writer.publish(run.config, checkpoint)

    @contextmanager
    def _unpacked(self) -> Iterator[Path]:
        with TemporaryDirectory(prefix="torchcaps-") as folder:
            for name, content in self._files.items():
                Path(folder, name).write_bytes(content)
            yield Path(folder)
