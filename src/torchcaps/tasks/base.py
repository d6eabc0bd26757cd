"""What a task must offer, so that one loop serves them all."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, Self

import numpy as np
from torch import Tensor

from torchcaps.data import Dataset
from torchcaps.errors import TorchcapsError, option
from torchcaps.models import Model


class Task(ABC):
    """The form of the targets, and all that follows from it. Scores are (examples, outputs).

    Attributes:
        name: As in `Dataset.task`.
        figures: The keys of `summarise`.
        interval_figures: Those that `intervals` serves, each with its least possible value.
        class_figure: What `by_class` gives.
        model_arguments: Those that it needs, of a model that takes them.
        varies_unasked: Whether a recipe's augmentation is likely to keep the targets.
        labels: The names of the classes, or of what else is predicted.
        outputs: The names of the model's outputs.
        score_width: The number of scores of one example.
        thresholds: One per label, if the task decides by them.
    """

    name: ClassVar[str] = "classify"
    figures: ClassVar[tuple[str, ...]]
    interval_figures: ClassVar[Mapping[str, float]] = {}
    class_figure: ClassVar[str] = "f1"
    model_arguments: ClassVar[Mapping[str, Any]] = {}
    varies_unasked: ClassVar[bool] = True
    thresholds: list[float] | None = None

    def __init__(self, labels: Sequence[str]) -> None:
        self.labels = self.outputs = list(labels)
        self.score_width = len(labels)

    # Splitting and planning

    @abstractmethod
    def strata(self, targets: np.ndarray) -> np.ndarray:
        """A small whole number per example, by which to stratify and to balance."""

    @abstractmethod
    def check_trainable(self, dataset: Dataset, train: np.ndarray) -> None:
        """Raise if nothing could be learned from these examples."""

    def settings(self, targets: np.ndarray) -> dict[str, Any]:
        """What it fits to the training targets, for `restored`. A run keeps it."""
        return {}

    # Training

    def step_targets(self, targets: np.ndarray) -> np.ndarray:
        """As `loss` takes them."""
        return targets

    def direct_targets(self, targets: np.ndarray) -> np.ndarray:
        """As `Model.fit_directly` takes them."""
        return targets

    def loss(self, model: Model, inputs: Tensor, target: Tensor, progress: float) -> Tensor:
        """The mean loss of a batch."""
        return model.loss(model.training_output(inputs, target), inputs, target, progress)

    @abstractmethod
    def criterion(self, balance: bool = False) -> str:
        """The one of `figures` whose highest value chooses the epoch."""

    # Restoring from a run, and answering

    def restored(self, settings: Mapping[str, Any]) -> Self:
        """The task with what `settings` gave."""
        return self

    @abstractmethod
    def calibration(self, stored: Mapping[str, Any] | None, model: Model) -> Any:
        """A module from scores to what its `output` names. `stored` is the run's calibration."""

    def with_thresholds(self, thresholds: Sequence[float] | None) -> "Task":
        """The task that decides by these. None changes nothing."""
        if thresholds is not None:
            raise needs_classes(self, option("threshold"))
        return self

    def with_calibration(self, stored: Mapping[str, Any] | None) -> "Task":
        """The task that decides as a run's stored calibration says, if that bears on decisions."""
        return self

    def accepts_calibration(self, stored: object) -> bool:
        """Whether training could have stored this."""
        return False

    @abstractmethod
    def decide(self, scores: np.ndarray) -> np.ndarray:
        """What scores stand for, in the form that `tallied` takes."""

    # Measuring

    def targets_of(self, dataset: Dataset, indices: np.ndarray) -> np.ndarray:
        """These examples' targets, in terms of the task's own labels."""
        return dataset.targets[indices]

    @abstractmethod
    def tallied(
        self, decided: np.ndarray, targets: np.ndarray, total: Callable[[np.ndarray], np.ndarray]
    ) -> dict[str, np.ndarray]:
        """Figures of `summarise`, for each of several subsets of the examples.

        `total` sums (examples, ...) over each subset, to (subsets, ...).
        """

    def by_class(self, decided: np.ndarray, targets: np.ndarray) -> dict[str, float]:
        """Each class's `class_figure`."""
        return {}

    @abstractmethod
    def constant_answer(self, targets: np.ndarray) -> np.ndarray:
        """The decisions of a model that has learned nothing of the inputs."""

    def judge(self, decided: np.ndarray, targets: np.ndarray) -> dict[str, float]:
        """`tallied`, for all examples."""
        found = self.tallied(decided, targets, lambda values: values.sum(0, keepdims=True))
        return {name: float(values[0]) for name, values in found.items()}

    def summarise(self, scores: np.ndarray, targets: np.ndarray) -> dict[str, float]:
        """The figures by which an epoch can be chosen."""
        return self.judge(self.decide(scores), targets)

    def report(self, scores: np.ndarray, targets: np.ndarray, calibration: Any) -> dict[str, Any]:
        """All figures, as `evaluate --json` prints them."""
        return {"examples": len(targets), **self.summarise(scores, targets)}

    @abstractmethod
    def per_example(
        self, scores: np.ndarray, targets: np.ndarray, calibration: Any
    ) -> dict[str, list[Any]]:
        """The columns of `evaluate --per-example`: the truth, the answer and how they compare."""


def needs_classes(task: Task, what: str) -> TorchcapsError:
    """The error for asking `what` of a task that does not classify."""
    return TorchcapsError(f"{what} is for runs that classify. This one's task is to {task.name}.")
