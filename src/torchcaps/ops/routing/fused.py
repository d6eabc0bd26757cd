"""Fused dynamic routing as a PyTorch operator with a gradient."""

import math
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from torchcaps.ops import library
from torchcaps.ops.backend import reference_gradients
from torchcaps.ops.routing import reference
from torchcaps.ops.routing.settings import Settings
from torchcaps.ops.routing.windows import WHOLE, Window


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
    """Route each window of padded float32 `capsules` to (windows, out_caps, out_dim)."""
    if vote_bias is not None:  # W u + b is [W b] [u 1]
        capsules = torch.nn.functional.pad(capsules, (0, 1), value=1.0)
        weight = torch.cat([weight, vote_bias[..., None]], -1)
    bias = None if bias is None else bias.float()
    options = (int(settings.iterations), bool(settings.leaky), float(settings.squash_constant))
    geometry = (window.kernel_size, window.stride)
    return _route(capsules, weight.float(), gate, bias, scale, *geometry, *options)[0]


def couplings(
    capsules: Tensor, weight: Tensor, settings: Settings, gate: Tensor | None, *rest: Any
) -> list[Tensor]:
    """Each iteration's couplings, from the parents that the kernel finds in the ones before.

    The arguments are those of `route`, without a window.
    """
    vote_bias = rest[1]
    logits = capsules.new_zeros(len(capsules), weight.shape[-3], capsules.shape[1])
    found = [reference.couple(logits, gate, settings.leaky)]
    for done in range(1, settings.iterations):
        parents = route(capsules, weight, replace(settings, iterations=done), WHOLE, gate, *rest)
        agreement = []
        for j, parent in enumerate(parents.unbind(1)):  # one parent's votes at a time
            votes = torch.einsum("b...d,...ed->b...e", capsules, weight[..., j, :, :].float())
            votes = votes if vote_bias is None else votes + vote_bias[..., j, :]
            agreement.append(torch.einsum("bie,be->bi", votes, parent))
        logits = logits + torch.stack(agreement, 1)
        found.append(reference.couple(logits, gate, settings.leaky))
    return [coupling.transpose(1, 2) for coupling in found]


def _window(kernel_size: list[int], stride: list[int]) -> Window:
    return Window(tuple(kernel_size), tuple(stride), (0,) * len(stride))


def _on_cpu(capsules: Tensor, *arguments: Any) -> Any:
    from torchcaps.ops.routing import cpu_own, cpu_shared  # loads Numba

    weight, gate, bias, scale, kernel_size, stride, iterations, leaky, constant = arguments
    settings = Settings(iterations, leaky, squash_constant=constant)
    router = cpu_shared.SharedRouter if weight.ndim == 3 else cpu_own.OwnRouter
    return router(capsules, weight, gate, bias, scale, _window(kernel_size, stride), settings)


def _forward_fake(capsules: Tensor, weight: Tensor, *arguments: Any) -> tuple[Tensor, ...]:
    kernel_size, stride, iterations = arguments[3:6]
    batch, (out_caps, out_dim, in_dim) = capsules.shape[0], weight.shape[-3:]
    grid = math.prod(_window(kernel_size, stride).output_size(capsules.shape[1:-2]))
    state: tuple[int, ...]
    kept: tuple[int, ...]
    if weight.ndim == 3:
        state = (out_caps, batch * grid, out_dim)
        kept = (iterations, out_caps, batch * grid, (in_dim + 7) // 8 * 8)
    else:
        groups = (batch + 15) // 16
        state = (groups * grid, out_caps, out_dim, 16)
        kept = (groups, math.prod(capsules.shape[1:]), 16)
    return (
        capsules.new_empty(batch * grid, out_caps, out_dim),
        capsules.new_empty(2 * iterations - 1, *state),
        capsules.new_empty(kept),
    )


def _backward_cpu(
    grad: Tensor, state: Tensor, kept: Tensor, gate_grad: bool, *arguments: Any
) -> tuple[Tensor, ...]:
    return _on_cpu(*arguments).backward(grad, state.contiguous(), kept.contiguous(), gate_grad)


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
    state, kept, *tensors = ctx.saved_tensors
    needed = ctx.needs_input_grad[:4]
    kernel_size, stride, iterations, leaky, constant = ctx.options

    def plain(capsules: Tensor, weight: Tensor, gate: Tensor | None, bias: Tensor | None) -> Tensor:
        unfold = _window(kernel_size, stride).unfold
        settings = Settings(iterations, leaky, squash_constant=constant)
        gate = None if gate is None else unfold(gate)
        return reference.route(unfold(capsules), weight, settings, gate, tensors[4], None, bias)[0]

    grads: list[Tensor | None] = [None] * 4
    if grad is not None and torch.is_grad_enabled():
        grads = reference_gradients(plain, tensors[:4], grad)
    elif grad is not None:
        found = _route_backward(grad, state, kept, needed[2], *tensors, *ctx.options)
        grads = [tensor if wanted else None for tensor, wanted in zip(found, needed, strict=True)]
    # Autograd mirrors each argument's structure, and an empty list counts as a list of tensors.
    return (*grads, *([] if flag == [] else None for flag in ctx.needs_input_grad[4:]))


_ARGUMENTS = (
    "Tensor capsules, Tensor weight, Tensor? gate, Tensor? bias, Tensor? scale, "
    "int[] kernel_size, int[] stride, int iterations, bool leaky, float squash_constant"
)
_route = library.define(
    f"route({_ARGUMENTS}) -> (Tensor, Tensor, Tensor)",
    lambda *arguments: _on_cpu(*arguments).forward(),
    _forward_fake,
)
_route_backward = library.define(
    f"route_backward(Tensor grad, Tensor state, Tensor kept, bool gate_grad, {_ARGUMENTS})"
    " -> (Tensor, Tensor, Tensor, Tensor)",
    _backward_cpu,
    _backward_fake,
)
torch.library.register_autograd(_route, _differentiate, setup_context=_remember)
