"""Each example has a number. Targets are float64, of shape (examples,).

Any model serves. It gets two outputs, `lower` and `higher`, and the number lies at the difference
of their scores. So a capsule model routes between the two, as it would between classes.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, Self

import numpy as np
from torch import Tensor

from torchcaps.data import Dataset
from torchcaps.errors import TorchcapsError, option, warn
from torchcaps.models import Model
from torchcaps.tasks.base import Readout, Task

_REACH = 0.8  # The farthest training target has the scores 0.1 and 0.9.
_STRATA, _STRATUM = 10, 20


class Scale(Readout):
    """From scores (batch, 2) to the numbers, (batch, 1)."""

    output = "values"

    def __init__(self, centre: float, spread: float) -> None:
        super().__init__()
        self.centre, self.spread = centre, spread

    def forward(self, scores: Tensor) -> Tensor:
        return self.centre + self.spread * (scores[:, 1:] - scores[:, :1])

    def evidence(self, scores: Tensor) -> Tensor:
        return self(scores.double())


class Regression(Task):
    """The answer is centre + spread * (higher - lower)."""

    name = "regress"
    figures = ("mae", "rmse", "r2")
    answer_field = "value"
    linear_name = "ridge regression"
    wording: ClassVar[Mapping[str, str]] = {"outputs": "numbers"}
    varies_unasked = False  # The number may well be an angle, a size or a place.

    def __init__(self, labels: Sequence[str], centre: float = 0.0, spread: float = 1.0) -> None:
        super().__init__(labels)
        self.centre, self.spread = centre, spread

    @property
    def outputs(self) -> list[str]:
        return ["lower", "higher"]

    def settings(self, targets: np.ndarray) -> dict[str, Any]:
        centre = float(targets.mean())
        return {"scale": [centre, float(np.abs(targets - centre).max() / _REACH)]}

    def restored(self, settings: Mapping[str, Any]) -> Self:
        return type(self)(self.labels, *settings.get("scale", ()))

    def model_arguments(self) -> dict[str, Any]:
        return {"decoder": False}

    def strata(self, targets: np.ndarray) -> np.ndarray:
        count = int(np.clip(len(targets) // _STRATUM, 1, _STRATA))
        edges = np.quantile(targets, np.arange(1, count) / count)
        return np.unique(np.searchsorted(edges, targets), return_inverse=True)[1]

    def check_trainable(self, dataset: Dataset, train: np.ndarray) -> None:
        if not np.ptp(dataset.targets[train]):
            raise TorchcapsError(
                f"Every training example in {dataset.source} has the value "
                f"{dataset.targets[train[0]]:g}, so there is nothing to learn."
            )

    def describe(self, targets: np.ndarray) -> str:
        return f"{self.labels[0]:.40} from {targets.min():g} to {targets.max():g}"

    def step_targets(self, targets: np.ndarray) -> np.ndarray:
        lead = (targets - self.centre) / self.spread
        return np.stack([1 - lead, 1 + lead], 1).astype(np.float32) / 2

    direct_targets = step_targets

    def loss(self, model: Model, inputs: Tensor, target: Tensor, progress: float) -> Tensor:
        nothing: Any = None  # A decoder would take the target for classes.
        return (model.training_output(inputs, nothing).scores - target).square().sum(1).mean()

    def criterion(self, balance: bool = False) -> str:
        return "r2"

    def calibration(self, stored: Mapping[str, Any] | None, model: Model) -> Any:
        return Scale(self.centre, self.spread)

    def decide(self, scores: np.ndarray) -> np.ndarray:
        return self.centre + self.spread * (scores[:, 1].astype(np.float64) - scores[:, 0])

    def answers(self, scores: np.ndarray, sure: np.ndarray | None = None) -> list[float]:
        return self.decide(scores).tolist()

    def chosen(self, scores: np.ndarray) -> np.ndarray:
        return np.ones((len(scores), 1), bool)

    def ranking(self, scores: Tensor, probabilities: Tensor) -> Tensor:
        return probabilities

    def result_columns(self, top_k: int) -> list[str]:
        return ["prediction"]

    def adapt_estimator(self, estimator: Any) -> Any:
        from sklearn.linear_model import Ridge

        return Ridge(1 / estimator.C, random_state=0)

    one_by_one = adapt_estimator

    def tallied(
        self, decided: np.ndarray, targets: np.ndarray, total: Callable[[np.ndarray], np.ndarray]
    ) -> dict[str, np.ndarray]:
        """R² is 0 where all targets are equal."""
        errors, centred = decided - targets, targets - targets.mean()
        count, squares = np.maximum(total(np.ones(len(targets))), 1), total(errors**2).clip(0)
        variation = total(centred**2) - total(centred) ** 2 / count
        varies = variation > 1e-12 * (centred**2).sum()
        r2 = np.where(varies, 1 - squares / np.where(varies, variation, 1), 0)
        return {"mae": total(np.abs(errors)) / count, "rmse": np.sqrt(squares / count), "r2": r2}

    def constant_answer(self, targets: np.ndarray) -> np.ndarray:
        return np.full(len(targets), targets.mean())

    def warn_if_collapsed(
        self, scores: np.ndarray, targets: np.ndarray, balanced: bool = False
    ) -> None:
        if self.decide(scores).std() < targets.std() / 100:
            warn(
                f"The model predicts nearly the same for all {len(targets):,} examples. Train for "
                f"longer, or change {option('lr')}."
            )
