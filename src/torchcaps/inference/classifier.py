"""A trained model together with its preprocessing and its labels."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from numbers import Integral, Real
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor

from torchcaps.data import Item
from torchcaps.errors import TorchcapsError, logger, option, renamed_options
from torchcaps.inference.chunks import chunks
from torchcaps.inference.inputs import read_inputs
from torchcaps.inference.predictions import Prediction
from torchcaps.inference.scoring import apply_model
from torchcaps.inference.selection import Data, select
from torchcaps.models import Model
from torchcaps.runs import Run
from torchcaps.runs.saving import save_run
from torchcaps.tasks import Task
from torchcaps.tasks.calibration import Calibration

_Path = str | os.PathLike[str]
_Output = Literal["scores", "capsules"]


class Classifier:
    """Classifies raw inputs. `torchcaps.train` and `torchcaps.load` return one.

    Its methods take several inputs or just one, and always answer with one entry per input.
    Images may be paths, PIL images, arrays or tensors, of any size. Texts are strings.
    Signals and volumes may be paths, arrays or tensors.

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
        self.calibration = run.task.calibration(calibration, model)
        self.thresholds: dict[str, float] | None = None
        if values := run.task.with_thresholds(thresholds).thresholds:
            self.thresholds = dict(zip(self.labels, values, strict=True))

    def __repr__(self) -> str:
        return f"<Classifier {self.run.config.model}, {len(self.labels)} labels, {self.run.path}>"

    def predict(
        self, inputs: Any, *, threshold: float | None = None, min_probability: float | None = None
    ) -> list[Any]:
        """The label of each input; or a list of labels each, if it may have several.

        Args:
            threshold: Give every label whose score reaches this, in place of the run's own rule.
            min_probability: Give None for a label that is less probable, or leave it out of a list.
        """
        task, least = self._settle(threshold, None, min_probability)
        scores = self.scores(inputs)
        sure = self.calibration(scores).numpy() >= least if least else None
        return task.answers(scores.numpy(), sure)

    def scores(self, inputs: Any) -> Tensor:
        """The length of each class's capsule. Shape (inputs, classes).

        It runs from 0 to 1, but MFF-CapsNet's may exceed 1. Matrix capsules give activations.
        """
        parts = self._apply(inputs, "scores")
        return torch.cat(parts) if parts else torch.empty(0, len(self.run.task.outputs))

    def probabilities(self, inputs: Any) -> Tensor:
        """Each class's probability, calibrated on the validation split. Shape (inputs, classes).

        They sum to one, unless the run was trained on several labels per example.
        """
        return self.calibration(self.scores(inputs))

    def top_k(self, inputs: Any, k: int) -> list[list[tuple[str, float]]]:
        """The `k` likeliest labels of each input with their probabilities, best first."""
        _check_top_k(k)
        self._settle(None, k, None)
        scores = self.scores(inputs)
        return self._rank(scores, self.calibration(scores), k)

    def capsules(self, inputs: Any) -> Tensor:
        """The class capsules. Shape (inputs, classes, dim)."""
        parts = self._apply(inputs, "capsules")
        return torch.cat(parts) if parts else torch.empty(0, len(self.run.task.outputs), 0)

    def predict_files(
        self,
        paths: _Path | Iterable[_Path | Item],
        *,
        threshold: float | None = None,
        top_k: int | None = None,
        min_probability: float | None = None,
        **options: Any,
    ) -> Iterator[Prediction]:
        """Classify files, the content of folders and the rows of tables, in order.

        It reads as it goes, so memory does not grow with their number.
        An input that cannot be read gives a prediction with an `error`, and the rest go on.

        Args:
            paths: One path or several. An `Item` among them is classified as it is.
            threshold: As in `predict`.
            min_probability: As in `predict`.
            top_k: Fill each prediction's `top` with so many labels.
            **options: `text_column`, `sheet` and `encoding`. By default a table's texts or image
                paths are in the same columns as in training.
        """
        answers = self._answer_files(paths, threshold, top_k, min_probability, options)
        return (answer for _, answer in answers)

    def save_predictions(
        self, inputs: Iterable[str | Item], out: _Path, *, named: Sequence[str] = (), **options: Any
    ) -> Iterator[Prediction]:
        """`predict_files`, whose answers go to `out` as by the command's `--out`."""
        from torchcaps.inference.results import save_predictions

        return save_predictions(self, inputs, out, named=named, **options)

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
            data: A path, a name or data in memory, as for `train`. Default: the run's own,
                which is recognised by its content and always split as it was in training.
            split: `train`, `validation`, `test` or `all`. Default: `test`, or `all` for other
                data that has no test split.
            threshold: As in `predict`. It brings the figures of several labels per example.
            **options: The data options of `train`. Given any that concern splits, other data is
                split by them.
        """
        task = self._task(threshold)
        dataset, split, indices = select(self.run, data, split, options)
        task = task.for_data(dataset)
        targets = task.targets_of(dataset, indices)
        store = self.preprocessing.encode_dataset(dataset)
        self.preprocessing.check_truncation(store, indices, dataset.name)
        scores = apply_model(self.model, store, indices, progress=True).numpy()
        if threshold is None:
            task.warn_if_collapsed(scores, targets, bool(self.run.config.training.get("balance")))
        if isinstance(self.calibration, Calibration) and not self.calibration.examples:
            logger.info("The run stores no calibration, so its probabilities are rough.")
        return {"split": split, **task.report(scores, targets, self.calibration)}

    def save(self, path: _Path, *, overwrite: bool = False) -> Path:
        """Write a run folder with the present weights and thresholds, for `torchcaps.load`.

        The split, the history and the checkpoint are copied too, if the folder that it came from
        still has them.

        Args:
            overwrite: Replace a run that is there. Other files are never replaced.
        """
        calibration = self.calibration.stored() if self.calibration.examples else None
        thresholds = self.run.task.thresholds and list(map(float, self._task().thresholds or ()))
        with renamed_options(out="path", resume=""):
            return save_run(
                self.run,
                self.model,
                path,
                overwrite=overwrite,
                thresholds=thresholds,
                calibration=calibration,
            )

    def _task(self, threshold: float | None = None) -> Task:
        """The run's task, deciding by a user's threshold or else by its own."""
        values = [self.thresholds[label] for label in self.labels] if self.thresholds else None
        if threshold is not None:
            values = [_share("threshold", threshold)] * len(self.labels)
        return self.run.task.with_thresholds(values)

    def _settle(
        self, threshold: float | None, top_k: int | None, min_probability: float | None
    ) -> tuple[Task, float]:
        """The task and the least probability, once these options have been checked."""
        if top_k is not None:
            _check_top_k(top_k)
        if (top_k or min_probability) and not isinstance(self.calibration, Calibration):
            self.run.task.refuse(option("top_k" if top_k else "min_probability"))
        return self._task(threshold), _share("min_probability", min_probability or 0)

    def _rank(self, scores: Tensor, probabilities: Tensor, k: int) -> list[list[tuple[str, float]]]:
        merits = self.run.task.ranking(scores, probabilities)
        order = merits.argsort(dim=1, descending=True, stable=True)[:, :k]
        return [
            [(self.labels[index], share) for index, share in zip(*row, strict=True)]
            for row in zip(order.tolist(), probabilities.gather(1, order).tolist(), strict=True)
        ]

    def _answer_files(
        self,
        paths: _Path | Iterable[_Path | Item],
        threshold: float | None,
        top_k: int | None,
        min_probability: float | None,
        options: dict[str, Any],
    ) -> Iterator[tuple[Item, Prediction]]:
        """No generator itself, so that mistakes show before the first answer is asked for."""
        task, least = self._settle(threshold, top_k, min_probability)
        encoded = read_inputs(self.run, self.preprocessing, paths, options)
        return (
            pair
            for chunk, scores in self._forward(encoded, "scores")
            for pair in zip(chunk, self._answer(chunk, scores, task, top_k, least), strict=True)
        )

    def _answer(
        self, items: list[Item], scores: Tensor, task: Task, top_k: int | None, least: float
    ) -> Iterator[Prediction]:
        probabilities = self.calibration(scores)
        tops = self._rank(scores, probabilities, top_k) if top_k else [None] * len(scores)
        names = task.answers(scores.numpy(), probabilities.numpy() >= least if least else None)
        answers = zip(names, scores.numpy(), probabilities.numpy(), tops, strict=True)
        for item in items:
            row = None if item.row is None else int(item.row)
            if item.error is not None:
                yield Prediction(item.name, error=item.error, row=row)
                continue
            name, lengths, shares, top = next(answers)
            yield Prediction(
                item.name,
                row=row,
                scores=dict(zip(self.labels, lengths.tolist(), strict=True)),
                probabilities=dict(zip(self.labels, shares.tolist(), strict=True)),
                top=top,
                **{task.answer_field: name},
            )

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
        for chunk in chunks(encoded, self.preprocessing.chunk_size):
            usable = [(item, one) for item, one in chunk if item.error is None]
            result = torch.empty(0, len(self.run.task.outputs))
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


def _check_top_k(k: object) -> None:
    if isinstance(k, bool) or not isinstance(k, Integral) or int(k) < 1:
        raise TorchcapsError(f"{option('top_k')} must be a whole number from 1; got {k!r}.")


def _share(name: str, value: object) -> float:
    if not isinstance(value, Real) or not 0 <= float(value) <= 1:
        raise TorchcapsError(f"{option(name)} must be a number from 0 to 1; got {value!r}.")
    return float(value)
