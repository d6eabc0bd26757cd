"""Fused dynamic routing as a PyTorch operator with a gradient."""

import functools
import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from torchcaps.ops import backend, library
from torchcaps.ops.gpu import trial
from torchcaps.ops.routing import gpu_check, reference
from torchcaps.ops.routing.settings import Settings
from torchcaps.ops.routing.windows import WHOLE, Window


def obstacle(
    capsules: Tensor,
    weight: Tensor,
    window: Window,
    gate: Tensor | None,
    scale: Tensor | None,
    vote_bias: Tensor | None,
    bias: Tensor | None,
) -> str | None:
    """Why `route` cannot take these arguments, or None if it can."""
    tensors = (capsules, weight, gate, vote_bias, bias)
    if not trial.takes(capsules):
        return backend.obstacle(*tensors)
    present = (vote_bias is not None, gate is not None, bias is not None, scale is not None)
    reason = backend.obstacle(*tensors, device=capsules.device)
    return reason or gpu_check.obstacle(capsules, weight, len(window.stride), *present)


def route(
    capsules: Tensor,
    weight: Tensor,
    settings: Settings,
    window: Window,
    gate: Tensor | None,
    scale: Tensor | None,
    vote_bias: Tensor | None,
    bias: Tensor | None,
) -> Tensor:
    """Route each window of padded `capsules` to float32 (windows, out_caps, out_dim)."""
    if vote_bias is not None:
        capsules, weight = reference.with_vote_bias(capsules, weight.float(), vote_bias)
    bias = None if bias is None else bias.float()
    options = (int(settings.iterations), bool(settings.leaky), float(settings.squash_constant))
    geometry = (window.kernel_size, window.stride)
    others = (gate, bias, scale, *geometry, *options)
    if not trial.takes(capsules):
        return _route(capsules.float(), weight.float(), *others)[0]
    if torch.compiler.is_compiling() or type(capsules) is not Tensor or _dispatch_modes():
        return _route(capsules, weight, *others)[0]
    return _Direct.apply(capsules, weight, *others)


def couplings(
    capsules: Tensor, weight: Tensor, settings: Settings, gate: Tensor | None, *rest: Any
) -> list[Tensor]:
    """Each iteration's couplings, from the parents that the kernel finds in the ones before.

    The arguments are those of `route`, without a window.
    """
    vote_bias = rest[1]
    wide = capsules.float()
    logits = wide.new_zeros(len(capsules), weight.shape[-3], capsules.shape[1])
    found = [reference.couple(logits, gate, settings.leaky)]
    for done in range(1, settings.iterations):
        parents = route(capsules, weight, replace(settings, iterations=done), WHOLE, gate, *rest)
        agreement = []
        for j, parent in enumerate(parents.unbind(1)):  # one parent's votes at a time
            votes = torch.einsum("b...d,...ed->b...e", wide, weight[..., j, :, :].float())
            votes = votes if vote_bias is None else votes + vote_bias[..., j, :]
            agreement.append(torch.einsum("bie,be->bi", votes, parent))
        logits = logits + torch.stack(agreement, 1)
        found.append(reference.couple(logits, gate, settings.leaky))
    return [coupling.transpose(1, 2) for coupling in found]


def window_of(kernel_size: list[int], stride: list[int]) -> Window:
    """The window from an operator's arguments. Its input is padded already."""
    return Window(tuple(kernel_size), tuple(stride), (0,) * len(stride))


def cpu_router(capsules: Tensor, *arguments: Any) -> Any:
    """The CPU kernels, set up for the arguments of the operator `route`."""
    from torchcaps.ops.routing import cpu_own, cpu_shared  # loads Numba

    weight, gate, bias, scale, kernel_size, stride, iterations, leaky, constant = arguments
    settings = Settings(iterations, leaky, squash_constant=constant)
    router = cpu_shared.SharedRouter if weight.ndim == 3 else cpu_own.OwnRouter
    return router(capsules, weight, gate, bias, scale, window_of(kernel_size, stride), settings)


@functools.cache
def _gpu() -> Any:
    from torchcaps.ops.routing import gpu  # loads Triton

    return gpu


def _dispatch_modes() -> int:
    """How many tracers or counters are watching for operators."""
    return torch._C._len_torch_dispatch_stack()


