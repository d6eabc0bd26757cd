"""What a step minimises."""

import torch
from torch import Tensor

from torchcaps.kinds import Preprocessing
from torchcaps.models import Model
from torchcaps.tasks import OneLabel, Task


class Objective:
    """The model's own loss. An experiment overrides it to make up examples as training goes.

    Both methods may be recorded once and replayed, unless they read a tensor's values.
    """

    def examples(
        self, inputs: Tensor, target: Tensor, generator: torch.Generator
    ) -> tuple[Tensor, ...]:
        """From an augmented batch to tensors with a row per example, which processes share out.

        `generator` is on the device of `inputs`.
        """
        return inputs, target

    def loss(self, model: Model, examples: tuple[Tensor, ...], progress: float) -> Tensor:
        """The mean loss of these rows. `progress` may be a 0-dim tensor."""
        inputs, target = examples
        return model.loss(model.training_output(inputs, target), inputs, target, progress)

    def take_counts(self) -> list[int]:
        """The right answers in `loss` since the last call, and all answers, if it counts them."""
        return [0, 0]

    def figures(self, model: Model, preprocessing: Preprocessing) -> dict[str, float]:
        """Further columns of the history, measured after each epoch. They choose nothing."""
        return {}


class TaskObjective(Objective):
    """The loss as a task has it. Where examples have one label, it counts the right answers."""

    def __init__(self, task: Task, device: torch.device) -> None:
        self._task = task
        self._counts = torch.zeros(2, dtype=torch.int64, device=device)

    def loss(self, model: Model, examples: tuple[Tensor, ...], progress: float) -> Tensor:
        inputs, target = examples
        if not isinstance(self._task, OneLabel):
            return self._task.loss(model, inputs, target, progress)
        out = model.training_output(inputs, target)
        self._counts[0].add_((out.scores.argmax(1) == target).sum())
        self._counts[1].add_(len(target))
        return model.loss(out, inputs, target, progress)

    def take_counts(self) -> list[int]:
        counts = self._counts.tolist()
        self._counts.zero_()
        return counts
