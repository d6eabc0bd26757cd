"""An operation that declines its kernel says why."""

import logging

import pytest
import torch

from torchcaps import TorchcapsError
from torchcaps import functional as F
from torchcaps.ops import backend
from torchcaps.ops.conv import conv2d
from torchcaps.ops.norm import norm_relu

ones = torch.ones
DECLINED = [
    ("squash", "as fast at these sizes", lambda: F.squash(ones(3, 4))),
    ("squash", "last axis", lambda: F.squash(ones(300, 400), dim=0)),
    ("squash", "torch.float64", lambda: F.squash(ones(300, 400).double())),
    ("squash", "torch.func", lambda: torch.vmap(F.squash)(ones(2, 300, 400))),
    ("convolution", "these shapes", lambda: conv2d(ones(1, 3, 5, 5), ones(2, 3, 3, 3))),
    ("normalisation", "multiple of 8", lambda: norm_relu(ones(9, 5, 40, 40), *ones(4, 5), True)),
]


@pytest.mark.parametrize(("operation", "reason", "call"), DECLINED)
def test_a_fallback_is_logged_and_under_fused_warns_once(
    monkeypatch, caplog, operation, reason, call
):
    monkeypatch.setattr(backend, "_warned", set())
    caplog.set_level(logging.DEBUG, "torchcaps.ops")
    for name in ("auto", "fused", "fused"):
        monkeypatch.setenv("TORCHCAPS_BACKEND", name)
        call()
    assert [record.levelname for record in caplog.records] == ["DEBUG", "WARNING", "DEBUG"]
    assert all(one.startswith(operation) and reason in one for one in caplog.messages)


def test_routing_logs_under_auto_and_raises_under_fused(monkeypatch, caplog):
    caplog.set_level(logging.DEBUG, "torchcaps.ops")
    capsules, weight = ones(64, 64, 4).double(), ones(3, 4, 4).double()
    monkeypatch.setenv("TORCHCAPS_BACKEND", "auto")
    F.dynamic_routing(capsules, weight)
    assert caplog.messages == [
        "routing runs without its kernel: there is no kernel for torch.float64."
    ]
    monkeypatch.setenv("TORCHCAPS_BACKEND", "fused")
    with pytest.raises(TorchcapsError, match=r"no kernel for torch\.float64"):
        F.dynamic_routing(capsules, weight)
