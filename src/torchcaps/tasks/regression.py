"""Each example has a number. Targets are float64, of shape (examples,).

Any model serves. It gets two outputs, `lower` and `higher`, and the number lies at the difference
of their scores. So a capsule model routes between the two, as it would between classes.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict
from typing import Any, ClassVar, Self

import numpy as np
import torch
from torch import Tensor, nn

from torchcaps.data import Dataset
from torchcaps.errors import TorchcapsError, logger
from torchcaps.models import Model
from torchcaps.tasks.base import Task
from torchcaps.tasks.target_scale import TargetScale

_STRATA, _STRATUM = 10, 20


class Scale(nn.Module):
    """From scores (batch, 2) to the numbers, (batch, 1)."""

    output = "values"

    def __init__(self, scale: TargetScale) -> None:
        super().__init__()
        self.scale = scale

    def forward(self, scores: Tensor) -> Tensor:
        return self.scale.numbers(scores[:, 1:] - scores[:, :1])

    def evidence(self, scores: Tensor) -> Tensor:
        return self(scores.double())


class Regression(Task):
    """All figures are in the units of the targets, whatever their `scale`."""

    name = "regress"
    figures = ("mae", "rmse", "r2")
    interval_figures: ClassVar[Mapping[str, float]] = {"r2": -np.inf}
    model_arguments: ClassVar[Mapping[str, Any]] = {"decoder": False}
    varies_unasked = False  # The number may well be an angle, a size or a place.

    def __init__(self, labels: Sequence[str], scale: TargetScale | None = None) -> None:
        super().__init__(labels)
        self.outputs, self.score_width = ["lower", "higher"], 2
        self.scale = scale or TargetScale()

    def settings(self, targets: np.ndarray) -> dict[str, Any]:
        scale = TargetScale.fit(targets)
        if scale.transform != "none":
            logger.info(
                f"The targets have a long tail, so the model learns their {scale.transform}. "
                "Predictions and figures are in their own units."
            )
        return asdict(scale)

    def restored(self, settings: Mapping[str, Any]) -> Self:
        return type(self)(self.labels, TargetScale(**settings))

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

    def step_targets(self, targets: np.ndarray) -> np.ndarray:
        lead = self.scale.leads(targets)
        return np.stack([1 - lead, 1 + lead], 1).astype(np.float32) / 2

    direct_targets = step_targets

    def loss(self, model: Model, inputs: Tensor, target: Tensor, progress: float) -> Tensor:
        nothing: Any = None  # A decoder would take the target for classes.
        return (model.training_output(inputs, nothing).scores - target).square().sum(1).mean()

    def criterion(self, balance: bool = False) -> str:
        return "r2"

    def calibration(self, stored: Mapping[str, Any] | None, model: Model) -> Any:
        return Scale(self.scale)

    def decide(self, scores: np.ndarray) -> np.ndarray:
        leads = scores[:, 1].astype(np.float64) - scores[:, 0]
        return self.scale.numbers(torch.from_numpy(leads)).numpy()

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

    def per_example(
        self, scores: np.ndarray, targets: np.ndarray, calibration: Any
    ) -> dict[str, list[Any]]:
        answers = self.decide(scores)
        columns = {"target": targets, "prediction": answers, "error": answers - targets}
        return {name: values.tolist() for name, values in columns.items()}

    def constant_answer(self, targets: np.ndarray) -> np.ndarray:
        return np.full(len(targets), targets.mean())
