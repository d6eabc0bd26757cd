"""A trained model together with its preprocessing and its labels."""

import logging
import os
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import compress, islice
from typing import Any, Literal, NamedTuple, TypeVar

import numpy as np
import torch
from torch import Tensor
from tqdm import tqdm

from torchcaps.data import Item
from torchcaps.data.targets import multi_hot
from torchcaps.errors import TorchcapsWarning
from torchcaps.inference import metrics
from torchcaps.inference.calibration import restore
from torchcaps.inference.device import choose_device
from torchcaps.inference.inputs import read_inputs
from torchcaps.inference.scoring import BATCH_SIZE, apply_model
from torchcaps.inference.selection import Data, select
from torchcaps.inference.thresholds import DEFAULT, uniform
from torchcaps.models import Model
from torchcaps.runs import Run

logger = logging.getLogger("torchcaps")

_T = TypeVar("_T")
_Path = str | os.PathLike[str]
_Output = Literal["scores", "capsules"]


class Prediction(NamedTuple):
    """The answer for one input: `label` or `labels` and every class's score, or else an error.

    Attributes:
        input: A path, or a text that was given directly.
        row: Where the input is a table, the row.
        probabilities: The calibrated probability of each class.
    """

    input: str
    label: str | None = None
    scores: dict[str, float] | None = None
    error: str | None = None
    labels: list[str] | None = None
    row: int | None = None
    probabilities: dict[str, float] | None = None


