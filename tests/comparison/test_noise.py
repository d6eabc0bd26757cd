"""The intervals, on simulated models whose true accuracies are known."""

import numpy as np
import pytest

from torchcaps.comparison.noise import Sample
from torchcaps.comparison.summary import differences
from torchcaps.tasks import OneLabel, SeveralLabels

TRIALS = 200


def simulate(rng, *, gap=0.0, seeds=3, seed_noise=0.0, groups=300, size=1, taste=1.0):
    """A sample, and the accuracy of three models. Without a `gap` they are equally good.

    Each model has its own `taste` in groups, the same for every seed, and each seed its own luck.
    """
    group = np.repeat(np.arange(groups), size)
    targets = rng.integers(0, 2, len(group))
    sample, ease, found = Sample(targets, OneLabel("ab"), group), rng.normal(1.5, 1, len(group)), []
    for lead in (gap, 0, 0):
        skill = ease + lead + taste * rng.normal(size=groups)[group]
        luck = seed_noise * rng.normal(size=(seeds, 1))
        right = skill + luck + 0.5 * rng.normal(size=(seeds, len(group))) > 0
        found.append(sample.estimates(np.where(right, targets, 1 - targets))["accuracy"])
    return sample, found


def outcomes(trials=TRIALS, **setting):
    """(trials, 2): the first model against each of the others."""
    rng, rows = np.random.default_rng(0), []
    for _ in range(trials):
        sample, (ours, *others) = simulate(rng, **setting)
        found = differences({n: (ours, one) for n, one in enumerate(others)}, sample, judged=True)
        rows.append([one["outcome"] for one in found.values()])
    return np.array(rows)


@pytest.mark.parametrize(
    "setting",
    [{}, {"seed_noise": 0.7, "taste": 0.0}, {"groups": 12, "size": 30}],
    ids=["test sample", "seeds", "groups"],
)
def test_equal_models_seldom_differ_in_any_comparison(setting):
    # 5 %, and two standard errors of the simulation.
    assert (outcomes(**setting) != "within-noise").any(1).mean() <= 0.08


def test_a_real_gap_is_found():
    """About eight points, on 500 examples with the default five seeds."""
    found = outcomes(50, gap=0.7, seeds=5, seed_noise=0.05, groups=500, taste=0.5)
    assert (found == "better").mean() >= 0.9


def test_an_interval_covers_the_true_accuracy_and_is_no_wider_than_it_need_be():
    rng, covered, widths = np.random.default_rng(0), [], []
    sample = Sample(np.zeros(200, dtype=np.int64), OneLabel("ab"), None)
    for _ in range(TRIALS):
        low, high = sample.interval(sample.estimates([rng.binomial(1, 0.1, 200)])["accuracy"])
        covered.append(low <= 0.9 <= high)
        widths.append(high - low)
    assert np.mean(covered) >= 0.92
    assert np.mean(widths) == pytest.approx(2 * 1.96 * (0.9 * 0.1 / 200) ** 0.5, rel=0.05)


def test_the_folds_trainings_narrow_the_interval_and_it_still_covers():
    rng, targets, hits, widths = np.random.default_rng(0), np.zeros(1000, int), [], []
    sample, whole = (Sample(targets, OneLabel("ab"), None, sizes) for sizes in ([200] * 5, ()))
    for _ in range(100):
        rates = rng.normal(0.2, 0.05, (2, 5)).repeat(200, 1)  # Two seeds on each of five folds.
        decisions = list((rng.random(1000) < rates).astype(int))
        folded, pooled = (one.estimates(decisions)["accuracy"] for one in (sample, whole))
        hits.append(abs(folded.value - 0.8) <= folded.margin(0.95))
        widths.append([folded.margin(0.95), pooled.margin(0.95)])
    narrow, wide = np.mean(widths, 0)
    assert np.mean(hits) >= 0.92 and narrow < wide / 2


@pytest.mark.parametrize(
    ("mistakes", "too_few"), [((9, 0), True), ((9, 9), False), ((9, 0) * 3, False)]
)
def test_two_seeds_that_differ_much_give_no_range(mistakes, too_few):
    sample = Sample(np.zeros(100, int), OneLabel("ab"), None)
    decisions = [(np.arange(100) < count).astype(int) for count in mistakes]
    assert sample.estimates(decisions)["accuracy"].too_few_trainings() == too_few


def test_copies_within_a_group_add_no_certainty():
    targets, decided = np.arange(40) % 2, np.arange(40) % 5 % 2
    once = Sample(targets, OneLabel("ab"), None)
    copied = Sample(targets.repeat(10), OneLabel("ab"), np.arange(40).repeat(10))
    for name, estimate in once.estimates([decided]).items():
        other = copied.estimates([decided.repeat(10)])[name]
        assert other.margin(0.95) == pytest.approx(estimate.margin(0.95))


def test_a_flawless_model_keeps_wilsons_interval():
    targets = np.arange(100) % 2
    sample = Sample(targets, OneLabel("ab"), None)
    flawless = sample.estimates([targets, targets])["accuracy"]
    assert sample.interval(flawless) == pytest.approx([0.963, 1.0], abs=1e-3)
    value, (low, high) = sample.difference(flawless, flawless, 2)
    assert low < value == 0 < high


@pytest.mark.parametrize("several", [False, True])
def test_figures_are_those_of_evaluate(several):
    rng = np.random.default_rng(0)
    scores = rng.random((2500, 4)) * [1, 1, 1, 0]  # More than the blocks, and a class unused.
    targets = rng.random((2500, 4)) < [0.4, 0.4, 0.1, 0] if several else rng.integers(0, 3, 2500)
    task = (SeveralLabels if several else OneLabel)("abcd")
    found = Sample(targets, task, None).estimates([task.decide(scores)])
    expected = task.summarise(scores, targets)
    assert len(found) == 2 + several
    assert {name: one.value for name, one in found.items()} == pytest.approx(
        {name: expected[name] for name in found}
    )
