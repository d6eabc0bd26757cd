"""Intervals that allow both for the draw of the test examples and for the seeds.

The noise of the test sample comes from a jackknife: the figure, averaged over seeds, is computed
again without each group in turn. The noise of training is the variance between seeds. A difference
is taken before either, so that what two models share cancels.

With few seeds their variance is itself uncertain. Welch's degrees of freedom would then be too
bold whenever the seeds happen to agree, so each part gets its own t quantile (Banerjee, 1961).
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse, stats

from torchcaps.tasks import Task
from torchcaps.tasks.classification import Classification
from torchcaps.tasks.one_label import wilson_interval

LEVEL = 0.95
# More groups than this are left out several at a time, which bounds the time and the memory.
_MOST_BLOCKS = 2000
_WIDEST = 1e30  # JSON has no infinity.


class Estimate(NamedTuple):
    """A figure, or the difference of two.

    Attributes:
        seeds: Its value for each seed. A model without randomness has one.
        left_out: Its mean over the seeds, without each block of examples in turn.
    """

    seeds: np.ndarray
    left_out: np.ndarray

    @property
    def value(self) -> float:
        return float(self.seeds.mean())

    def margin(self, level: float) -> float:
        """Half the width of a two-sided interval."""
        blocks, seeds = len(self.left_out), len(self.seeds)
        parts = [((blocks - 1) * self.left_out.var(), blocks - 1)]
        if seeds > 1:
            parts.append((self.seeds.var(ddof=1) / seeds, seeds - 1))
        if blocks == 1:
            return math.inf
        return math.sqrt(sum(var * stats.t.ppf((1 + level) / 2, df) ** 2 for var, df in parts))


class Sample:
    """The tested examples.

    Args:
        groups: A number per example, or None if the examples are independent.
    """

    def __init__(self, targets: np.ndarray, task: Task, groups: np.ndarray | None) -> None:
        count = len(targets)
        units = np.arange(count) if groups is None else np.unique(groups, return_inverse=True)[1]
        self.examples, self.units = count, int(units.max()) + 1
        block = np.random.default_rng(0).permutation(self.units)[units] % _MOST_BLOCKS
        self._blocks = sparse.csr_array((np.ones(count), (block, np.arange(count))))
        self.task, self._targets = task, targets

    def estimates(self, decisions: Sequence[np.ndarray]) -> dict[str, Estimate]:
        """Figures as `Task.summarise` defines them, from each seed's decisions."""
        found = [self.task.tallied(one, self._targets, self._totals) for one in decisions]
        stacked = {name: np.stack([one[name] for one in found]) for name in found[0]}
        return {name: Estimate(one[:, 0], one[:, 1:].mean(0)) for name, one in stacked.items()}

    def by_class(self, decisions: Sequence[np.ndarray]) -> dict[str, float]:
        """Each class's figure, averaged over the seeds."""
        found = [self.task.by_class(one, self._targets) for one in decisions]
        return {label: float(np.mean([one[label] for one in found])) for label in found[0]}

    def interval(self, estimate: Estimate) -> list[float]:
        """Around a figure.

        For a share of examples it is Wilson's, for as many independent ones as would be this noisy.
        So it stays within bounds, and keeps a width where a model makes no mistake.
        """
        if not isinstance(self.task, Classification):
            margin = min(estimate.margin(LEVEL), _WIDEST)
            return [estimate.value - margin, estimate.value + margin]
        share, z = estimate.value, stats.norm.ppf((1 + LEVEL) / 2)
        spread, margin = share * (1 - share), estimate.margin(LEVEL)
        if math.isinf(margin):
            return [0.0, 1.0]
        size = min(spread * (z / margin) ** 2, self.examples) if margin > 1e-12 else self.units
        return wilson_interval(share, size)

    def difference(
        self, first: Estimate, second: Estimate, comparisons: int
    ) -> tuple[float, list[float]]:
        """`first - second`, and an interval such that all `comparisons` hold together."""
        level = 1 - (1 - LEVEL) / comparisons
        paired = Estimate(first.seeds - second.seeds, first.left_out - second.left_out)
        # Where models disagree on a handful of examples, the next sample may hold one more.
        shares = isinstance(self.task, Classification)
        one_more = shares * stats.norm.ppf((1 + level) / 2) / self.examples
        margin, most = math.hypot(paired.margin(level), one_more), 1.0 if shares else _WIDEST
        return paired.value, [max(-most, paired.value - margin), min(most, paired.value + margin)]

    def _totals(self, values: np.ndarray) -> np.ndarray:
        """The sum over all examples, and then without each block. Shape (1 + blocks, ...)."""
        by_block = self._blocks @ values
        whole = by_block.sum(0, keepdims=True)
        return np.concatenate([whole, whole - by_block])
