import numpy as np
import pytest

from torchcaps.sklearn import CapsuleClassifier

SMALL = {"width": 0.03, "fusion": False, "se": False, "primary_types": 4, "class_dim": 4}


@pytest.fixture(scope="module", autouse=True)
def _reference_backend():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TORCHCAPS_BACKEND", "reference")
        yield


@pytest.fixture(scope="session")
def small():
    """Makes an estimator of the image default, shrunk to learn in a fraction of a second."""

    def make(**changes):
        defaults = {"epochs": 4, "batch_size": 16, "lr": 0.02, "augment": "none", "device": "cpu"}
        model = {"model": "mff-capsnet", "model_args": SMALL}
        return CapsuleClassifier(**{**defaults, **model, **changes})

    return make


@pytest.fixture(scope="session")
def blobs():
    """90 rows of 4 features, and their classes 0, 1 and 2. Not to be changed."""
    y = np.arange(90) % 3
    return np.random.default_rng(0).normal(size=(90, 4)) + 8 * np.eye(4)[y], y


@pytest.fixture(scope="module")
def fitted(small, blobs):
    """Not to be changed."""
    return small().fit(*blobs)
