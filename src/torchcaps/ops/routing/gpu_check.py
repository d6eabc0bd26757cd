"""Whether the routing's GPU kernels can run: their limits, and a trial against the reference."""

import math
import operator
from typing import Any

import torch
from torch import Tensor

from torchcaps.ops.gpu import trial
from torchcaps.ops.routing import reference
from torchcaps.ops.routing.gpu_plan import Configuration, misfit, plan_for
from torchcaps.ops.routing.settings import Settings
from torchcaps.ops.routing.windows import Window

_TOLERANCE = 1e-3


def obstacle(
    capsules: Tensor, weight: Tensor, axes: int, extended: bool, *extras: bool
) -> str | None:
    """Why the GPU kernels cannot run, or None if they can.

    Args:
        capsules: As the kernels will get them, but for the vote bias.
        weight: Likewise.
        axes: Of the window.
        extended: Whether a vote bias will add a component.
        extras: Whether there is a gate, a bias and a scale.
    """
    # Under torch.compile, `index` makes these sizes constants.
    out_caps, out_dim, in_dim = (operator.index(size) for size in weight.shape[-3:])
    types = (capsules.device, capsules.dtype, torch.float32 if extended else weight.dtype)
    sizes = (weight.ndim == 3, axes, out_caps, out_dim, in_dim + extended)
    return _verdict(*types, *sizes, *extras) or None


@trial.constant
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
    window = Window((2,) * case.axes, (1,) * case.axes, (0,) * case.axes)
    types = plan.CHILDREN // 2**case.axes + 2
    children, windows = types * 2**case.axes, 2**case.axes
    batch = 3 if plan.by_window or case.out_caps > 64 else plan.ROWS // windows + 1
    matrix = (case.out_caps, case.out_dim, case.in_dim)
    shape = (batch, *(3,) * case.axes, types)
    spread = min(1.0, case.out_caps / math.sqrt(children * case.out_dim))
    tensors = [
        draw(*shape, case.in_dim, std=case.in_dim**-0.5, dtype=case.capsules_dtype),
        draw(*(children,) * (not case.shared), *matrix, std=spread, dtype=case.weight_dtype),
        1 + draw(*shape, std=0.2) if case.gated else None,
        draw(*matrix[:2], std=0.1) if case.biased else None,
        1 + draw(batch * windows, std=0.1) if case.scaled else None,
    ]
    grad = draw(batch * windows, *matrix[:2], std=1.0)

    exact: Any = [None if one is None else one.double().requires_grad_() for one in tensors]
    gate = None if exact[2] is None else window.unfold(exact[2])
    settings = Settings(3, leaky=True)
    out, _ = reference.route(
        window.unfold(exact[0]), exact[1], settings, gate, exact[4], None, exact[3]
    )
    wanted = [one for one in exact[:4] if one is not None]
    expected = [out.detach(), *torch.autograd.grad(out, wanted, grad.double())]

    moved = [None if one is None else one.to(case.device) for one in tensors]
    arguments = (*moved, window.kernel_size, window.stride, 3, True, 1.0)
    parents, state, kept = gpu.forward(*arguments)
    grads = gpu.backward(grad.to(case.device), state, kept, case.gated, *arguments)
    found = [one for one in (parents, *grads) if one is not None]
    return trial.worst_error(found, expected) / _TOLERANCE
