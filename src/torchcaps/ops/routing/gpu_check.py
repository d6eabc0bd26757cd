"""Whether the routing's GPU kernels can run: their limits, and a trial against the reference."""

import math
from typing import Any

import torch
from torch import Tensor

from torchcaps.ops.gpu import trial
from torchcaps.ops.routing.call import DIFFERENTIABLE, RouteCall
from torchcaps.ops.routing.gpu_plan import Configuration, configuration_of, misfit, plan_for
from torchcaps.ops.torch_private import constant_result

_TOLERANCE = 1e-3


def obstacle(call: RouteCall, extended: bool) -> str | None:
    """Why the GPU kernels cannot run, or None if they can."""
    return _verdict(*configuration_of(call, extended)) or None


@constant_result
def _verdict(*fields: Any) -> str:
    case = Configuration(*fields)
    reason = misfit(case.out_caps, case.out_dim, case.in_dim, case.axes)
    return reason or trial.verdict("routing", _error, case)


def _error(case: Configuration) -> float:
    """Run forward and backward on a few ragged tiles."""
    from torchcaps.ops.routing import gpu  # loads Triton

    generator = torch.Generator().manual_seed(0)

    def draw(*shape: int, std: float, dtype: torch.dtype = torch.float32) -> Tensor:
        values = torch.randn(shape, generator=generator, dtype=torch.float32, device="cpu")
        return (std * values).to(dtype)

    plan = plan_for(case)
    types = plan.CHILDREN // 2**case.axes + 2
    children, windows = types * 2**case.axes, 2**case.axes
    batch = 3 if plan.by_window or case.out_caps > 64 else plan.ROWS // windows + 1
    matrix = (case.out_caps, case.out_dim, case.in_dim)
    shape = (batch, *(3,) * case.axes, types)
    spread = min(1.0, case.out_caps / math.sqrt(children * case.out_dim))
    own = () if case.shared else (children,)
    call = RouteCall(
        capsules=draw(*shape, case.in_dim, std=case.in_dim**-0.5, dtype=case.capsules_dtype),
        weight=draw(*own, *matrix, std=spread, dtype=case.weight_dtype),
        gate=1 + draw(*shape, std=0.2) if case.gated else None,
        bias=draw(*matrix[:2], std=0.1) if case.biased else None,
        scale=1 + draw(batch * windows, std=0.1) if case.scaled else None,
        kernel_size=(2,) * case.axes,
        stride=(1,) * case.axes,
        iterations=3,
        leaky=True,
        squash_constant=1.0,
    )
    grad = draw(batch * windows, *matrix[:2], std=1.0)
    tensors: dict[str, Any] = {name: one for name, one in call.tensors().items() if one is not None}

    exact = {name: one.double().requires_grad_() for name, one in tensors.items()}
    out = call._replace(**exact).parents()
    wanted = [exact[name] for name in DIFFERENTIABLE if name in exact]
    expected = [out.detach(), *torch.autograd.grad(out, wanted, grad.double())]

    moved = call._replace(**{name: one.to(case.device) for name, one in tensors.items()})
    parents, state, kept = gpu.forward(moved)
    grads = gpu.backward(grad.to(case.device), state, kept, case.gated, moved)
    found = [one for one in (parents, *grads) if one is not None]
    return trial.worst_error(found, expected) / _TOLERANCE