class Classifier:
    """Classifies raw inputs. `torchcaps.train` and `torchcaps.load` return one.

    Its methods take several inputs or just one, and always answer with one entry per input.
    Images may be paths, PIL images, arrays or tensors, of any size. Texts are strings.

    Attributes:
        calibration: A PyTorch module from scores to probabilities, on the CPU.
        labels: The class names, in the order of the scores.
        model: The PyTorch model, in evaluation mode.
        preprocessing: What turns raw inputs into the model's.
        run: The run folder that it came from.
        thresholds: The score from which each label is given, if the run was trained on several
            labels per example. Otherwise None.
    """

    def __init__(
        self,
        run: Run,
        model: Model,
        thresholds: Sequence[float] | None = None,
        calibration: Mapping[str, Any] | None = None,
    ) -> None:
        self.run = run
        self.model = model.eval()
        self.labels = list(run.config.labels)
        self.preprocessing = run.preprocessing()
        self.calibration = restore(calibration, model, len(self.labels), run.config.multi_label)
        self.thresholds: dict[str, float] | None = None
        if run.config.multi_label:
            values = thresholds or [DEFAULT] * len(self.labels)
            self.thresholds = dict(zip(self.labels, values, strict=True))

    def __repr__(self) -> str:
        return f"<Classifier {self.run.config.model}, {len(self.labels)} labels, {self.run.path}>"

    def predict(self, inputs: Any, *, threshold: float | None = None) -> list[Any]:
        """The label of each input; or a list of labels each, if it may have several.

        Args:
            threshold: Give every label whose score reaches this, in place of the run's own rule.
        """
        thresholds = self._thresholds(threshold)
        return self._name(self.scores(inputs), thresholds)

    def scores(self, inputs: Any) -> Tensor:
        """The length of each class's capsule. Shape (inputs, classes).

        It runs from 0 to 1, but MFF-CapsNet's may exceed 1.
        """
        chunks = self._apply(inputs, "scores")
        return torch.cat(chunks) if chunks else torch.empty(0, len(self.labels))

    def probabilities(self, inputs: Any) -> Tensor:
        """Each class's probability, calibrated on the validation split. Shape (inputs, classes).

        They sum to one, unless the run was trained on several labels per example.
        """
        return self.calibration(self.scores(inputs))

    def capsules(self, inputs: Any) -> Tensor:
        """The class capsules. Shape (inputs, classes, dim)."""
        chunks = self._apply(inputs, "capsules")
        return torch.cat(chunks) if chunks else torch.empty(0, len(self.labels), 0)

    def predict_files(
        self,
        paths: _Path | Iterable[_Path | Item],
        *,
        threshold: float | None = None,
        **options: Any,
    ) -> Iterator[Prediction]:
        """Classify files, the content of folders and the rows of tables, in order.

        An input that cannot be read gives a prediction with an `error`, and the rest go on.

        Args:
            paths: One path or several. An `Item` among them is classified as it is.
            threshold: As in `predict`.
            **options: `text_column`, `sheet` and `encoding`. By default a table's texts or image
                paths are in the same columns as in training.
        """
        thresholds = self._thresholds(threshold)
        encoded = read_inputs(self.run, self.preprocessing, paths, options)
        return self._predict_items(encoded, thresholds)

    def evaluate(
        self,
        data: Data | None = None,
        *,
        split: str | None = None,
        threshold: float | None = None,
        **options: Any,
    ) -> dict[str, Any]:
        """Figures on labelled data, as `torchcaps evaluate --json` prints them.

        Args:
            data: A path, the name of a data set, or a `Dataset`. Default: the run's own data,
                which is recognised by its content and always split as it was in training.
            split: `train`, `validation`, `test` or `all`. Default: `test`, or `all` for other
                data that has no test split.
            threshold: As in `predict`. It brings the figures of several labels per example.
            **options: The data options of `train`. Given any that concern splits, other data is
                split by them.
        """
        thresholds = self._thresholds(threshold)
        chosen = select(self.run, data, split, options)
        if chosen.dataset.multi_label and thresholds is None:
            thresholds = self._thresholds(DEFAULT)
            logger.info(
                "The run was trained on one label per example, and this data has several: giving "
                "every label that scores at least %g. --threshold overrides.",
                DEFAULT,
            )
        targets = chosen.targets
        if thresholds is not None:
            targets = multi_hot(targets, len(self.labels))
        store = self.preprocessing.encode_dataset(chosen.dataset)
        self.preprocessing.check_truncation(chosen.dataset, store, chosen.indices)
        with tqdm(total=len(chosen.indices), unit="ex", leave=False, disable=None, delay=1) as bar:
            scores = apply_model(self.model, store, chosen.indices, on_batch=bar.update).numpy()
        if threshold is None:
            metrics.warn_if_collapsed(scores, targets, self.labels, thresholds)
        if not self.calibration.examples:
            logger.info("The run stores no calibration, so its probabilities are rough.")
        error = metrics.calibration_error(
            self.calibration(torch.from_numpy(scores)).numpy(),
            targets,
            independent=self.run.config.multi_label,
        )
        figures = metrics.report(scores, targets, self.labels, thresholds, calibration_error=error)
        return {"split": chosen.split, **figures}

    def _thresholds(self, override: float | None) -> np.ndarray | None:
        if override is not None:
            return uniform(override, len(self.labels))
        if self.thresholds is None:
            return None
        return np.array([self.thresholds[label] for label in self.labels])

    def _name(self, scores: Tensor, thresholds: np.ndarray | None) -> list[Any]:
        decided = metrics.decide(scores.numpy(), thresholds)
        if thresholds is None:
            return [self.labels[index] for index in decided]
        return [list(compress(self.labels, row)) for row in decided]

    def _predict_items(
        self, encoded: Iterator[tuple[Item, Any]], thresholds: np.ndarray | None
    ) -> Iterator[Prediction]:
        key = "label" if thresholds is None else "labels"
        for chunk, scores in self._forward(encoded, "scores"):
            values = zip(scores.tolist(), self.calibration(scores).tolist(), strict=True)
            answers = zip(self._name(scores, thresholds), values, strict=True)
            for item in chunk:
                if item.error is None:
                    answer, (lengths, chances) = next(answers)
                    yield Prediction(
                        item.name,
                        scores=dict(zip(self.labels, lengths, strict=True)),
                        probabilities=dict(zip(self.labels, chances, strict=True)),
                        row=item.row,
                        **{key: answer},
                    )
                else:
                    yield Prediction(item.name, error=item.error, row=item.row)

    def _apply(self, inputs: Any, output: _Output) -> list[Tensor]:
        encoded = (
            (Item(f"inputs[{index}]"), self.preprocessing.encode(raw))
            for index, raw in enumerate(self.preprocessing.separate(inputs))
        )
        return [result for _, result in self._forward(encoded, output)]

    def _forward(
        self, encoded: Iterator[tuple[Item, Any]], output: _Output
    ) -> Iterator[tuple[list[Item], Tensor]]:
        """Chunks of items, each with the model's output for those that have no error."""
        total, truncated, first = 0, 0, ""
        for chunk in _chunks(encoded):
            usable = [(item, one) for item, one in chunk if item.error is None]
            result = torch.empty(0, len(self.labels))
            if usable:
                store = self.preprocessing.collect([one for _, one in usable])
                indices = np.arange(len(store))
                result = apply_model(self.model, store, indices, output)
                cut = store.was_truncated(indices)
                if cut.any() and not truncated:
                    first = usable[cut.argmax()][0].place()
                total, truncated = total + len(store), truncated + int(cut.sum())
            yield [item for item, _ in chunk], result
        if truncated:
            self.preprocessing.warn_of_truncation(truncated, total, first)


def load(run: str | os.PathLike[str], *, device: str | torch.device | None = "cpu") -> Classifier:
    """Load the best epoch of a run folder. Reads nothing else, and executes nothing in it."""
    folder = Run(run)
    weights, thresholds, finished, calibration = folder.published()
    if not finished:
        warnings.warn(
            f"{folder.path} has not finished training; these are its best weights so far. "
            "`torchcaps train` with --resume finishes it.",
            TorchcapsWarning,
            stacklevel=2,
        )
    model = folder.model(weights).to(choose_device(device))
    return Classifier(folder, model, thresholds, calibration)


def _chunks(values: Iterator[_T]) -> Iterator[list[_T]]:
    while chunk := list(islice(values, BATCH_SIZE)):
        yield chunk
