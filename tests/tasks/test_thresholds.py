import numpy as np
import pytest
from sklearn.metrics import accuracy_score, f1_score, precision_recall_fscore_support

from torchcaps.tasks import SeveralLabels
from torchcaps.tasks.calibration import Calibration
from torchcaps.tasks.thresholds import rare_class_offsets, tune


def test_a_small_validation_split_shares_the_middle_of_the_gap():
    targets = np.array([[1, 0], [0, 1], [1, 1], [0, 0]], dtype=bool)
    assert tune(np.where(targets, 0.4, 0.1), targets) == pytest.approx([0.25, 0.25], abs=0.011)
    assert tune(np.zeros((4, 2)), targets & False).tolist() == [0.5, 0.5]


@pytest.mark.parametrize("macro", [False, True])
def test_only_common_labels_get_their_own(macro):
    rng = np.random.default_rng(0)
    targets = rng.random((600, 4)) < [0.4, 0.4, 0.02, 0.02]
    scores = targets * 0.2 + [0.2, 0.4, 0.2, 0.4] + rng.normal(0, 0.05, targets.shape)
    low, high, rare, other_rare = tune(scores, targets, macro=macro)
    assert low < high and low <= rare == other_rare <= high


def test_figures_of_several_labels_agree_with_scikit_learn():
    rng = np.random.default_rng(0)
    scores, targets = rng.random((50, 3)), rng.random((50, 3)) < 0.3
    thresholds = np.array([0.3, 0.5, 0.8])
    report = SeveralLabels("abc", thresholds).report(scores, targets, Calibration([1, 0, 0]))
    predicted = scores >= thresholds
    micro = precision_recall_fscore_support(targets, predicted, average="micro")[:3]
    assert [report[key] for key in ("precision", "recall", "f1")] == pytest.approx(micro)
    assert report["exact_match"] == accuracy_score(targets, predicted)
    assert report["macro_f1"] == pytest.approx(f1_score(targets, predicted, average="macro"))
    assert report["per_class"]["c"]["f1"] == pytest.approx(f1_score(targets[:, 2], predicted[:, 2]))


def test_offsets_reach_a_rare_class_that_never_wins():
    targets = np.array([0] * 196 + [1] * 4)
    rare = np.concatenate([np.linspace(-4, -2.2, 196), np.linspace(-1.8, -1, 4)])
    logits = np.stack([np.zeros(200), rare], 1)
    offsets = rare_class_offsets(logits, targets, np.array([1470, 30]))
    assert np.array_equal((logits + offsets).argmax(1), targets)
    assert not rare_class_offsets(logits, targets, np.array([30, 30])).any()
