import pytest
import torch

from torchcaps import functional as F
from torchcaps.ops.squash import reference


def test_values():
    total = torch.tensor([[3.0, 4.0], [0.0, 0.0]])
    torch.testing.assert_close(F.squash(total), total * 5 / 26)
    torch.testing.assert_close(F.squash(total, constant=0.5), total * 5 / 25.5)
    torch.testing.assert_close(F.squash(total.T, dim=0), total.T * 5 / 26)


def test_commutes_with_rotation():
    total, rotation = torch.randn(5, 8), torch.linalg.qr(torch.randn(8, 8)).Q
    torch.testing.assert_close(F.squash(total @ rotation), F.squash(total) @ rotation)


@pytest.mark.parametrize("dim", [1, 5, 8, 16, 21])
def test_kernel_agrees_with_reference(agree, dim):
    total = torch.randn(dim, 40_001).T
    agree(
        lambda s: F.squash(s, constant=0.5), lambda s: reference.squash(s, -1, 0.5), [total], 1e-6
    )


def test_a_comparison_fails_if_the_kernel_did_not_run(agree):
    with pytest.raises(AssertionError, match="did not run"):
        agree(F.squash, reference.squash, [torch.randn(3, 8)], 1e-6)


@pytest.mark.parametrize("count", [1, 10_000])
@pytest.mark.parametrize("length", [0, 1e-20, 1e4])
def test_gradients_are_finite(count, length):
    total = torch.full((count, 4), length / 2, requires_grad=True)
    out = F.squash(total)
    assert torch.autograd.grad(out.sum(), total)[0].isfinite().all()
    assert out[0].norm().item() == pytest.approx(length**2 / (1 + length**2), abs=1e-6)


def test_float16_does_not_overflow():
    assert F.squash(torch.tensor([300.0, 0.0]).half()).tolist() == [1.0, 0.0]
