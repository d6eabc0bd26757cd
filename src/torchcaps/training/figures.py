"""What a run reports when it ends."""

from collections.abc import Callable

import numpy as np
from torch import Tensor

from torchcaps.inference import metrics
from torchcaps.runs import TrainingState
from torchcaps.training.plan import Plan


def final_figures(
    plan: Plan, score: Callable[[np.ndarray], Tensor], state: TrainingState
) -> dict[str, dict[str, float]]:
    """The figures of the kept epoch, whose scores for some examples `score` gives, by split."""
    split = plan.split
    thresholds = None if state.thresholds is None else np.array(state.thresholds)
    figures = {}
    if len(split["validation"]):
        row = state.history[state.best_epoch - 1]
        kept = {key.removeprefix("val_"): row[key] for key in row if key.startswith("val_")}
        figures["validation"] = {"examples": len(split["validation"]), **kept}
    # Without a test split, some training examples still show whether the model has collapsed.
    tested = len(split["test"]) > 0
    indices = split["test"] if tested else split["train"][:: len(split["train"]) // 500 + 1]
    scores, targets = score(indices).numpy(), plan.dataset.targets[indices]
    metrics.warn_if_collapsed(scores, targets, plan.config.labels, thresholds)
    if tested:
        summary = metrics.summarise(scores, targets, thresholds)
        figures["test"] = {"examples": len(indices), **summary}
    return figures
