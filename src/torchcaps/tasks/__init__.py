"""All that differs by the form of the targets. A task is looked up once, by `task_of`."""

from collections.abc import Sequence
from typing import Protocol

from torchcaps.errors import TorchcapsError
from torchcaps.tasks.base import Task
from torchcaps.tasks.classification import Classification
from torchcaps.tasks.one_label import OneLabel
from torchcaps.tasks.regression import Regression
from torchcaps.tasks.segmentation import Segmentation
from torchcaps.tasks.several_labels import SeveralLabels

__all__ = [
    "Classification",
    "OneLabel",
    "Regression",
    "Segmentation",
    "SeveralLabels",
    "Task",
    "task_of",
]

_TASKS: dict[str, type[Task]] = {task.name: task for task in (OneLabel, Regression, Segmentation)}


class _Labelled(Protocol):
    @property
    def labels(self) -> Sequence[str]: ...
    @property
    def multi_label(self) -> bool: ...
    @property
    def task(self) -> str: ...


def task_of(data: _Labelled) -> Task:
    """The task of a `Dataset`, or of a run's config."""
    if data.task not in _TASKS:
        raise TorchcapsError(f"The task {data.task!r:.40} comes from a later release of torchcaps.")
    task = SeveralLabels if data.multi_label else _TASKS[data.task]
    return task(data.labels)
