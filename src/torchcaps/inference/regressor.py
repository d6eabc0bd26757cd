"""A trained model that predicts a number."""

from collections.abc import Iterator
from typing import Any

from torch import Tensor

from torchcaps.data import Item
from torchcaps.inference.classifier import Classifier
from torchcaps.inference.predictions import Prediction
from torchcaps.tasks import Task


class Regressor(Classifier):
    """A `Classifier` whose `predict` gives a float for each input. It has no probabilities.

    Its `scores` and `capsules` are those of the model's two outputs, `lower` and `higher`.
    """

    def probabilities(self, inputs: Any) -> Tensor:
        self.run.task.refuse("A probability")

    def _answer(
        self, items: list[Item], scores: Tensor, task: Task, top_k: int | None, least: float
    ) -> Iterator[Prediction]:
        values = iter(task.answers(scores.numpy()))
        for item in items:
            row = None if item.row is None else int(item.row)
            value = next(values) if item.error is None else None
            yield Prediction(item.name, error=item.error, row=row, value=value)
