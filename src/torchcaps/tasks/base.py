"""What a task must offer, so that one loop and one classifier serve them all."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Self

import numpy as np
from torch import Tensor

from torchcaps.data import Dataset
from torchcaps.models import Model
from torchcaps.tasks.calibration import Calibration


class Task(ABC):
    """The form of the targets, and all that follows from it. Scores are (examples, outputs).

    Attributes:
        figures: The keys of `summarise`.
        answer_field: The field of a `Prediction` that holds one of `answers`.
        wording: The task's own phrases, for the command's output and the page of `explain`.
        labels: The names of the model's outputs.
        thresholds: One per label, if the task decides by them.
    """

    figures: ClassVar[tuple[str, ...]]
    answer_field: ClassVar[str]
    wording: ClassVar[Mapping[str, str]]
    thresholds: list[float] | None = None

    def __init__(self, labels: Sequence[str]) -> None:
        self.labels = list(labels)

    # Splitting and planning

    @abstractmethod
    def strata(self, targets: np.ndarray) -> np.ndarray:
        """A small whole number per example, by which to stratify and to balance."""

    @abstractmethod
    def check_trainable(self, dataset: Dataset, train: np.ndarray) -> None:
        """Raise if nothing could be learned from these examples."""

    @abstractmethod
    def warn_of_gaps(self, dataset: Dataset, split: Mapping[str, np.ndarray]) -> None:
        """Warn of what a split lacks."""

    @abstractmethod
    def mention_imbalance(self, targets: np.ndarray) -> None:
        """Point out `balance`, if it would help with these training targets."""

    @abstractmethod
    def describe(self, targets: np.ndarray) -> str:
        """What there is to learn in these targets, for the start of training."""

    # Choosing the epoch

    @abstractmethod
    def criterion(self, balance: bool = False) -> str:
        """The one of `figures` whose highest value chooses the epoch."""

    def serve_rare_classes(
        self, model: Model, scores: Tensor, targets: np.ndarray, trained: np.ndarray
    ) -> Tensor:
        """Set the model's `class_offsets` on held-out examples, and return their new scores.

        `trained` holds the training targets. A task with thresholds needs no offsets.
        """
        return scores

    def tuned(self, scores: np.ndarray, targets: np.ndarray, balance: bool = False) -> Self:
        """The task with the thresholds that suit these held-out examples."""
        return self

    @abstractmethod
    def fit_calibration(self, model: Model, scores: Tensor, targets: np.ndarray) -> dict[str, Any]:
        """The likeliest calibration for held-out examples, in the form that a run stores."""

    # Restoring from a run

    def accepts_thresholds(self, stored: object) -> bool:
        """Whether training could have stored these for an epoch."""
        return stored is None

    @abstractmethod
    def accepts_calibration(self, stored: object) -> bool:
        """Whether `fit_calibration` could have given this."""

    @abstractmethod
    def calibration(self, stored: Mapping[str, Any] | None, model: Model) -> Calibration:
        """What `fit_calibration` gave; or the model's default, for a run that has none."""

    # Answering

    @abstractmethod
    def with_thresholds(self, thresholds: Sequence[float] | None) -> "Task":
        """The task that decides by these. None changes nothing."""

    @abstractmethod
    def decide(self, scores: np.ndarray) -> np.ndarray:
        """What scores stand for, in the form of targets."""

    @abstractmethod
    def answers(self, scores: np.ndarray, sure: np.ndarray | None = None) -> list[Any]:
        """The same as `Classifier.predict` gives it. `sure` marks the outputs that may be named."""

    @abstractmethod
    def confidence(self, scores: np.ndarray) -> np.ndarray:
        """How sure the decision on each output is."""

    @abstractmethod
    def ranking(self, scores: Tensor, probabilities: Tensor) -> Tensor:
        """The values by which the likeliest labels are ordered."""

    @abstractmethod
    def result_columns(self, top_k: int) -> list[str]:
        """The headings of the answers in a table of results."""

    # Measuring

    def adapt_estimator(self, estimator: Any) -> Any:
        """A scikit-learn classifier, made to take this task's targets."""
        return estimator

    def for_data(self, dataset: Dataset) -> "Task":
        """The task by which to measure a run on other data."""
        return self

    @abstractmethod
    def targets_of(self, dataset: Dataset, indices: np.ndarray) -> np.ndarray:
        """These examples' targets, in terms of the task's own labels."""

    @abstractmethod
    def summarise(self, scores: np.ndarray, targets: np.ndarray) -> dict[str, float]:
        """The figures by which an epoch can be chosen."""

    @abstractmethod
    def report(
        self, scores: np.ndarray, targets: np.ndarray, calibration: Calibration
    ) -> dict[str, Any]:
        """All figures, as `evaluate --json` prints them."""

    @abstractmethod
    def warn_if_collapsed(
        self, scores: np.ndarray, targets: np.ndarray, balanced: bool = False
    ) -> None:
        """Warn if examples that differ in their targets all get the same answer.

        `balanced` says whether the run was trained with the option `balance`.
        """
