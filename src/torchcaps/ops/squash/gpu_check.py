"""Whether the GPU's squash can run: its limits, and its trial against the reference."""

import operator
from typing import NamedTuple

import torch
from torch import Tensor

from torchcaps.ops.gpu import trial
from torchcaps.ops.squash import reference
from torchcaps.ops.torch_private import constant_result

_MOST_DIM = 1024


class Configuration(NamedTuple):
    """Everything that selects compiled code."""

    device: torch.device
    dtype: torch.dtype
    dim: int


def obstacle(total: Tensor) -> str | None:
    """Why the GPU kernel cannot run, or None if it can."""
    dim = operator.index(total.shape[-1])  # under torch.compile, this makes it a constant
    if dim > _MOST_DIM or not 0 < total.numel() < dim << 31:
        return f"the GPU kernel takes 1 to 2^31 capsules of at most {_MOST_DIM} components"
    return _verdict(total.device, total.dtype, dim) or None


@constant_result
def _verdict(device: torch.device, dtype: torch.dtype, dim: int) -> str:
    return trial.verdict("squash", _error, Configuration(device, dtype, dim))


def _error(case: Configuration) -> float:
    from torchcaps.ops.squash import gpu  # loads Triton

    generator = torch.Generator().manual_seed(0)
    drawn = torch.randn(2, 131, case.dim, generator=generator, device="cpu").to(case.dtype)
    exact = drawn[0].double().requires_grad_()
    out = reference.squash(exact)
    expected = out.detach(), *torch.autograd.grad(out, exact, drawn[1].double())
    total, grad = drawn.to(case.device)
    found = gpu.run(total, None, 1.0), gpu.run(total, grad, 1.0)
    return trial.worst_error(found, expected) / max(1e-4, 2 * torch.finfo(case.dtype).eps)
