import math

import pytest
import torch

from torchcaps.ops.tanh import tanh


@pytest.fixture(autouse=True)
def kernels(monkeypatch):
    monkeypatch.delenv("TORCHCAPS_BACKEND", raising=False)


def test_it_is_right_to_a_few_last_bits_at_every_size():
    sizes = torch.cat([torch.logspace(-30, 30, 2**15), torch.linspace(0, 10, 2**15 + 8)])
    x = torch.cat([sizes, -sizes]).requires_grad_()
    ours = tanh(x)
    assert "torchcaps" in ours.grad_fn.name()
    torch.testing.assert_close(ours.double(), x.double().tanh(), rtol=5e-7, atol=0)
    assert ours.abs().max() == 1


def test_infinity_and_nan():
    x = torch.tensor([math.inf, -math.inf, math.nan, 0]).repeat(2**14)
    torch.testing.assert_close(tanh(x), x.tanh(), equal_nan=True)
