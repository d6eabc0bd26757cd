import threading
from contextlib import closing

import numpy as np
import pytest
import torch

from torchcaps.kinds import Store
from torchcaps.kinds.scan.patches import PatchStore
from torchcaps.training.reading import step_inputs

BATCHES = [np.array([number]) for number in range(4)]


class Watched(Store):
    reads_ahead = PatchStore.reads_ahead

    def __init__(self, broken=None):
        self.read, self.broken = [threading.Event() for _ in BATCHES], broken

    def __len__(self):
        return len(BATCHES)

    def batch(self, indices):
        raise NotImplementedError

    def training_batch(self, indices, rng):
        self.read[indices[0]].set()
        if indices[0] == self.broken:
            raise OSError("The disk is gone")
        return torch.from_numpy(rng.random(3))


def test_one_batch_is_read_ahead_and_closing_ends_the_thread():
    store, threads = Watched(), set(threading.enumerate())
    with closing(step_inputs(store, BATCHES, seed=0, first_step=0)) as steps:
        next(steps)
        assert store.read[1].wait(30)
    assert not store.read[2].is_set()
    assert set(threading.enumerate()) <= threads


def test_a_step_draws_the_same_wherever_its_epoch_was_resumed():
    def drawn(first, ahead, seed=0):
        store = Watched()
        store.reads_ahead = ahead
        steps = step_inputs(store, BATCHES[first:], seed=seed, first_step=first)
        return [tuple(read().tolist()) for _, read in steps]

    whole = drawn(0, True)
    assert len(set(whole + drawn(0, True, seed=1))) == 8
    assert drawn(2, True) == drawn(2, False) == whole[2:]


def test_a_failed_read_is_raised_at_its_own_step():
    with closing(step_inputs(Watched(broken=1), BATCHES, seed=0, first_step=0)) as steps:
        next(steps)[1]()
        with pytest.raises(OSError, match="disk is gone"):
            next(steps)[1]()
