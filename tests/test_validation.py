"""Options are checked against their annotations, and become values that a run can store."""

import numpy as np
import pytest

from torchcaps import TorchcapsError
from torchcaps.training import TrainOptions


def test_numpys_numbers_become_plain():
    given = {"epochs": np.int64(2), "lr": 1, "seed": 2**127, "val_fraction": np.float32(0.5)}
    options = TrainOptions.from_keywords(given)
    found = [options.epochs, options.lr, options.seed, options.data.val_fraction]
    assert found == [2, 1, 2**127, 0.5] and list(map(type, found)) == [int, float, int, float]


@pytest.mark.parametrize(
    ("name", "value", "wanted"),
    [
        ("epochs", 0, "a whole number from 1 up"),
        ("epochs", 1.5, "a whole number"),
        ("batch_size", "8", "a whole number"),
        ("max_length", 10**20, "at most 1,000,000,000,000"),
        ("seed", -(2**127), "a whole number from 0 up"),
        ("lr", float("nan"), "a number above 0"),
        ("minutes", float("inf"), "a number above 0"),
        ("test_fraction", 1, "at least 0 and below 1"),
        ("finetune", "no", "True or False"),
        ("recipe", object(), "a name"),
        ("folders", "both", "classes, parts or skip"),
        ("label_separator", "", "what stands between labels"),
        ("out", 3, "a name or a path"),
        ("set", [1], "a dict"),
    ],
)
def test_a_wrong_value_is_named(name, value, wanted):
    with pytest.raises(TorchcapsError, match=f"^{name}= must be {wanted}"):
        TrainOptions.from_keywords({name: value})
