"""MFF-CapsNet as a whole, on the fused kernels against the reference."""

import copy

import pytest
import torch

from torchcaps.models.mff_capsnet import MFFCapsNet
from torchcaps.ops.backend import use_backend

FORWARD = {"norm_relu", "winograd_conv", "unfolded_conv"}


@pytest.fixture
def setting(monkeypatch):
    monkeypatch.delenv("TORCHCAPS_BACKEND", raising=False)
    torch.manual_seed(0)
    model = MFFCapsNet(width=0.25, primary_types=8, blocks=(2, 1, 1))
    return model, torch.rand(16, 3, 32, 32), torch.arange(16) % 10


@pytest.fixture
def step(watch_kernels):
    def take(model, images, target):
        with watch_kernels() as seen:
            out = model(images, target)
            model.loss(out, images, target).backward()
        return out, seen.names

    return take


def test_a_training_step_agrees_with_float64(setting, step):
    model, images, target = setting
    exact = copy.deepcopy(model).double()
    (found, operators), (expected, none) = step(*setting), step(exact, images.double(), target)
    assert operators >= FORWARD | {f"{name}_backward" for name in FORWARD}
    assert not none
    close = {"check_dtype": False, "rtol": 1e-4, "atol": 1e-5}
    torch.testing.assert_close(found.capsules, expected.capsules, **close)
    torch.testing.assert_close(found.reconstruction, expected.reconstruction, **close)
    torch.testing.assert_close(model.state_dict(), exact.state_dict(), **close)
    # Rounding flips a few ReLUs, which moves a gradient by the root of their share.
    for ours, theirs in zip(model.parameters(), exact.parameters(), strict=True):
        assert (ours.grad - theirs.grad).norm() < 2e-2 * theirs.grad.norm() + 1e-9


@torch.no_grad()
def test_evaluation_agrees_with_the_reference(setting, watch_kernels):
    model, images, _ = setting
    model(images)
    with watch_kernels() as seen:
        found = model.eval()(images).scores
    assert seen.names >= {"norm_relu", "winograd_conv"}
    with use_backend("reference"):
        torch.testing.assert_close(found, model(images).scores, rtol=1e-4, atol=1e-5)


def test_the_reference_backend_runs_no_kernel(setting, step):
    with use_backend("reference"):
        assert not step(*setting)[1]


def test_autocast_leaves_the_trunk_to_torch(setting, watch_kernels):
    with torch.autocast("cpu"), watch_kernels() as seen:
        setting[0].trunk(setting[1])
    assert not seen.names
