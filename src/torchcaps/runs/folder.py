"""Reading a run folder. Nothing here writes, executes, or looks outside the folder."""

import hashlib
import os
from typing import Any, NamedTuple

import torch
from safetensors import SafetensorError
from safetensors.torch import load
from torch import Tensor

from torchcaps.data import PREPROCESSINGS, SPLITS, DataOptions, Preprocessing, Split
from torchcaps.data.paths import as_path
from torchcaps.data.pretrained import ENCODER_FILE, SubwordPreprocessing
from torchcaps.errors import TorchcapsError
from torchcaps.models import Model, create_model, resolve_arguments
from torchcaps.runs.checkpoint import Checkpoint, is_calibration
from torchcaps.runs.config import RunConfig, damaged
from torchcaps.runs.tensors import read_tensors

CONFIG = "config.json"
SPLIT = "split.safetensors"
CHECKPOINT = "checkpoint.safetensors"
MODEL = "model.safetensors"
HISTORY = "history.csv"
PAGE = "explain.html"


class Published(NamedTuple):
    """The content of model.safetensors: the best epoch so far."""

    weights: dict[str, Tensor]
    thresholds: list[float] | None
    finished: bool
    calibration: dict[str, Any] | None


class Run:
    """A run folder whose config has been read and checked."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = as_path(path, "The run")
        if not (self.path / CONFIG).is_file():
            problem = f"has no {CONFIG}" if self.path.exists() else "does not exist"
            raise TorchcapsError(
                f"{self.path} is not a run folder: it {problem}. "
                "Give the folder that `torchcaps train` wrote (its --out)."
            )
        self.config = RunConfig.from_json(self._read(CONFIG), self.path / CONFIG)

    def data_options(self) -> DataOptions:
        try:
            return DataOptions(**self.config.data_options)
        except TypeError as error:
            raise damaged(self.path / CONFIG, error) from error

    def preprocessing(self) -> Preprocessing:
        if self.config.kind not in PREPROCESSINGS:
            raise TorchcapsError(
                f"{self.path} takes {self.config.kind} input, which this torchcaps does not "
                "know. Upgrade torchcaps."
            )
        files = {name: self.file(name) for name in self.config.files if name != ENCODER_FILE}
        settings = self.config.preprocessing
        subwords = settings.get("tokeniser") == SubwordPreprocessing.TOKENISER
        kind = SubwordPreprocessing if subwords else PREPROCESSINGS[self.config.kind]
        try:
            return kind.restore(settings, files)
        except TorchcapsError:
            raise
        except (KeyError, TypeError, ValueError) as error:
            raise damaged(self.path / CONFIG, f"preprocessing: {error}") from error

    def file(self, name: str) -> bytes:
        """The content of one of the files that the config lists."""
        content = self._read(name)
        if hashlib.sha256(content).hexdigest() != self.config.files.get(name):
            raise damaged(self.path / name, "its content does not match its checksum")
        return content

    def split(self) -> Split:
        tensors, _ = read_tensors(self.path / SPLIT, self.config)
        if set(tensors) != set(SPLITS):
            raise damaged(self.path / SPLIT, "it holds no split")
        return {name: tensors[name].numpy() for name in SPLITS}

    def checkpoint(self) -> Checkpoint | None:
        """The last checkpoint, or None if the run stopped before its first."""
        path = self.path / CHECKPOINT
        if not path.exists() and not (self.path / MODEL).exists():
            return None
        try:
            checkpoint = Checkpoint.unflatten(*read_tensors(path, self.config))
        except (KeyError, TypeError) as error:
            raise damaged(path, "it holds no checkpoint") from error
        self._checked(checkpoint.state.calibration, CHECKPOINT)
        return checkpoint

    def has_finished(self) -> bool:
        checkpoint = self.checkpoint()
        return checkpoint is not None and checkpoint.state.finished

    def published(self) -> Published:
        """The best epoch so far, and whether training has finished."""
        if not (self.path / MODEL).exists():
            raise TorchcapsError(
                f"{self.path} has no {MODEL}: training stopped early, or the file was removed. "
                "Repeat `torchcaps train` with --resume."
            )
        weights, notes = read_tensors(self.path / MODEL, self.config)
        thresholds = notes.get("thresholds")
        if thresholds is not None and not (
            isinstance(thresholds, list)
            and [type(value) for value in thresholds] == [float] * len(self.config.labels)
        ):
            raise damaged(self.path / MODEL, "its thresholds do not fit the labels")
        calibration = self._checked(notes.get("calibration"), MODEL)
        return Published(weights, thresholds, bool(notes.get("finished")), calibration)

    def model(self, weights: dict[str, Tensor]) -> Model:
        """The run's model with these weights, in evaluation mode."""
        # Resolving first refuses `backbone`, with which `create_model` would look outside.
        arguments = resolve_arguments(self.config.model, self.config.arguments)
        with torch.random.fork_rng(devices=[]):
            model = create_model(self.config.model, **arguments)
        try:
            if model.takes_backbone and not arguments["finetune"]:
                model.load_encoder(load(self.file(ENCODER_FILE)))
            model.load_state_dict(weights)
        except (RuntimeError, SafetensorError) as error:
            raise damaged(self.path, f"its weights do not fit the model in {CONFIG}") from error
        return model.eval()

    def _checked(self, calibration: Any, name: str) -> Any:
        if not is_calibration(calibration, len(self.config.labels), self.config.multi_label):
            raise damaged(self.path / name, "its calibration is not valid")
        return calibration

    def _read(self, name: str) -> bytes:
        path = self.path / name
        if not path.is_file():
            raise damaged(self.path, f"{name} is missing")
        try:
            return path.read_bytes()
        except OSError as error:
            raise TorchcapsError(f"Cannot read {path}: {error.strerror or error}.") from error
