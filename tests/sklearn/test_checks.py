"""scikit-learn's own checks of an estimator."""

import pytest
from sklearn.base import clone
from sklearn.utils.estimator_checks import parametrize_with_checks

from torchcaps.sklearn import CapsuleClassifier

TINY = CapsuleClassifier(
    epochs=2,
    batch_size=48,
    lr=0.03,
    model_args={"primary_types": 4, "class_dim": 4},
    device="cpu",
)


@pytest.mark.filterwarnings("ignore::torchcaps.TorchcapsWarning")  # Much of their data is noise.
@parametrize_with_checks([TINY])
def test_estimator_check(estimator, check):
    if check.func.__name__ == "check_classifiers_train":  # The one that asks for accuracy.
        estimator = clone(estimator).set_params(epochs=6)
    check(estimator)
