"""Fused dynamic routing as a PyTorch operator with a gradient."""

import functools
import math
from typing import Any

import torch
from torch import Tensor

from torchcaps.ops import library
from torchcaps.ops.gpu import trial
from torchcaps.ops.routing import reference
from torchcaps.ops.routing.call import DIFFERENTIABLE, RouteCall


def route(call: RouteCall, vote_bias: Tensor | None) -> Tensor:
    """Route each window to float32 (windows, out_caps, out_dim)."""
    capsules, weight, gate, bias, *others = call
    if vote_bias is not None:
        capsules, weight = reference.with_vote_bias(capsules, weight.float(), vote_bias)
    bias = None if bias is None else bias.float()
    if not trial.takes(capsules):
        capsules, weight = capsules.float(), weight.float()
    return _route(capsules, weight, gate, bias, *others)[0]


def couplings(call: RouteCall, vote_bias: Tensor | None) -> list[Tensor]:
    """Each iteration's couplings, from the parents that the kernel finds in the ones before."""
    wide, weight = call.capsules.float(), call.weight
    logits = wide.new_zeros(len(wide), weight.shape[-3], wide.shape[1])
    found = [reference.couple(logits, call.gate, call.leaky)]
    for done in range(1, call.iterations):
        parents = route(call._replace(iterations=done), vote_bias)
        agreement = []
        for j, parent in enumerate(parents.unbind(1)):  # one parent's votes at a time
            votes = torch.einsum("b...d,...ed->b...e", wide, weight[..., j, :, :].float())
            votes = votes if vote_bias is None else votes + vote_bias[..., j, :]
            agreement.append(torch.einsum("bie,be->bi", votes, parent))
        logits = logits + torch.stack(agreement, 1)
        found.append(reference.couple(logits, call.gate, call.leaky))
    return [coupling.transpose(1, 2) for coupling in found]


def cpu_router(call: RouteCall) -> Any:
    """The CPU kernels, set up for this call."""
    if call.weight.ndim == 3:
        router = library.kernels("routing.cpu_shared").SharedRouter
    else:
        router = library.kernels("routing.cpu_own").OwnRouter
    return router(*call.tensors().values(), call.window(), call.settings())


_gpu = functools.partial(library.kernels, "routing.gpu")


def _forward_cpu(call: RouteCall) -> tuple[Tensor, ...]:
    return cpu_router(call).forward()


def _forward_cuda(call: RouteCall) -> tuple[Tensor, ...]:
    return _gpu().forward(call)


def _forward_fake(call: RouteCall) -> tuple[Tensor, ...]:
    capsules, iterations = call.capsules, call.iterations
    batch, (out_caps, out_dim, in_dim) = capsules.shape[0], call.weight.shape[-3:]
    grid = math.prod(call.window().output_size(capsules.shape[1:-2]))
    state: tuple[int, ...]
    kept: tuple[int, ...]
    if trial.takes(capsules):
        state = (batch * grid, out_caps, out_dim)
        kept = _gpu().kept_shape(call)
    elif call.weight.ndim == 3:
        state = (out_caps, batch * grid, (out_dim + 7) // 8 * 8)
        kept = (1 + (iterations - 1) * out_caps, batch * grid, (in_dim + 7) // 8 * 8)
    else:
        groups = (batch + 15) // 16
        state = (groups * grid, out_caps, out_dim, 16)
        kept = (groups, math.prod(capsules.shape[1:]), 16)
    shapes = ((batch * grid, out_caps, out_dim), (2 * iterations - 1, *state), kept)
    return tuple(capsules.new_empty(shape, dtype=torch.float32) for shape in shapes)


def _backward_cpu(grad: Tensor, state: Tensor, kept: Tensor, gated: bool, call: RouteCall) -> Any:
    return cpu_router(call).backward(grad, state.contiguous(), kept.contiguous(), gated)


def _backward_cuda(grad: Tensor, *others: Any) -> tuple[Tensor, ...]:
    return tuple(
        grad.new_empty(0) if one is None else one for one in _gpu().backward(grad, *others)
    )


def _backward_fake(grad: Tensor, state: Tensor, kept: Tensor, gated: bool, call: RouteCall) -> Any:
    return (
        grad.new_empty(call.capsules.shape),
        grad.new_empty(call.weight.shape),
        grad.new_empty(call.capsules.shape[:-1] if gated else 0),
        grad.new_empty(0 if call.bias is None else call.bias.shape),
    )


def _gradients(
    call: RouteCall, needed: set[str], grad: Tensor, state: Tensor, kept: Tensor
) -> library.Gradients:
    if torch.is_grad_enabled():
        return library.reference_gradients(RouteCall.parents, call, needed - {"scale"}, grad)
    found = _backward(grad, state, kept, "gate" in needed, *call)
    return dict(zip(DIFFERENTIABLE, found, strict=True))


_route = library.Operator(
    "route",
    RouteCall,
    _forward_cpu,
    _forward_fake,
    _forward_cuda,
    outputs=3,
)
_backward = library.Operator(
    "route_backward",
    RouteCall,
    _backward_cpu,
    _backward_fake,
    _backward_cuda,
    before="Tensor grad, Tensor state, Tensor kept, bool gate_grad",
    outputs=4,
)
_route.register_gradients(_gradients)
