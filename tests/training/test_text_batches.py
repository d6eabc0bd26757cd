import numpy as np
import pytest

from torchcaps.kinds.text.store import EncodedText, TextStore
from torchcaps.tasks import SeveralLabels
from torchcaps.training.sampling import epoch_batches

RNG = np.random.default_rng(0)
LENGTHS = RNG.integers(0, 100, 1001)


def batches(targets, epoch=0, balance=False, count=None):
    store = TextStore.of(EncodedText([2] * length, False) for length in LENGTHS)
    train = np.arange(count or len(LENGTHS))
    strata = SeveralLabels("ab").strata(targets) if targets.ndim == 2 else targets
    return epoch_batches(store, train, strata, batch_size=20, balance=balance, seed=0, epoch=epoch)


def test_batches_group_lengths_and_differ_each_epoch():
    targets = RNG.integers(0, 4, len(LENGTHS))
    first, second = batches(targets), batches(targets, epoch=1)
    assert len(first) == len(second) == 50
    assert sorted(np.concatenate(first)) == list(range(len(LENGTHS)))
    assert sum(len(batch) * LENGTHS[batch].max() for batch in first) < 1.25 * LENGTHS.sum()
    assert not set(map(frozenset, first)) & set(map(frozenset, second))


def test_batches_mix_classes_even_if_length_tells_the_class():
    targets = (LENGTHS >= 50).astype(int)
    assert all(0.1 <= targets[batch].mean() <= 0.9 for batch in batches(targets))


@pytest.mark.parametrize("count", [2, 20, 21, 45])
def test_few_examples(count):
    drawn = batches(np.arange(len(LENGTHS)) % 2, count=count)
    assert sorted(np.concatenate(drawn)) == list(range(count)) and min(map(len, drawn)) > 1


def test_balance_draws_a_rare_label_that_never_comes_alone():
    targets = np.stack([np.ones(len(LENGTHS), bool), np.arange(len(LENGTHS)) < 10], axis=1)
    drawn = np.concatenate(batches(targets, balance=True))
    assert targets[drawn, 1].mean() == pytest.approx(0.5, abs=0.01)
