"""Reading a run folder. Nothing here writes, executes, or looks outside the folder."""

import hashlib
import os
from dataclasses import is_dataclass
from functools import cached_property
from math import inf
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from safetensors import SafetensorError
from safetensors.torch import load
from torch import Tensor

from torchcaps.data import SPLITS, DataOptions, Split
from torchcaps.data.paths import as_path
from torchcaps.errors import TorchcapsError, option
from torchcaps.kinds import Kind, Preprocessing, kind_named
from torchcaps.models import Model, ModelSpec
from torchcaps.models.memory import check_room, outline
from torchcaps.models.pretrained import ENCODER_FILE, Encoder
from torchcaps.runs.checkpoint import Checkpoint, TrainingState, check_state
from torchcaps.runs.config import RunConfig
from torchcaps.runs.errors import damaged
from torchcaps.runs.files import check_plain, read_file
from torchcaps.runs.restoring import check_weights, restore_spec
from torchcaps.runs.schema import check_fields
from torchcaps.runs.tensors import read_tensors
from torchcaps.tasks import SeveralLabels, task_of
from torchcaps.validation import as_json

CONFIG = "config.json"
SPLIT = "split.safetensors"
CHECKPOINT = "checkpoint.safetensors"
MODEL = "model.safetensors"
HISTORY = "history.csv"
FINDINGS = "findings.json"
FAMILIARITY = "familiarity.safetensors"
PAGE = "explain.html"
CARD = "README.md"
SEEN = "seen"
_Weights = dict[str, Tensor]


class Published(NamedTuple):
    """The content of model.safetensors: the best epoch so far."""

    weights: dict[str, Tensor]
    thresholds: list[float] | None
    finished: bool
    calibration: dict[str, Any] | None


