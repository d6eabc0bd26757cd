"""How far a figure could move with another draw of the examples."""

import math

import numpy as np

from torchcaps.tasks.base import Task


def intervals(
    task: Task, scores: np.ndarray, targets: np.ndarray, groups: np.ndarray
) -> dict[str, list[float] | None]:
    """The 95 % interval of each of the task's `interval_figures`, or None for just one group.

    A jackknife over the groups gives the standard error. The interval is even in the logarithm of
    one minus the figure, so it is longer below, and never exceeds 1.
    """
    from scipy.special import stdtrit

    units = np.unique(groups, return_inverse=True)[1]
    count = int(units.max()) + 1

    def without_each(values: np.ndarray) -> np.ndarray:
        sums = np.zeros((count, *values.shape[1:]))
        np.add.at(sums, units, values)
        return sums.sum(0) - sums

    found: dict[str, list[float] | None] = {}
    for name, least in task.interval_figures.items():
        decided = task.decide(scores)
        shortfall = 1 - task.judge(decided, targets)[name]
        error = math.sqrt((count - 1) * task.tallied(decided, targets, without_each)[name].var())
        factor = math.exp(min(stdtrit(max(count - 1, 1), 0.975) * error / (shortfall or 1), 50))
        ends = [max(least, 1 - shortfall * factor), 1 - shortfall / factor]
        found[f"{name}_interval"] = ends if count > 1 else None
    return found
