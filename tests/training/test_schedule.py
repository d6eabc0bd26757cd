import numpy as np
import pytest
import torch

from torchcaps.kinds.store import ArrayStore
from torchcaps.models import Recipe
from torchcaps.training.optimizer import learning_rate
from torchcaps.training.sampling import epoch_batches


@pytest.mark.parametrize(
    ("schedule", "step", "progress", "rate"),
    [
        ("linear", 0, 0.1, 0.5),
        ("linear", 0, 0.2, 1),
        ("linear", 0, 0.8, 0.25),
        ("cosine", 0, 0.8, (1 - 0.5**0.5) / 2),
        ("cosine", 0, 1, 0),
        ("constant", 0, 0.01, 1),
        ("exponential", 4000, 0.01, 0.96**2),
        ("exponential", 10**7, 0.01, 1e-6),
    ],
)
def test_learning_rate(schedule, step, progress, rate):
    recipe = Recipe(lr=1, batch_size=1, schedule=schedule, warmup=0.2)
    assert learning_rate(recipe, step, progress) == pytest.approx(rate)


def batches(**options):
    store = ArrayStore(np.zeros((110, 1, 1, 1)), torch.from_numpy)
    targets = (np.arange(110) < 12).astype(int)
    return epoch_batches(store, np.arange(9, 110), targets, batch_size=50, seed=0, **options)


def test_an_epoch_sees_each_example_once_and_none_alone():
    first, second = batches(balance=False, epoch=0), batches(balance=False, epoch=1)
    assert [len(batch) for batch in first] == [50, 51]
    assert sorted(np.concatenate(first)) == list(range(9, 110))
    assert not np.array_equal(first[0], second[0])


def test_a_balanced_epoch_draws_classes_equally():
    drawn = np.concatenate(batches(balance=True, epoch=0))
    assert len(drawn) == 101 and (drawn < 12).sum() in (50, 51) and drawn.min() == 9