class Run:
    """A run folder whose config has been read and checked."""

    has_folder = True

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = as_path(path, "The run")
        if check_plain(self.path / CONFIG) is None:
            problem = f"has no {CONFIG}" if self.path.exists() else "does not exist"
            raise TorchcapsError(
                f"{self.path} is not a run folder: it {problem}. Give the folder that `torchcaps "
                f"train` wrote (its {option('out')})."
            )
        self.config = RunConfig.from_json(read_file(self.path / CONFIG), self.path / CONFIG)
        self.task = task_of(self.config).restored(self.config.task_settings)

    def default_page(self) -> Path:
        """In the run's folder, unless it has none, or lies in the hub's cache."""
        own = self.has_folder and not (self.path / CONFIG).is_symlink()
        return self.path / PAGE if own else Path(PAGE)

    def data_options(self) -> DataOptions:
        stored, path = self.config.data_options, self.path / CONFIG
        check_fields(stored, DataOptions, path)
        try:
            return DataOptions(**stored)
        except TorchcapsError as error:
            raise damaged(path, error) from error

    @cached_property
    def kind(self) -> Kind:
        config = self.config
        return kind_named(config.kind, pretrained=ENCODER_FILE in config.files, task=config.task)

    @cached_property
    def model_spec(self) -> ModelSpec:
        return restore_spec(self.config, self.path / CONFIG)

    def preprocessing(self) -> Preprocessing:
        return self._preprocessing

    @cached_property
    def _preprocessing(self) -> Preprocessing:
        check_plain(self.path / ENCODER_FILE)
        files = {name: self.file(name) for name in self.config.files if name != ENCODER_FILE}
        settings, restored = self.config.preprocessing, self.kind.preprocessing
        if is_dataclass(schema := restored.schema or restored):
            check_fields(settings, schema, self.path / CONFIG)
        try:
            return restored.restore(settings, files)
        except TorchcapsError:
            raise
        except (KeyError, ValueError) as error:
            raise damaged(self.path / CONFIG, f"preprocessing: {error}") from error

    def _encoder(self) -> dict[str, Tensor]:
        """The pretrained weights of the run's backbone."""
        try:
            return load(self.file(ENCODER_FILE))
        except (SafetensorError, KeyError, RuntimeError) as error:
            raise damaged(self.path / ENCODER_FILE, error) from error

    def file(self, name: str) -> bytes:
        """The content of one of the files that the config lists."""
        content = read_file(self.path / name)
        if name.endswith(".txt") and self._differs(name, content):
            content = content.replace(b"\r\n", b"\n")  # Git on Windows changes the line ends.
        if self._differs(name, content):
            raise damaged(self.path / name, "its content does not match its checksum")
        return content

    def _differs(self, name: str, content: bytes) -> bool:
        return hashlib.sha256(content).hexdigest() != self.config.files.get(name)

    def split(self, examples: int | None = None) -> Split:
        """The indices of each split, checked against the number of `examples` in the data."""
        tensors, _ = read_tensors(self.path / SPLIT, self.config)
        tensors.pop(SEEN, None)
        if not tensors:
            raise TorchcapsError(f"{self.path} was saved without its split. Give it other data.")
        layouts = {(tensor.dtype, tensor.ndim) for tensor in tensors.values()}
        if set(tensors) != set(SPLITS) or layouts != {(torch.int64, 1)}:
            raise damaged(self.path / SPLIT, "it holds no split")
        indices = torch.cat(list(tensors.values()))
        if not len(tensors["train"]) or indices.min() < 0 or indices.max() >= (examples or inf):
            raise damaged(self.path / SPLIT, "it does not fit the data")
        return {name: tensors[name].numpy() for name in SPLITS}

    def seen(self) -> np.ndarray:
        """The `Dataset.digests` of the training examples. Empty if the run does not keep them."""
        digests = None
        if check_plain(self.path / SPLIT) is not None:
            digests = read_tensors(self.path / SPLIT, self.config)[0].get(SEEN)
        if digests is None or digests.dtype != torch.int64:
            return np.empty(0, np.uint64)
        return digests.numpy().ravel().view(np.uint64)

    def checkpoint(self) -> Checkpoint | None:
        """The last checkpoint, or None if the run stopped before its first."""
        path = self.path / CHECKPOINT
        if check_plain(path) is None and check_plain(self.path / MODEL) is None:
            return None
        tensors, notes = read_tensors(path, self.config)
        check_fields(notes, TrainingState, path)
        try:
            checkpoint = Checkpoint.unflatten(tensors, notes)
        except KeyError as error:
            raise damaged(path, "it holds no checkpoint") from error
        check_state(checkpoint.state, self.task, path)
        self._checked(checkpoint.state.calibration, CHECKPOINT)
        return checkpoint

    def published(self) -> Published:
        """The best epoch so far, and whether training has finished."""
        if check_plain(self.path / MODEL) is None:
            raise TorchcapsError(
                f"{self.path} has no {MODEL}: training stopped early, or the file was removed. "
                f"Train again with {option('resume', True)}."
            )
        weights, notes = read_tensors(self.path / MODEL, self.config)
        thresholds = notes.get("thresholds")
        fit = isinstance(self.task, SeveralLabels) and self.task.accepts_thresholds(thresholds)
        if thresholds is not None and not fit:
            raise damaged(self.path / MODEL, "its thresholds do not fit the labels")
        calibration = self._checked(notes.get("calibration"), MODEL)
        return Published(weights, thresholds, bool(notes.get("finished")), calibration)

    def model(self, weights: dict[str, Tensor]) -> Model:
        """The run's model with these weights, in evaluation mode."""
        spec = self.model_spec
        frozen = spec.model_class.takes_backbone and not spec.arguments["finetune"]
        encoder = self._encoder() if frozen else None
        self._check_model(weights, encoder)
        with torch.random.fork_rng(devices=[]):
            model = spec.build()
        if encoder is not None:
            model.load_encoder(encoder)
        model.load_state_dict(weights)
        for module in model.eval().children():
            if isinstance(module, Encoder):
                try:
                    module.try_out()
                except TorchcapsError as error:
                    raise damaged(self.path / CONFIG, error) from error
        return model

    def check_fresh_model(self) -> None:
        """Raise unless a fresh model can be built, for a run that has no weights yet."""
        pretrained = self.model_spec.model_class.takes_backbone
        self._check_model(None, self._encoder() if pretrained else None)

    def _check_model(self, weights: _Weights | None, encoder: _Weights | None) -> None:
        """Raise unless the model fits its labels, its inputs, the weights given, and the memory.

        Nothing is allocated, so a model that passes takes no more room than its files do.
        """
        config, path = self.config, self.path / CONFIG
        arguments, constructor = self.model_spec.arguments, self.model_spec.model_class
        expected = {"num_classes": len(self.task.outputs), "input_shape": None}
        for key, value in (expected | self.preprocessing().model_arguments()).items():
            if key in arguments and as_json(arguments[key]) != as_json(value):
                raise damaged(path, f"the model's {key} does not fit its labels or preprocessing")
        try:
            sketch = outline(config.model, constructor, arguments)
        except Exception as error:  # Torch refuses absurd sizes with errors of many types.
            raise damaged(path, error) from error
        network: Any = sketch.encoder if constructor.takes_backbone else sketch
        if not self.kind.is_read_by(network):
            raise damaged(path, f"its model does not read {config.kind} input")
        if weights is not None:
            check_weights(weights, sketch.state_dict(), self.path)
        if encoder is not None:
            check_weights(encoder, network.state_dict(), self.path)
        try:
            check_room(config.model, sketch, arguments, batch_size=1, training=False)
        except TorchcapsError as error:
            raise TorchcapsError(f"Cannot load {self.path}: {error}") from error

    def _checked(self, calibration: Any, name: str) -> dict[str, Any] | None:
        if calibration is not None and not self.task.accepts_calibration(calibration):
            raise damaged(self.path / name, "its calibration is not valid")
        return calibration
