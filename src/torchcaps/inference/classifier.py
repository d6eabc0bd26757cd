"""A trained model together with its preprocessing and its labels."""

import os
import warnings
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any, Literal, NamedTuple, TypeVar

import numpy as np
import torch
from torch import Tensor
from tqdm import tqdm

from torchcaps.data import Item
from torchcaps.errors import TorchcapsError, TorchcapsWarning
from torchcaps.inference import metrics
from torchcaps.inference.device import choose_device
from torchcaps.inference.scoring import BATCH_SIZE, apply_model
from torchcaps.inference.selection import select
from torchcaps.models import Model
from torchcaps.runs import Run

_T = TypeVar("_T")
_Path = str | os.PathLike[str]


class Prediction(NamedTuple):
    """The answer for one input: a label and every class's score, or else an error."""

    input: str
    label: str | None = None
    scores: dict[str, float] | None = None
    error: str | None = None


class Classifier:
    """Classifies raw inputs. `torchcaps.train` and `torchcaps.load` return one.

    Its methods take several inputs or just one, and always answer with one entry per input.
    Images may be paths, PIL images, arrays or tensors, of any size.

    Attributes:
        labels: The class names, in the order of the scores.
        model: The PyTorch model, in evaluation mode.
        preprocessing: What turns raw inputs into the model's.
        run: The run folder that it came from.
    """

    def __init__(self, run: Run, model: Model) -> None:
        self.run = run
        self.model = model.eval()
        self.labels = list(run.config.labels)
        self.preprocessing = run.preprocessing()

    def __repr__(self) -> str:
        return f"<Classifier {self.run.config.model}, {len(self.labels)} labels, {self.run.path}>"

    def predict(self, inputs: Any) -> list[str]:
        """The label of each input."""
        return self._name(self.scores(inputs))

    def scores(self, inputs: Any) -> Tensor:
        """The length of each class's capsule, from 0 to 1. Shape (inputs, classes)."""
        chunks = self._apply(inputs, "scores")
        return torch.cat(chunks) if chunks else torch.empty(0, len(self.labels))

    def probabilities(self, inputs: Any) -> Tensor:
        """The scores, scaled to sum to one. They are not calibrated. Shape (inputs, classes)."""
        scores = self.scores(inputs).clamp_min(1e-30)
        return scores / scores.sum(dim=1, keepdim=True)

    def capsules(self, inputs: Any) -> Tensor:
        """The class capsules. Shape (inputs, classes, dim)."""
        chunks = self._apply(inputs, "capsules")
        return torch.cat(chunks) if chunks else torch.empty(0, len(self.labels), 0)

    def predict_files(self, paths: _Path | Iterable[_Path]) -> Iterator[Prediction]:
        """Classify files and the content of folders, in order and in flat memory.

        An input that cannot be read gives a prediction with an `error`, and the rest go on.
        """
        paths = [paths] if isinstance(paths, str | os.PathLike) else paths
        items = (item for path in paths for item in self._gather(os.fspath(path)))
        for chunk in _chunks(map(self._encode_item, items)):
            usable = [item.raw for item in chunk if item.error is None]
            scores = self._forward(usable, "scores") if usable else torch.empty(0, len(self.labels))
            answers = zip(self._name(scores), scores.tolist(), strict=True)
            for item in chunk:
                if item.error is None:
                    label, row = next(answers)
                    yield Prediction(item.name, label, dict(zip(self.labels, row, strict=True)))
                else:
                    yield Prediction(item.name, error=item.error)

    def evaluate(
        self,
        data: str | os.PathLike[str] | None = None,
        *,
        split: str | None = None,
        **options: Any,
    ) -> dict[str, Any]:
        """Figures on labelled data, as `torchcaps evaluate --json` prints them.

        Args:
            data: A path or the name of a data set. Default: the run's own data, which is
                recognised by its content and always split as it was in training.
            split: `train`, `validation`, `test` or `all`. Default: `test`, or `all` for other
                data that has no test split.
            **options: The data options of `train`. Given any, other data is split by them.
        """
        chosen = select(self.run, data, split, options)
        store = self.preprocessing.encode_dataset(chosen.dataset)
        with tqdm(total=len(chosen.indices), unit="ex", leave=False, disable=None, delay=1) as bar:
            scores = apply_model(self.model, store, chosen.indices, on_batch=bar.update).numpy()
        metrics.warn_if_collapsed(scores, chosen.targets, self.labels)
        return {"split": chosen.split, **metrics.report(scores, chosen.targets, self.labels)}

    def _name(self, scores: Tensor) -> list[str]:
        return [self.labels[index] for index in metrics.decide(scores.numpy())]

    def _gather(self, argument: str) -> Iterator[Item]:
        try:
            yield from self.preprocessing.gather(argument)
        except TorchcapsError as error:
            yield Item(argument, error=str(error))

    def _encode_item(self, item: Item) -> Item:
        if item.error is not None:
            return item
        try:
            return item._replace(raw=self.preprocessing.encode(item.raw))
        except TorchcapsError as error:
            reason = str(error)
            return item._replace(
                error=reason if str(item.raw) in reason else f"{item.name}: {reason}"
            )

    def _apply(self, inputs: Any, output: Literal["scores", "capsules"]) -> list[Tensor]:
        encoded = map(self.preprocessing.encode, self.preprocessing.separate(inputs))
        return [self._forward(chunk, output) for chunk in _chunks(encoded)]

    def _forward(self, encoded: list[Any], output: Literal["scores", "capsules"]) -> Tensor:
        store = self.preprocessing.collect(encoded)
        return apply_model(self.model, store, np.arange(len(store)), output)


def load(run: str | os.PathLike[str], *, device: str | torch.device | None = "cpu") -> Classifier:
    """Load the best epoch of a run folder. Reads nothing else, and executes nothing in it."""
    folder = Run(run)
    weights, finished = folder.weights()
    if not finished:
        warnings.warn(
            f"{folder.path} has not finished training; these are its best weights so far. "
            "`torchcaps train` with --resume finishes it.",
            TorchcapsWarning,
            stacklevel=2,
        )
    return Classifier(folder, folder.model(weights).to(choose_device(device)))


def _chunks(values: Iterator[_T]) -> Iterator[list[_T]]:
    while chunk := list(islice(values, BATCH_SIZE)):
        yield chunk
