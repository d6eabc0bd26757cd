"""A trained model that predicts labels."""

from collections.abc import Iterator
from functools import partial
from typing import Any, cast

import numpy as np
from torch import Tensor

from torchcaps.data import Dataset, Item
from torchcaps.errors import logger, option
from torchcaps.inference.predictions import Prediction
from torchcaps.inference.predictor import Paths, Predictor, Request, check_count, check_share
from torchcaps.tasks import Classification, Task
from torchcaps.tasks.calibration import Calibration


class Classifier(Predictor):
    """A `Predictor` of one label, or of several, for each input."""

    calibration: Calibration

    def predict(
        self,
        inputs: Any,
        *,
        threshold: float | None = None,
        min_probability: float | None = None,
        min_familiarity: float | None = None,
    ) -> list[Any]:
        """The label of each input; or a list of labels each, if it may have several.

        Args:
            threshold: Give every label whose score reaches this, in place of the run's own rule.
            min_probability: Give None for a label that is less probable, or leave it out of a list.
            min_familiarity: Give None, or an empty list, for an input of less `familiarity`.
        """
        request = Request(threshold, None, min_probability, min_familiarity)
        scores, familiar = self._scores_if_familiar(inputs, request)
        return self._answers(scores, self.calibration(scores), familiar, request)

    def probabilities(self, inputs: Any) -> Tensor:
        """Each class's probability, calibrated on the validation split. Shape (inputs, classes).

        They sum to one, unless the run was trained on several labels per example.
        """
        return self.calibration(self.scores(inputs))

    def top_k(self, inputs: Any, k: int) -> list[list[tuple[str, float]]]:
        """The `k` likeliest labels of each input with their probabilities, best first."""
        check_count(option("top_k"), k)
        scores = self.scores(inputs)
        return self._rank(scores, self.calibration(scores), k)

    def task(self, threshold: float | None = None) -> Classification:
        return cast(Classification, super().task(threshold))

    def _check(self, request: Request) -> None:
        if request.top_k is not None:
            check_count(option("top_k"), request.top_k)
        self.task(request.threshold)
        check_share("min_probability", request.min_probability or 0)
        self._check_least_familiarity(request)

    def _task_for(self, dataset: Dataset, task: Task) -> Task:
        if not self.calibration.examples:
            logger.info("The run stores no calibration, so its probabilities are rough.")
        return cast(Classification, task).for_data(dataset)

    def _fitted(self) -> dict[str, Any]:
        thresholds = self.run.task.thresholds and list(map(float, self.task().thresholds or ()))
        calibration = self.calibration.stored() if self.calibration.examples else None
        return {"thresholds": thresholds, "calibration": calibration}

    def _result_columns(self, request: Request) -> list[str]:
        top_k = min(request.top_k or 0, len(self.labels))
        return self.task(request.threshold).result_columns(top_k)

    def _rank(self, scores: Tensor, probabilities: Tensor, k: int) -> list[list[tuple[str, float]]]:
        merits = cast(Classification, self.run.task).ranking(scores, probabilities)
        order = merits.argsort(dim=1, descending=True, stable=True)[:, :k]
        return [
            [(self.labels[index], share) for index, share in zip(*row, strict=True)]
            for row in zip(order.tolist(), probabilities.gather(1, order).tolist(), strict=True)
        ]

    def _answer_files(self, paths: Paths, request: Request) -> Iterator[tuple[Item, Prediction]]:
        return self._answer_by_scores(paths, request, partial(self._fields, request=request))

    def _answers(
        self, scores: Tensor, probabilities: Tensor, familiar: np.ndarray, request: Request
    ) -> list[Any]:
        sure = ~(probabilities.numpy() < (request.min_probability or 0)) & familiar[:, None]
        return self.task(request.threshold).answers(scores.numpy(), sure)

    def _fields(
        self, scores: Tensor, familiar: np.ndarray, request: Request
    ) -> Iterator[dict[str, Any]]:
        task, top_k = self.task(request.threshold), request.top_k
        probabilities = self.calibration(scores)
        tops = self._rank(scores, probabilities, top_k) if top_k else [None] * len(scores)
        names = self._answers(scores, probabilities, familiar, request)
        for name, lengths, shares, top in zip(names, scores, probabilities, tops, strict=True):
            yield {
                task.answer_field: name,
                "scores": dict(zip(self.labels, lengths.tolist(), strict=True)),
                "probabilities": dict(zip(self.labels, shares.tolist(), strict=True)),
                "top": top,
            }