def _forward_fake(capsules: Tensor, weight: Tensor, *arguments: Any) -> tuple[Tensor, ...]:
    kernel_size, stride, iterations = arguments[3:6]
    batch, (out_caps, out_dim, in_dim) = capsules.shape[0], weight.shape[-3:]
    grid = math.prod(window_of(kernel_size, stride).output_size(capsules.shape[1:-2]))
    state: tuple[int, ...]
    kept: tuple[int, ...]
    if trial.takes(capsules):
        state = (batch * grid, out_caps, out_dim)
        kept = _gpu().kept_shape(capsules, weight, *arguments)
    elif weight.ndim == 3:
        state = (out_caps, batch * grid, out_dim)
        kept = (iterations, out_caps, batch * grid, (in_dim + 7) // 8 * 8)
    else:
        groups = (batch + 15) // 16
        state = (groups * grid, out_caps, out_dim, 16)
        kept = (groups, math.prod(capsules.shape[1:]), 16)
    shapes = ((batch * grid, out_caps, out_dim), (2 * iterations - 1, *state), kept)
    return tuple(capsules.new_empty(shape, dtype=torch.float32) for shape in shapes)


def _backward_cpu(
    grad: Tensor, state: Tensor, kept: Tensor, gate_grad: bool, *arguments: Any
) -> tuple[Tensor, ...]:
    return cpu_router(*arguments).backward(grad, state.contiguous(), kept.contiguous(), gate_grad)


def _backward_cuda(grad: Tensor, *arguments: Any) -> tuple[Tensor, ...]:
    return tuple(
        grad.new_empty(0) if one is None else one for one in _gpu().backward(grad, *arguments)
    )


def _backward_fake(
    grad: Tensor, state: Tensor, kept: Tensor, gate_grad: bool, *arguments: Any
) -> tuple[Tensor, ...]:
    capsules, weight, _, bias = arguments[:4]
    return (
        grad.new_empty(capsules.shape),
        grad.new_empty(weight.shape),
        grad.new_empty(capsules.shape[:-1] if gate_grad else 0),
        grad.new_empty(0 if bias is None else bias.shape),
    )


def _remember(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
    ctx.save_for_backward(*output[1:], *inputs[:5])
    ctx.options = inputs[5:]
    ctx.mark_non_differentiable(*output[1:])
    ctx.set_materialize_grads(False)


def _differentiate(ctx: Any, grad: Tensor | None, *unused: None) -> tuple[Any, ...]:
    # Autograd mirrors each argument's structure, and an empty list counts as a list of tensors.
    others: list[Any] = [[] if flag == [] else None for flag in ctx.needs_input_grad[4:]]
    return (*_gradients(ctx, grad, _route_backward), *others)


def _gradients(ctx: Any, grad: Tensor | None, kernel: Callable[..., Any]) -> list[Tensor | None]:
    """Of capsules, weight, gate and bias."""
    state, kept, *tensors = ctx.saved_tensors
    needed = ctx.needs_input_grad[:4]
    kernel_size, stride, iterations, leaky, constant = ctx.options

    def plain(capsules: Tensor, weight: Tensor, gate: Tensor | None, bias: Tensor | None) -> Tensor:
        unfold = window_of(kernel_size, stride).unfold
        settings = Settings(iterations, leaky, squash_constant=constant)
        gate = None if gate is None else unfold(gate)
        children = unfold(capsules.float())
        return reference.route(children, weight.float(), settings, gate, tensors[4], None, bias)[0]

    grads: list[Tensor | None] = [None] * 4
    if grad is not None and torch.is_grad_enabled():
        grads = backend.reference_gradients(plain, tensors[:4], grad)
    elif grad is not None:
        found = kernel(grad, state, kept, needed[2], *tensors, *ctx.options)
        grads = [tensor if wanted else None for tensor, wanted in zip(found, needed, strict=True)]
    return grads


class _Direct(torch.autograd.Function):
    """The operator on CUDA without the dispatcher, whose Python takes as long as the kernels."""

    @staticmethod
    def forward(ctx: Any, *arguments: Any) -> Tensor:
        parents, state, kept = _gpu().forward(*arguments)
        ctx.save_for_backward(state, kept, *arguments[:5])
        ctx.options = arguments[5:]
        return parents

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        # Batched gradients have no memory of their own; the dispatcher unwraps them.
        kernel = _gpu().backward if torch._C._has_storage(grads[0]) else _route_backward
        return (*_gradients(ctx, grads[0], kernel), *[None] * 6)


_ARGUMENTS = (
    "Tensor capsules, Tensor weight, Tensor? gate, Tensor? bias, Tensor? scale, "
    "int[] kernel_size, int[] stride, int iterations, bool leaky, float squash_constant"
)
_route = library.define(
    f"route({_ARGUMENTS}) -> (Tensor, Tensor, Tensor)",
    lambda *arguments: cpu_router(*arguments).forward(),
    _forward_fake,
    lambda *arguments: _gpu().forward(*arguments),
)
_route_backward = library.define(
    f"route_backward(Tensor grad, Tensor state, Tensor kept, bool gate_grad, {_ARGUMENTS})"
    " -> (Tensor, Tensor, Tensor, Tensor)",
    _backward_cpu,
    _backward_fake,
    _backward_cuda,
)
torch.library.register_autograd(_route, _differentiate, setup_context=_remember)
