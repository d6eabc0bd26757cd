"""The transform of a regression's targets, and predictions beyond the training range."""

import numpy as np
import pytest
import torch

import torchcaps
from torchcaps.tasks.target_scale import TargetScale

RNG = np.random.default_rng(0)
TARGETS = {
    "normal": (RNG.normal(50, 10, 500), "none"),
    "even": (RNG.uniform(0, 9, 500), "none"),
    "ages": (RNG.integers(18, 70, 500).astype(float), "none"),
    "prices": (np.exp(10 + 2 * RNG.normal(size=500)), "log"),
    "counts": (np.floor(np.exp(1 + 2 * RNG.normal(size=500))), "asinh"),
    "returns": (RNG.standard_cauchy(500), "asinh"),
}


@pytest.mark.parametrize(("targets", "transform"), TARGETS.values(), ids=TARGETS)
def test_a_long_tail_is_transformed_and_undone(targets, transform):
    scale = TargetScale.fit(targets)
    assert scale.transform == transform
    back = scale.numbers(torch.from_numpy(scale.leads(targets)))
    np.testing.assert_allclose(back, targets, rtol=1e-9, atol=1e-9)


@pytest.mark.parametrize("name", ["prices", "counts"])
def test_no_score_gives_a_negative_price_or_count(name):
    numbers = TargetScale.fit(TARGETS[name][0]).numbers(torch.linspace(-2, 2, 41).double())
    assert numbers.min() >= 0 and numbers.isfinite().all()


def test_predictions_leave_the_training_range(tmp_path):
    gains = np.random.default_rng(1).uniform(1, 2, 160)
    wave = np.sin(np.arange(32) * 0.7)
    options = {"model": "cnn", "set": {"width": 0.5}, "epochs": 30, "progress": False}
    regressor = torchcaps.train((gains[:, None] * wave, gains), out=tmp_path, **options)
    assert regressor.predict(2.6 * wave[None])[0] > 2.3
