"""All that differs by the form of the targets. A task is looked up once, by `task_of`."""

from collections.abc import Sequence
from typing import Protocol

from torchcaps.tasks.base import Task
from torchcaps.tasks.one_label import OneLabel
from torchcaps.tasks.several_labels import SeveralLabels

__all__ = ["OneLabel", "SeveralLabels", "Task", "task_of"]


class _Labelled(Protocol):
    @property
    def labels(self) -> Sequence[str]: ...
    @property
    def multi_label(self) -> bool: ...


def task_of(data: _Labelled) -> Task:
    """The task of a `Dataset`, or of a run's config."""
    return (SeveralLabels if data.multi_label else OneLabel)(data.labels)
