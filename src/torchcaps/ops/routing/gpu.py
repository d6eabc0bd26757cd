"""The routing operator on CUDA: one call of the Triton kernels, forward or backward."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from torchcaps.ops.gpu.launch import aligned
from torchcaps.ops.routing import gpu_own, gpu_shared
from torchcaps.ops.routing.gpu_plan import Configuration, Inputs, layout_of, plan_for


def forward(*arguments: Any) -> tuple[Tensor, Tensor, Tensor]:
    """The arguments are the operator's. Returns the parents, and two tensors for `backward`."""
    kernels, call, options = _prepare(*arguments)
    with torch.cuda.device(arguments[0].get_device()):
        return kernels.forward(*call, *options)


def backward(
    grad: Tensor, state: Tensor, kept: Tensor, gate_grad: bool, *arguments: Any
) -> tuple[Tensor, Tensor, Tensor | None, Tensor | None]:
    """Float32 gradients of capsules, weight, gate and bias."""
    kernels, call, options = _prepare(*arguments)
    capsules, _, _, bias, scale, kernel_size, stride = arguments[:7]
    saved = (aligned(grad), aligned(state), aligned(kept))
    with torch.cuda.device(capsules.get_device()):
        grad_children, grad_weight, grad_gate, grads = kernels.backward(*call, saved, *options)
    if bias is not None and scale is not None:  # the bias comes after the scale
        grads = grads / scale[:, None, None]
    return (
        _fold(grad_children, capsules.shape, kernel_size, stride),
        grad_weight,
        _fold(grad_gate, capsules.shape[:-1], kernel_size, stride) if gate_grad else None,
        None if bias is None else grads.sum((0, 1)),
    )


def kept_shape(*arguments: Any) -> tuple[int, ...]:
    """The shape of the last result of `forward`. Sizes that are not compiled in may be symbolic."""
    capsules, _, _, _, _, kernel_size, stride, iterations = arguments[:8]
    rows, children, _ = layout_of.__wrapped__(capsules.shape, kernel_size, stride)
    plan = plan_for(_configuration(*arguments[:6]))
    if plan.by_window:
        return iterations, rows, plan.out_caps, plan.in_dim
    return iterations - 1, children, rows


def _configuration(capsules: Tensor, weight: Tensor, *others: Any) -> Configuration:
    gate, bias, scale, kernel_size = others
    types = (capsules.device, capsules.dtype, weight.dtype, weight.ndim == 3, len(kernel_size))
    out_caps, out_dim, in_dim = map(int, weight.shape[-3:])  # they are compiled in
    extras = (gate is not None, bias is not None, scale is not None)
    return Configuration(*types, out_caps, out_dim, in_dim, *extras)


def _prepare(*arguments: Any) -> tuple[Any, tuple[Any, Any, Inputs], tuple[int, float, float]]:
    kernel_size, stride, iterations, leaky, constant = arguments[5:]
    plan = plan_for(_configuration(*arguments[:6]))
    layout = layout_of(arguments[0].shape, tuple(kernel_size), tuple(stride))
    inputs: Any = [None if tensor is None else aligned(tensor) for tensor in arguments[:5]]
    kernels = gpu_shared if plan.by_window else gpu_own
    return kernels, (plan, layout, inputs), (iterations, float(leaky), constant)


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
