import numpy as np
import pytest

from torchcaps import TorchcapsWarning
from torchcaps.tasks import OneLabel
from torchcaps.tasks.calibration import Calibration
from torchcaps.tasks.messages import warn_if_collapsed

SCORES = np.array([[0.9, 0.1, 0], [0.8, 0.3, 0], [0.2, 0.7, 0], [0.1, 0.6, 0]])
TARGETS = np.array([0, 0, 0, 1])


def test_a_case_worked_out_by_hand():
    report = OneLabel(["a", "b", "unused"]).report(SCORES, TARGETS, Calibration([1, 0, 0]))
    assert report["accuracy"] == 3 / 4
    assert report["macro_f1"] == pytest.approx((4 / 5 + 2 / 3) / 2)
    assert report["confusion"] == [[2, 1, 0], [0, 1, 0], [0, 0, 0]]
    assert report["per_class"]["b"] == pytest.approx(
        {"precision": 1 / 2, "recall": 1, "f1": 2 / 3, "auroc": 2 / 3, "support": 1}
        | {"specificity": 2 / 3}
    )
    assert report["per_class"]["unused"]["auroc"] is None


def test_predicting_one_class_gets_a_warning():
    with pytest.warns(TorchcapsWarning, match="one class only, 'a'"):
        warn_if_collapsed(OneLabel("abc"), np.ones((4, 3)), TARGETS)


def test_a_balanced_run_is_not_told_to_balance():
    with pytest.warns(TorchcapsWarning, match=r"or add examples of the rare classes\.$"):
        warn_if_collapsed(OneLabel("abc"), np.ones((4, 3)), TARGETS, balanced=True)
