"""A trained model that predicts a number."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from torch import Tensor

from torchcaps.data import Item
from torchcaps.inference.predictions import Prediction
from torchcaps.inference.predictor import Paths, Predictor, Request


class Regressor(Predictor):
    """A `Predictor` of a float for each input. It has no probabilities.

    Its `scores` and `capsules` are those of the model's two outputs, `lower` and `higher`.
    """

    def predict(
        self,
        inputs: Any,
        *,
        threshold: float | None = None,
        min_probability: float | None = None,
        min_familiarity: float | None = None,
    ) -> list[Any]:
        """The number for each input, or None where it is below `min_familiarity`."""
        request = Request(threshold, None, min_probability, min_familiarity)
        return self._values(*self._scores_if_familiar(inputs, request))

    def _answer_files(self, paths: Paths, request: Request) -> Iterator[tuple[Item, Prediction]]:
        return self._answer_by_scores(paths, request, self._fields)

    def _fields(self, scores: Tensor, familiar: np.ndarray) -> Iterator[dict[str, Any]]:
        return ({"value": value} for value in self._values(scores, familiar))

    def _values(self, scores: Tensor, familiar: np.ndarray) -> list[float | None]:
        values = self.run.task.decide(scores.numpy()).tolist()
        return [value if kept else None for value, kept in zip(values, familiar, strict=True)]
