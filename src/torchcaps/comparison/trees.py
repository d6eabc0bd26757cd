"""Gradient-boosted trees, the usual rival on a table of features."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from torchcaps.comparison.linear import Linear, best_on_validation, on_target_scale
from torchcaps.data import Dataset, Split
from torchcaps.tasks import Regression, SeveralLabels, Task, task_of

NAME = "gradient-boosted trees"
_LEAVES, _ROUNDS = (4, 31), (30, 100, 300)


class Trees(Linear):
    """Fitted trees, which answer as a linear rival does."""

    @property
    def parameters(self) -> int:
        """The most leaves that its trees can have."""
        trees = self.settings["max_iter"] * (len(self.task.labels) if self.task.labels[2:] else 1)
        return trees * self.settings["max_leaf_nodes"]


def boosted_trees(task: Task, examples: int, *, balance: bool = False, **settings: Any) -> Any:
    """An estimator for this task's targets. Its leaves suit a small table too."""
    from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
    from sklearn.multiclass import OneVsRestClassifier

    settings |= {"min_samples_leaf": int(np.clip(examples // 20, 1, 20)), "early_stopping": False}
    if isinstance(task, Regression):
        return HistGradientBoostingRegressor(**settings, random_state=0)
    weights = "balanced" if balance else None
    trees = HistGradientBoostingClassifier(**settings, class_weight=weights, random_state=0)
    return OneVsRestClassifier(trees) if isinstance(task, SeveralLabels) else trees


def fit_trees(
    matrix: np.ndarray, data: Dataset, split: Split, criterion: str, *, balance: bool
) -> Linear:
    """Choose the trees' size and number by a validation figure of `Task.summarise`."""
    task, train, held = task_of(data), split["train"], split["validation"]

    def candidates() -> Iterator[tuple[Linear, Any]]:
        for leaves in _LEAVES if len(held) else [31]:
            for rounds in _ROUNDS if len(held) else [100]:
                settings = {"max_leaf_nodes": leaves, "max_iter": rounds}
                trees = boosted_trees(task, len(train), balance=balance, **settings)
                fitted = on_target_scale(trees, task, data.targets[train])
                fitted.fit(matrix[train], data.targets[train])
                yield Trees(np.asarray, fitted, task, settings), matrix[held]

    return best_on_validation(candidates(), data.targets[held], criterion, balance)
