"""What a task must offer, so that one loop and one classifier serve them all."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, NoReturn, Self

import numpy as np
from torch import Tensor, nn

from torchcaps.data import Dataset
from torchcaps.errors import TorchcapsError, option
from torchcaps.models import Model


class Readout(nn.Module):
    """What stands for a `Calibration` in a task that fits none.

    Attributes:
        output: What an exported file calls its result.
    """

    output = "probabilities"
    examples = 0


class Task(ABC):
    """The form of the targets, and all that follows from it. Scores are (examples, outputs).

    Attributes:
        name: As in `Dataset.task`.
        figures: The keys of `summarise`.
        class_figure: What `by_class` gives.
        linear_name: What `adapt_estimator` gives.
        answer_field: The field of a `Prediction` that holds one of `answers`.
        wording: The task's own phrases, for the command's output and the page of `explain`.
        varies_unasked: Whether a recipe's augmentation is likely to keep the targets.
        labels: The names of the classes, or of what else is predicted.
        thresholds: One per label, if the task decides by them.
    """

    name: ClassVar[str] = "classify"
    figures: ClassVar[tuple[str, ...]]
    class_figure: ClassVar[str] = "f1"
    linear_name: ClassVar[str] = "logistic regression"
    answer_field: ClassVar[str]
    wording: ClassVar[Mapping[str, str]]
    varies_unasked: ClassVar[bool] = True
    thresholds: list[float] | None = None

    def __init__(self, labels: Sequence[str]) -> None:
        self.labels = list(labels)

    @property
    def outputs(self) -> list[str]:
        """The names of the model's outputs."""
        return self.labels

    @property
    def score_width(self) -> int:
        """The scores of one example."""
        return len(self.outputs)

    # Splitting and planning

    @abstractmethod
    def strata(self, targets: np.ndarray) -> np.ndarray:
        """A small whole number per example, by which to stratify and to balance."""

    @abstractmethod
    def check_trainable(self, dataset: Dataset, train: np.ndarray) -> None:
        """Raise if nothing could be learned from these examples."""

    def warn_of_gaps(self, dataset: Dataset, split: Mapping[str, np.ndarray]) -> None:  # noqa: B027
        """Warn of what a split lacks."""

    def mention_imbalance(self, targets: np.ndarray) -> None:  # noqa: B027
        """Point out `balance`, if it would help with these training targets."""

    @abstractmethod
    def describe(self, targets: np.ndarray) -> str:
        """What there is to learn in these targets, for the start of training."""

    def settings(self, targets: np.ndarray) -> dict[str, Any]:
        """What it fits to the training targets, for `restored`. A run keeps it in its `reading`."""
        return {}

    def model_arguments(self) -> dict[str, Any]:
        """Those that it needs, of a model that takes them."""
        return {}

    # Training

    def step_targets(self, targets: np.ndarray) -> np.ndarray:
        """As `examples` takes them."""
        return targets

    def direct_targets(self, targets: np.ndarray) -> np.ndarray:
        """As `Model.fit_directly` takes them."""
        return targets

    def examples(self, inputs: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
        """From an augmented batch to what `loss` takes."""
        return inputs, target

    def loss(self, model: Model, inputs: Tensor, target: Tensor, progress: float) -> Tensor:
        """The mean loss of a batch."""
        return model.loss(model.training_output(inputs, target), inputs, target, progress)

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

    def fit_calibration(
        self, model: Model, scores: Tensor, targets: np.ndarray
    ) -> dict[str, Any] | None:
        """The likeliest calibration for held-out examples, in the form that a run stores."""
        return None

    # Restoring from a run

    def restored(self, settings: Mapping[str, Any]) -> Self:
        """The task with what `settings` gave."""
        return self

    def accepts_thresholds(self, stored: object) -> bool:
        """Whether training could have stored these for an epoch."""
        return stored is None

    def accepts_calibration(self, stored: object) -> bool:
        """Whether `fit_calibration` could have given this."""
        return False

    @abstractmethod
    def calibration(self, stored: Mapping[str, Any] | None, model: Model) -> Any:
        """A `Calibration` from what `fit_calibration` gave or from the model, or a `Readout`."""

    # Answering

    def with_thresholds(self, thresholds: Sequence[float] | None) -> "Task":
        """The task that decides by these. None changes nothing."""
        return self if thresholds is None else self.refuse(option("threshold"))

    @abstractmethod
    def decide(self, scores: np.ndarray) -> np.ndarray:
        """What scores stand for, in the form that `tallied` takes."""

    def answers(self, scores: np.ndarray, sure: np.ndarray | None = None) -> list[Any]:
        """The same as `Classifier.predict` gives it. `sure` marks the outputs that may be named."""
        self.refuse("A table of answers")

    def chosen(self, scores: np.ndarray) -> np.ndarray:
        """Which labels the answers are about, as bool (examples, labels)."""
        self.refuse("This figure")

    def confidence(self, scores: np.ndarray) -> np.ndarray:
        """How sure the decision on each output is."""
        self.refuse("This figure")

    def ranking(self, scores: Tensor, probabilities: Tensor) -> Tensor:
        """The values by which the likeliest labels are ordered."""
        self.refuse("A ranking")

    def result_columns(self, top_k: int) -> list[str]:
        """The headings of the answers in a table of results."""
        self.refuse("A table of answers")

    def refuse(self, what: str) -> NoReturn:
        raise TorchcapsError(
            f"{what} is for runs that classify. This one's task is to {self.name}."
        )

    # Measuring

    def adapt_estimator(self, estimator: Any) -> Any:
        """A logistic regression of scikit-learn, made to take this task's targets."""
        return estimator

    def one_by_one(self, estimator: Any) -> Any:
        """The same for a linear classifier that tells only two classes apart."""
        from sklearn.multiclass import OneVsRestClassifier

        return OneVsRestClassifier(estimator)

    def for_data(self, dataset: Dataset) -> "Task":
        """The task by which to measure a run on other data."""
        return self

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
    def warn_if_collapsed(
        self, scores: np.ndarray, targets: np.ndarray, balanced: bool = False
    ) -> None:
        """Warn if examples that differ in their targets all get the same answer.

        `balanced` says whether the run was trained with the option `balance`.
        """
