"""All that differs by the form of the targets. A task is looked up once, by `task_of`."""

from collections.abc import Mapping, Sequence
from typing import Any, Protocol

from torchcaps.errors import TorchcapsError
from torchcaps.tasks.base import Task
from torchcaps.tasks.one_label import OneLabel
from torchcaps.tasks.regression import Regression
from torchcaps.tasks.segmentation import Segmentation
from torchcaps.tasks.several_labels import SeveralLabels

__all__ = ["OneLabel", "Regression", "Segmentation", "SeveralLabels", "Task", "task_of"]

_TASKS: dict[str, type[Task]] = {task.name: task for task in (OneLabel, Regression, Segmentation)}


class _Labelled(Protocol):
    @property
    def labels(self) -> Sequence[str]: ...
    @property
    def multi_label(self) -> bool: ...
    @property
    def task(self) -> str: ...
    @property
    def reading(self) -> Mapping[str, Any]: ...


def task_of(data: _Labelled) -> Task:
    """The task of a `Dataset`, or of a run's config."""
    if data.task not in _TASKS:
        raise TorchcapsError(f"The task {data.task!r:.40} comes from a later release of torchcaps.")
    task = SeveralLabels if data.multi_label else _TASKS[data.task]
    return task(data.labels).restored(data.reading)
