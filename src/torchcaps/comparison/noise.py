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

from torchcaps.data.targets import multi_hot
from torchcaps.tasks import Task
from torchcaps.tasks.one_label import wilson_interval

LEVEL = 0.95
# More groups than this are left out several at a time, which bounds the time and the memory.
_MOST_BLOCKS = 2000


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
        self.task, self._truth = task, multi_hot(targets, len(task.labels))

    def estimates(self, decisions: Sequence[np.ndarray]) -> dict[str, Estimate]:
        """Figures as `Task.summarise` defines them, from each seed's decisions."""
        found = [self._figures(one) for one in decisions]
        stacked = {name: np.stack([one[name] for one in found]) for name in found[0]}
        return {name: Estimate(one[:, 0], one[:, 1:].mean(0)) for name, one in stacked.items()}

    def class_f1(self, decisions: Sequence[np.ndarray]) -> np.ndarray:
        """Each class's F1, averaged over the seeds."""
        predicted = [multi_hot(one, self._truth.shape[1]) for one in decisions]
        support = self._truth.sum(0)
        return np.mean([_f1((p & self._truth).sum(0), p.sum(0) + support) for p in predicted], 0)

    def interval(self, estimate: Estimate) -> list[float]:
        """Around a figure from 0 to 1.

        It is Wilson's, for as many independent examples as would be this noisy. So it stays within
        bounds, and keeps a width where a model makes no mistake.
        """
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
        margin = math.hypot(paired.margin(level), stats.norm.ppf((1 + level) / 2) / self.examples)
        return paired.value, [max(-1.0, paired.value - margin), min(1.0, paired.value + margin)]

    def _figures(self, decided: np.ndarray) -> dict[str, np.ndarray]:
        """Each figure on all examples, and then without each block. Shape (1 + blocks,)."""
        predicted = multi_hot(decided, self._truth.shape[1])
        right = self._totals((predicted == self._truth).all(1))
        share = right / np.maximum(self._totals(np.ones(self.examples)), 1)
        hits = self._totals(predicted & self._truth)  # (1 + blocks, classes)
        claims = self._totals(predicted) + self._totals(self._truth)
        macro_f1 = _f1(hits, claims).sum(1) / np.maximum((claims > 0).sum(1), 1)
        f1 = _f1(hits.sum(1), claims.sum(1))
        found = {"accuracy": share, "exact_match": share, "f1": f1, "macro_f1": macro_f1}
        return {name: found[name] for name in self.task.figures if name in found}

    def _totals(self, values: np.ndarray) -> np.ndarray:
        by_block = self._blocks @ values
        whole = by_block.sum(0, keepdims=True)
        return np.concatenate([whole, whole - by_block])


def _f1(hits: np.ndarray, claims: np.ndarray) -> np.ndarray:
    """`claims` counts a class's predictions and its examples."""
    return 2 * hits / np.maximum(claims, 1)
