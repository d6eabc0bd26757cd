"""What a run reports when it ends."""

from collections.abc import Callable

import numpy as np
from torch import Tensor

from torchcaps.runs import TrainingState
from torchcaps.training.plan import Plan


def final_figures(
    plan: Plan, score: Callable[[np.ndarray], Tensor], state: TrainingState
) -> dict[str, dict[str, float]]:
    """The figures of the kept epoch, whose scores for some examples `score` gives, by split."""
    split = plan.split
    task = plan.task.with_thresholds(state.thresholds)
    figures = {}
    if len(split["validation"]):
        row = state.history[state.best_epoch - 1]
        kept = {key.removeprefix("val_"): row[key] for key in row if key.startswith("val_")}
        figures["validation"] = {"examples": len(split["validation"]), **kept}
    # Without a test split, some training examples still show whether the model has collapsed.
    tested = len(split["test"]) > 0
    indices = split["test"] if tested else split["train"][:: len(split["train"]) // 500 + 1]
    scores, targets = score(indices).numpy(), plan.dataset.targets[indices]
    task.warn_if_collapsed(scores, targets, plan.settings.balance)
    if tested:
        figures["test"] = {"examples": len(indices), **task.summarise(scores, targets)}
    return figures
