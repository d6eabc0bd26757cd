"""The routing operator on CUDA: one call of the Triton kernels, forward or backward."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from torchcaps.ops.gpu.launch import aligned
from torchcaps.ops.routing import gpu_own, gpu_shared
from torchcaps.ops.routing.call import RouteCall
from torchcaps.ops.routing.gpu_plan import Inputs, configuration_of, layout_of, plan_for


def forward(call: RouteCall) -> tuple[Tensor, Tensor, Tensor]:
    """The parents, and two tensors for `backward`."""
    kernels, launch, options = _prepare(call)
    with torch.cuda.device(call.capsules.get_device()):
        return kernels.forward(*launch, *options)


def backward(
    grad: Tensor, state: Tensor, kept: Tensor, gate_grad: bool, call: RouteCall
) -> tuple[Tensor, Tensor, Tensor | None, Tensor | None]:
    """Float32 gradients of capsules, weight, gate and bias."""
    kernels, launch, options = _prepare(call)
    shape, saved = call.capsules.shape, (aligned(grad), aligned(state), aligned(kept))
    with torch.cuda.device(call.capsules.get_device()):
        grad_children, grad_weight, grad_gate, grads = kernels.backward(*launch, saved, *options)
    if call.bias is not None and call.scale is not None:  # the bias comes after the scale
        grads = grads / call.scale[:, None, None]
    return (
        _fold(grad_children, shape, call.kernel_size, call.stride),
        grad_weight,
        _fold(grad_gate, shape[:-1], call.kernel_size, call.stride) if gate_grad else None,
        None if call.bias is None else grads.sum((0, 1)),
    )


def kept_shape(call: RouteCall) -> tuple[int, ...]:
    """The shape of the last result of `forward`. Sizes that are not compiled in may be symbolic."""
    rows, children, _ = layout_of.__wrapped__(call.capsules.shape, call.kernel_size, call.stride)
    plan = plan_for(configuration_of(call))
    if plan.by_window:
        return call.iterations, rows, plan.out_caps, plan.in_dim
    return call.iterations - 1, children, rows


def _prepare(call: RouteCall) -> tuple[Any, tuple[Any, Any, Inputs], tuple[int, float, float]]:
    plan = plan_for(configuration_of(call))
    layout = layout_of(call.capsules.shape, tuple(call.kernel_size), tuple(call.stride))
    inputs: Any = [None if one is None else aligned(one) for one in call.tensors().values()]
    kernels = gpu_shared if plan.by_window else gpu_own
    options = (call.iterations, float(call.leaky), call.squash_constant)
    return kernels, (plan, layout, inputs), options


def _fold(
    grad: Tensor, shape: Sequence[int], kernel_size: Sequence[int], stride: Sequence[int]
) -> Tensor:
    """Add each window's gradient into its place in `shape`: the adjoint of `Window.unfold`."""
    axes = len(kernel_size)
    if not axes:
        return grad
    grid = [(n - k) // s + 1 for n, k, s in zip(shape[1:], kernel_size, stride, strict=False)]
    grad = grad.view(shape[0], *grid, *kernel_size, math.prod(shape[1 + axes :]))
    grad = grad.movedim(-1, 1 + axes)
    for axis in reversed(range(axes)):
        wider = [*grad.shape[: 1 + axis], shape[1 + axis], *grad.shape[2 + axis : -1]]
        grad = torch.ops.aten.unfold_backward(
            grad, wider, 1 + axis, kernel_size[axis], stride[axis]
        )
    return grad.view(shape)
