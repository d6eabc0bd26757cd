"""A tape repeats exactly what its function would do, or else refuses to play."""

import pytest
import torch

from torchcaps.functional import dynamic_routing
from torchcaps.ops import tape as tapes
from torchcaps.ops.kernels import workspace
from torchcaps.ops.tape import Tape

LARGE = 2 * workspace.SMALLEST


def recorded(function):
    tape = Tape()
    return tape, tape.record(function)


def routed(x):
    capsules, weight = x[:4096].view(8, 64, 8), x[-16384:].view(64, 2, 16, 8).requires_grad_()
    return torch.autograd.grad(dynamic_routing(capsules, weight, backend="fused").sum(), weight)[0]


def differentiated(x):
    leaf = x.detach().requires_grad_()
    return torch.autograd.grad((leaf.view(64, -1).T.tanh() * leaf[:64]).sum(), leaf)[0][:99].clone()


@pytest.mark.parametrize(
    "function",
    [
        lambda x: (x * 2).exp().view(4, -1).sum(1),
        lambda x: torch.tensor([1.0, 2.0]).add_(x[:2]),
        lambda x: torch.zeros(LARGE).add_(x)[5::999].clone(),
        lambda x: x[:6].clone().view(2, 3).t_().unsqueeze_(0) + 1,
        lambda x: torch.where(x > 0, x, torch.rand(LARGE)).double().sum(),
        lambda x: x[x[:9].argsort()] + x.max(0).values,
        lambda x: torch._foreach_mul([x, x[:3]], 2)[1],
        differentiated,
        routed,
    ],
)
def test_playing_gives_the_same_bits_for_new_values(function):
    x = torch.randn(LARGE)
    tape, result = recorded(lambda: function(x))
    for seed in range(3):
        x.normal_()
        torch.manual_seed(seed)
        expected = function(x).clone()
        workspace.empty(LARGE).fill_(torch.nan)  # Between plays, its memory serves others.
        torch.manual_seed(seed)
        assert tape.play() and torch.equal(result, expected)


@pytest.mark.parametrize(
    "read",
    [
        lambda x: x.sum().item(),
        lambda x: bool(x[0] > 0),
        lambda x: x.tolist(),
        lambda x: x.numpy(),
        lambda x: x[x > 0],
        lambda x: x.nonzero(),
        lambda x: torch.equal(x, x),
        lambda x: x.to_sparse(),
        lambda x: x.clone().resize_(99),
    ],
)
def test_a_function_that_reads_values_runs_but_is_not_played(read):
    x = torch.ones(3)
    tape, result = recorded(lambda: (read(x), x.add_(1))[1])
    assert tape.obstacle and not tape.play() and result.tolist() == [2, 2, 2]


def test_memory_that_another_holds_is_left_alone():
    workspace.release()
    x = torch.ones(LARGE)
    tape, result = recorded(lambda: (x + 1).sum())
    other = workspace.zeros(LARGE)
    assert not tape.play() and not other.any()
    del other
    x.fill_(2)
    assert tape.play() and result == 3 * LARGE


def test_large_results_share_memory_as_they_did(monkeypatch):
    def chain(x):
        for _ in range(50):
            x = x + 1
        return x.sum()

    x = torch.ones(LARGE)
    workspace.release()
    monkeypatch.setattr(tapes, "_MOST_BYTES", 4 * 4 * LARGE)
    assert recorded(lambda: chain(x))[0].play()
    assert "memory" in recorded(lambda: torch.stack([x + n for n in range(9)]).sum())[0].obstacle
