"""A trained model together with its preprocessing and its labels."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from numbers import Integral, Real
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor

from torchcaps.data import DataOptions, Dataset, Item
from torchcaps.errors import TorchcapsError, option, renamed_options
from torchcaps.inference.chunks import chunks
from torchcaps.inference.familiarity import Familiarity
from torchcaps.inference.inputs import read_inputs
from torchcaps.inference.predictions import Prediction
from torchcaps.inference.results import write_results
from torchcaps.inference.results.destination import Destination
from torchcaps.inference.results.per_example import checked_path, write_table
from torchcaps.inference.scoring import apply_model
from torchcaps.inference.selection import Data, groups_of, select
from torchcaps.models import Model
from torchcaps.runs import Run
from torchcaps.runs.saving import save_run
from torchcaps.tasks import Task
from torchcaps.tasks.base import needs_classes
from torchcaps.tasks.intervals import intervals
from torchcaps.tasks.messages import warn_if_collapsed

_Path = str | os.PathLike[str]
Paths = _Path | Iterable[_Path | Item]
_Output = Literal["scores", "capsules", "judged"]
_CALLS_WITHOUT_KERNELS = 2  # A script that predicts once should not wait for the compiler.


class Request:
    """The options of `predict_files`. Those that say how to read the files are in `reading`."""

    def __init__(
        self,
        threshold: float | None = None,
        top_k: int | None = None,
        min_probability: float | None = None,
        min_familiarity: float | None = None,
        **reading: Any,
    ) -> None:
        self.threshold, self.top_k, self.min_probability = threshold, top_k, min_probability
        self.min_familiarity, self.reading = min_familiarity, reading


class Predictor(ABC):
    """What `torchcaps.train` and `torchcaps.load` return, whatever the task.

    It is a `Classifier`, a `Regressor` or a `Segmenter`. Its methods take several inputs or just
    one, and always answer with one entry per input. Images may be paths, PIL images, arrays or
    tensors, of any size. Texts are strings. Signals and volumes may be paths, arrays or tensors.

    Attributes:
        calibration: A PyTorch module from scores to probabilities or numbers, on the CPU.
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
        familiarity: Familiarity | None = None,
    ) -> None:
        self.run, self._familiarity, self._calls = run, familiarity, 0
        self.model = model.eval()
        self.labels = list(run.config.labels)
        self.preprocessing = run.preprocessing()
        self.calibration = run.task.calibration(calibration, model)
        self._task = run.task.with_calibration(calibration)
        self.thresholds: dict[str, float] | None = None
        if values := run.task.with_thresholds(thresholds).thresholds:
            self.thresholds = dict(zip(self.labels, values, strict=True))

    def __repr__(self) -> str:
        model, labels = self.run.config.model, len(self.labels)
        return f"<{type(self).__name__} {model}, {labels} labels, {self.run.path}>"

    @abstractmethod
    def predict(
        self,
        inputs: Any,
        *,
        threshold: float | None = None,
        min_probability: float | None = None,
        min_familiarity: float | None = None,
    ) -> list[Any]:
        """The answer for each input. `threshold` and `min_probability` are for a `Classifier`."""

    def probabilities(self, inputs: Any) -> Any:
        """Each class's probability, where there are classes."""
        raise needs_classes(self.run.task, "A probability")

    def top_k(self, inputs: Any, k: int) -> list[list[tuple[str, float]]]:
        """The likeliest labels, which only a `Classifier` has."""
        raise needs_classes(self.run.task, option("top_k"))

    def scores(self, inputs: Any) -> Tensor:
        """The length of each class's capsule. Shape (inputs, classes).

        It runs from 0 to 1, but MFF-CapsNet's may exceed 1. Matrix capsules give activations.
        """
        parts = self._apply(inputs, "scores")
        return torch.cat(parts) if parts else torch.empty(0, len(self.run.task.outputs))

    def capsules(self, inputs: Any) -> Tensor:
        """The class capsules. Shape (inputs, classes, dim)."""
        parts = self._apply(inputs, "capsules")
        return torch.cat(parts) if parts else torch.empty(0, len(self.run.task.outputs), 0)

    def familiarity(self, inputs: Any) -> Tensor:
        """How like the training data each input is, from 0 to 1. Shape (inputs,).

        It is the share of the validation examples that were stranger. So of inputs like those,
        about 5 % fall below 0.05, and inputs of another sort are near 0.
        """
        self._check_familiarity()
        return self._judged(inputs)[:, -1]

    def predict_files(
        self,
        paths: Paths,
        *,
        threshold: float | None = None,
        top_k: int | None = None,
        min_probability: float | None = None,
        min_familiarity: float | None = None,
        **options: Any,
    ) -> Iterator[Prediction]:
        """Answer for files, the content of folders and the rows of tables, in order.

        It reads as it goes, so memory does not grow with their number.
        An input that cannot be read gives a prediction with an `error`, and the rest go on.

        Args:
            paths: One path or several. An `Item` among them is taken as it is.
            threshold: As in `predict`.
            min_probability: As in `predict`.
            min_familiarity: As in `predict`.
            top_k: Fill each prediction's `top` with so many labels.
            **options: `text_column`, `sheet` and `encoding`. By default a table's texts or image
                paths are in the same columns as in training.
        """
        request = Request(threshold, top_k, min_probability, min_familiarity, **options)
        return (answer for _, answer in self._answer_files(paths, request))

    def save_predictions(
        self, inputs: Iterable[str | Item], out: _Path, *, named: Sequence[str] = (), **options: Any
    ) -> Iterator[Prediction]:
        """`predict_files`, whose answers go to `out` as by the command's `--out`.

        Args:
            named: The paths among `inputs` that are known beforehand.
        """
        destination, request = Destination(out, self.run, named), Request(**options)
        answers, columns = self._answer_files(inputs, request), self._result_columns(request)
        return write_results(answers, destination, columns, DataOptions(**request.reading))

    def evaluate(
        self,
        data: Data | None = None,
        *,
        split: str | None = None,
        threshold: float | None = None,
        per_example: str | os.PathLike[str] | None = None,
        **options: Any,
    ) -> dict[str, Any]:
        """Figures on labelled data, as `torchcaps evaluate --json` prints them.

        Args:
            data: A path, a name or data in memory, as for `train`. Default: the run's own,
                which is recognised by its content and always split as it was in training.
            split: `train`, `validation`, `test` or `all`. Default: `test`, or `all` for other
                data that has no test split.
            threshold: As in `predict`. It brings the figures of several labels per example.
            per_example: A .csv file to write, with each example's `name`, truth and answer.
            **options: The data options of `train`. Given any that concern splits, other data is
                split by them.
        """
        task = self.task(threshold)
        file = None if per_example is None else checked_path(per_example, data)
        dataset, split, indices = select(self.run, data, split, options)
        task = self._task_for(dataset, task)
        targets = task.targets_of(dataset, indices)
        scores, report, columns = self._measure(task, dataset, indices, targets)
        if threshold is None:
            balanced = bool(self.run.config.training.get("balance"))
            warn_if_collapsed(task, scores, targets, balanced)
        if file:
            write_table(file, {"name": [dataset.name(index) for index in indices], **columns})
        groups = (
            groups_of(self.run, dataset, options)[indices] if task.interval_figures else indices
        )
        return {"split": split, **report, **intervals(task, scores, targets, groups)}

    def save(self, path: _Path, *, overwrite: bool = False) -> Path:
        """Write a run folder with the present weights and thresholds, for `torchcaps.load`.

        The split, the history and the checkpoint are copied too, if the folder that it came from
        still has them. A model card is added as README.md, and paths of this machine are left out.

        Args:
            overwrite: Replace a run that is there. Other files are never replaced.
        """
        with renamed_options(out="path", resume=""):
            kept = {
                **self._fitted(),
                "familiarity": self._familiarity and self._familiarity.tensors,
            }
            return save_run(self.run, self.model, path, overwrite=overwrite, **kept)

    def task(self, threshold: float | None = None) -> Task:
        """The run's task, deciding by a user's threshold or else by its own."""
        values = [self.thresholds[label] for label in self.labels] if self.thresholds else None
        if threshold is not None:
            values = [check_share("threshold", threshold)] * len(self.labels)
        return self._task.with_thresholds(values)

    def export_metadata(self) -> dict[str, Any]:
        """What another program needs, beside the thresholds, to turn outputs into answers."""
        return {}

    @abstractmethod
    def _answer_files(self, paths: Paths, request: Request) -> Iterator[tuple[Item, Prediction]]:
        """No generator itself, so that mistakes show before the first answer is asked for."""

    def _result_columns(self, request: Request) -> list[str]:
        return ["prediction"]

    def _check(self, request: Request) -> None:
        """Refuse the options that need classes."""
        for name in ("threshold", "top_k", "min_probability"):
            if getattr(request, name) is not None:
                raise needs_classes(self.run.task, option(name))
        self._check_least_familiarity(request)

    def _check_least_familiarity(self, request: Request) -> None:
        if request.min_familiarity is not None:
            check_share("min_familiarity", request.min_familiarity)
            self._check_familiarity()

    def _check_familiarity(self) -> None:
        if self.model.segments:
            raise TorchcapsError("Familiarity is for runs that give labels or numbers, not masks.")
        if self._familiarity is None:
            raise TorchcapsError(
                f"{self.run.path} was stored without familiarity, which needs a validation split. "
                f"If the run has one, repeat its training with {option('resume', True)} to add it."
            )

    def _judged(self, inputs: Any) -> Tensor:
        """The scores, and the familiarity as one more column."""
        parts = self._apply(inputs, "judged")
        return torch.cat(parts) if parts else torch.empty(0, len(self.run.task.outputs) + 1)

    def _scores_if_familiar(self, inputs: Any, request: Request) -> tuple[Tensor, np.ndarray]:
        """The scores, and which inputs reach the request's `min_familiarity`."""
        self._check(request)
        if not request.min_familiarity:
            scores = self.scores(inputs)
            return scores, np.ones(len(scores), bool)
        judged = self._judged(inputs)
        return judged[:, :-1], (judged[:, -1] >= request.min_familiarity).numpy()

    def _task_for(self, dataset: Dataset, task: Task) -> Task:
        """The task by which to measure on this data."""
        return task

    def _measure(
        self, task: Task, dataset: Dataset, indices: np.ndarray, targets: np.ndarray
    ) -> tuple[np.ndarray, dict[str, Any], dict[str, list[Any]]]:
        """The scores of these examples, their report, and their columns for `per_example`."""
        store = self.preprocessing.encode_dataset(dataset)
        self.preprocessing.check_truncation(store, indices, dataset.name)
        scores = apply_model(self.model, store, indices, progress=True).numpy()
        measured = (scores, targets, self.calibration)
        return scores, task.report(*measured), task.per_example(*measured)

    def _fitted(self) -> dict[str, Any]:
        """What `save` stores beside the weights."""
        return {"thresholds": None, "calibration": None}

    def _answer_by_scores(
        self,
        paths: Paths,
        request: Request,
        answer: Callable[[Tensor, np.ndarray], Iterator[dict[str, Any]]],
    ) -> Iterator[tuple[Item, Prediction]]:
        """`_answer_files`, where `answer` turns each row of scores into a prediction's fields.

        It is also told which rows are familiar enough for an answer.
        """
        self._check(request)
        encoded = read_inputs(self.run, self.preprocessing, paths, request.reading)

        def fields_of(result: Tensor) -> Iterator[dict[str, Any]]:
            if self._familiarity is None or not len(result):
                return answer(result, np.ones(len(result), bool))
            shares = result[:, -1]
            rows = answer(result[:, :-1], (shares >= (request.min_familiarity or 0)).numpy())
            pairs = zip(rows, shares.tolist(), strict=True)
            return ({**row, "familiarity": round(share, 6)} for row, share in pairs)

        return (
            (item, Prediction.of(item, **(next(fields) if item.error is None else {})))
            for chunk, result in self._forward(encoded, "judged" if self._familiarity else "scores")
            for fields in [fields_of(result)]
            for item in chunk
        )

    def _apply(self, inputs: Any, output: _Output) -> list[Tensor]:
        encoded = (
            (Item(f"inputs[{index}]", raw), self.preprocessing.encode(raw))
            for index, raw in enumerate(self.preprocessing.separate(inputs))
        )
        return [result for _, result in self._forward(encoded, output)]

    def _forward(
        self, encoded: Iterator[tuple[Item, Any]], output: _Output
    ) -> Iterator[tuple[list[Item], Tensor]]:
        """Chunks of items, each with the model's output for those that have no error."""
        total, truncated, first = 0, 0, ""
        for chunk in chunks(encoded, self.preprocessing.chunk_size):
            usable = [(item, one) for item, one in chunk if item.error is None]
            result = torch.empty(0, len(self.run.task.outputs))
            if usable:
                store = self.preprocessing.collect([one for _, one in usable])
                indices = np.arange(len(store))
                self._calls += 1
                often = self._calls > _CALLS_WITHOUT_KERNELS
                if output != "judged":
                    result = apply_model(self.model, store, indices, output, often=often)
                elif self._familiarity:
                    raws = [item.raw for item, _ in usable]
                    result = self._familiarity.judge(self.run, self.model, store, raws, often)
                cut = store.was_truncated(indices)
                if cut.any() and not truncated:
                    first = usable[cut.argmax()][0].place()
                total, truncated = total + len(store), truncated + int(cut.sum())
            yield [item for item, _ in chunk], result
        if truncated:
            self.preprocessing.warn_of_truncation(truncated, total, first)


def check_share(name: str, value: object) -> float:
    if not isinstance(value, Real) or not 0 <= float(value) <= 1:
        raise TorchcapsError(f"{option(name)} must be a number from 0 to 1; got {value!r}.")
    return float(value)


def check_count(name: str, count: object) -> None:
    if isinstance(count, bool) or not isinstance(count, Integral) or int(count) < 1:
        raise TorchcapsError(f"{name} must be a whole number from 1; got {count!r}.")
