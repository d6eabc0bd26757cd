import pytest
import torch

from torchcaps.ops.kernels import workspace


@pytest.fixture(autouse=True, scope="module")
def poisoned_buffers():
    """Kernels get buffers full of NaN, so that an element they fail to write shows."""
    empty = workspace.empty
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(workspace, "empty", lambda *shape: empty(*shape).fill_(torch.nan))
        yield


@pytest.fixture(scope="session")
def agree():
    """Checks output and all gradients of `fast` against `exact` in float64."""

    def check(fast, exact, tensors, tolerance):
        results = []
        for function, dtype in ((fast, torch.float32), (exact, torch.float64)):
            inputs = [None if t is None else t.detach().to(dtype).requires_grad_() for t in tensors]
            out = function(*inputs)
            upstream = torch.randn(out.shape, generator=torch.Generator().manual_seed(1))
            wanted = [tensor for tensor in inputs if tensor is not None]
            results.append([out, *torch.autograd.grad(out, wanted, upstream.to(dtype))])
        for found, expected in zip(*results, strict=True):
            assert found.shape == expected.shape
            assert (found - expected).norm() <= tolerance * expected.norm() + 1e-6

    return check
