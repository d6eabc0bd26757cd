"""Intervals that allow both for the draw of the test examples and for the seeds.

The noise of the test sample comes from a jackknife: the figure, averaged over seeds, is computed
again without each group in turn. The noise of training is the variance between seeds, added
up over the folds, whose trainings are independent. A difference is taken before either, so that
what two models share cancels.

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
# With fewer degrees of freedom, a margin this wide says more of the t quantile than of the model.
_FEW_DEGREES, _USELESS_MARGIN = 4, 0.1


class Estimate(NamedTuple):
    """A figure, or the difference of two.

    Attributes:
        seeds: Its value for each seed. A model without randomness has one.
        left_out: Its mean over the seeds, without each block of examples in turn.
        swapped: (folds, seeds). Its value with that seed in that fold, and the first in the others.
    """

    seeds: np.ndarray
    left_out: np.ndarray
    swapped: np.ndarray

    @property
    def value(self) -> float:
        return float(self.seeds.mean())

    def less(self, other: "Estimate") -> "Estimate":
        return Estimate(*(ours - theirs for ours, theirs in zip(self, other, strict=True)))

    def margin(self, level: float) -> float:
        """Half the width of a two-sided interval."""
        if (blocks := len(self.left_out)) == 1:
            return math.inf
        of_sample = _margin((blocks - 1) * self.left_out.var(), blocks - 1, level)
        return math.hypot(of_sample, _margin(*self._training_noise(), level))

    def too_few_trainings(self) -> bool:
        """Whether so few trainings differ so much that an interval would say nothing."""
        variance, degrees = self._training_noise()
        return degrees < _FEW_DEGREES and _margin(variance, degrees, LEVEL) > _USELESS_MARGIN

    def _training_noise(self) -> tuple[float, float]:
        """The variance of `value`, and Satterthwaite's degrees of freedom over the folds."""
        seeds = len(self.seeds)
        if seeds == 1 or not (parts := self.swapped.var(1, ddof=1) / seeds).any():
            return 0.0, 1.0
        shares = parts / parts.sum()
        return float(parts.sum()), (seeds - 1) / float((shares**2).sum())


def _margin(variance: float, degrees: float, level: float) -> float:
    return math.sqrt(variance) * float(stats.t.ppf((1 + level) / 2, degrees))


def _picked(figures: Sequence[Sequence[dict[str, float]]], name: str) -> list[list[float]]:
    return [[one[name] for one in fold] for fold in figures]


class Sample:
    """The tested examples.

    Args:
        groups: A number per example, or None if the examples are independent.
        sizes: Of the folds, whose examples follow each other. Default: all are one fold.
    """

    def __init__(
        self, targets: np.ndarray, task: Task, groups: np.ndarray | None, sizes: Sequence[int] = ()
    ) -> None:
        count = len(targets)
        self._folds = np.split(np.arange(count), np.cumsum(sizes)[:-1].astype(int))
        units = np.arange(count) if groups is None else np.unique(groups, return_inverse=True)[1]
        self.examples, self.units = count, int(units.max()) + 1
        block = np.random.default_rng(0).permutation(self.units)[units] % _MOST_BLOCKS
        self._blocks = sparse.csr_array((np.ones(count), (block, np.arange(count))))
        self.task, self._targets = task, targets

    def estimates(self, decisions: Sequence[np.ndarray]) -> dict[str, Estimate]:
        """Figures as `Task.summarise` defines them, from each seed's decisions."""
        found = [self.task.tallied(one, self._targets, self._totals) for one in decisions]
        stacked = {name: np.stack([one[name] for one in found]) for name in found[0]}
        swapped = [
            [self._swapped(decisions[0], one, at) for one in decisions] for at in self._folds
        ]
        return {
            name: Estimate(one[:, 0], one[:, 1:].mean(0), np.array(_picked(swapped, name)))
            for name, one in stacked.items()
        }

    def by_training(self, decisions: Sequence[np.ndarray]) -> dict[str, list[list[float]]]:
        """Each figure on each fold's own examples, by fold and then by seed."""
        found = [
            [self._figures(one[rows], self._targets[rows]) for one in decisions]
            for rows in self._folds
        ]
        return {name: _picked(found, name) for name in found[0][0]}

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
        paired = first.less(second)
        # Where models disagree on a handful of examples, the next sample may hold one more.
        shares = isinstance(self.task, Classification)
        one_more = shares * stats.norm.ppf((1 + level) / 2) / self.examples
        margin, most = math.hypot(paired.margin(level), one_more), 1.0 if shares else _WIDEST
        return paired.value, [max(-most, paired.value - margin), min(most, paired.value + margin)]

    def _swapped(self, first: np.ndarray, other: np.ndarray, rows: np.ndarray) -> dict[str, float]:
        mixed = first.copy()
        mixed[rows] = other[rows]
        return self._figures(mixed, self._targets)

    def _figures(self, decided: np.ndarray, targets: np.ndarray) -> dict[str, float]:
        return Task.judge(self.task, decided, targets)  # Only those that have intervals.

    def _totals(self, values: np.ndarray) -> np.ndarray:
        """The sum over all examples, and then without each block. Shape (1 + blocks, ...)."""
        by_block = self._blocks @ values
        whole = by_block.sum(0, keepdims=True)
        return np.concatenate([whole, whole - by_block])
