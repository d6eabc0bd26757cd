"""All that a run needs to go on from where it stopped."""

import re
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Self

from torch import Tensor

from torchcaps.data import SPLITS
from torchcaps.runs.errors import damaged
from torchcaps.tasks import SeveralLabels, Task
from torchcaps.validation import conforms

_HEADING = re.compile(r"[a-z][a-z0-9_]*")


@dataclass(kw_only=True)
class TrainingState:
    """Where a run stands. It holds no random state: each step seeds itself from its number.

    Attributes:
        step: Steps taken in all.
        epoch: Epochs completed.
        batch: Steps taken in the present epoch.
        seconds: Time used, over all sittings.
        progress: The share of the budget that is used, from 0 to 1.
        lr: The last step's learning rate.
        loss_sum: The summed loss of the present epoch's examples.
        examples: How many those are.
        right, judged: How many of them were classified rightly, of how many that were looked at.
        history: One row of figures per completed epoch.
        best_epoch: The epoch whose weights are kept, counted from 1. 0 before the first.
        thresholds: That epoch's threshold for each class, if examples may have several labels.
        calibration: That epoch's map from scores to probabilities, or the classes of a mask
            that keep only their largest component. None without a validation split.
        figures: That epoch's figures by split, once the run has finished.
        finished: Whether the budget is spent and the last epoch is validated.
    """

    step: int = 0
    epoch: int = 0
    batch: int = 0
    seconds: float = 0.0
    progress: float = 0.0
    lr: float = 0.0
    loss_sum: float = 0.0
    examples: int = 0
    right: int = 0
    judged: int = 0
    history: list[dict[str, Any]] = field(default_factory=list)
    best_epoch: int = 0
    thresholds: list[float] | None = None
    calibration: dict[str, Any] | None = None
    figures: dict[str, dict[str, float]] = field(default_factory=dict)
    finished: bool = False


_PARTS = ("weights", "best", "optimizer", "average")


@dataclass(kw_only=True)
class Checkpoint:
    """The content of checkpoint.safetensors.

    Attributes:
        weights: The model's present state. In a finished run, that of the best epoch.
        best: The state at the best epoch. Empty where that is `weights`, or there is none yet.
        optimizer: Adam's state. Empty in a finished run.
        average: The mean of the weights so far, while a recipe takes one.
    """

    state: TrainingState
    weights: dict[str, Tensor]
    best: dict[str, Tensor] = field(default_factory=dict)
    optimizer: dict[str, Tensor] = field(default_factory=dict)
    average: dict[str, Tensor] = field(default_factory=dict)

    def flatten(self) -> tuple[dict[str, Tensor], dict[str, Any]]:
        parts = {part: getattr(self, part) for part in _PARTS}
        tensors = {f"{part}/{name}": parts[part][name] for part in parts for name in parts[part]}
        return tensors, asdict(self.state)

    @classmethod
    def unflatten(cls, tensors: dict[str, Tensor], notes: dict[str, Any]) -> Self:
        parts: dict[str, dict[str, Tensor]] = {part: {} for part in _PARTS}
        for key, tensor in tensors.items():
            part, _, name = key.partition("/")
            parts[part][name] = tensor
        return cls(state=TrainingState(**notes), **parts)


def check_state(state: TrainingState, task: Task, path: Path) -> None:
    """Raise if the loop could not go on from `state`, or its figures could not be shown."""
    counts = (state.step, state.batch, state.examples, state.seconds, state.progress)
    between_epochs = state.batch == 0
    checks = {
        "position": min(counts) >= 0
        and 0 <= state.right <= state.judged
        and between_epochs == (state.examples == 0)
        and (state.finished or state.progress < 1 or not between_epochs),
        # It is written to history.csv, where a spreadsheet would execute text.
        "history": len(state.history) == state.epoch
        and conforms(state.history, list[dict[str, float]])
        and all(_HEADING.fullmatch(key) for row in state.history for key in row),
        "best epoch": min(state.epoch, 1) <= state.best_epoch <= state.epoch,
        "thresholds": task.accepts_thresholds(state.thresholds)
        if state.best_epoch and isinstance(task, SeveralLabels)
        else state.thresholds is None,
        "figures": all(
            split in SPLITS and figures.keys() >= {"examples", *task.figures}
            for split, figures in state.figures.items()
        ),
    }
    for name, passed in checks.items():
        if not passed:
            raise damaged(path, f"its {name} cannot be right")
