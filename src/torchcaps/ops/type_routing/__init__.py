"""Routing of votes that a convolution has summed: a kernel on the CPU, otherwise the reference."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from torchcaps.ops import library
from torchcaps.ops.backend import full_precision, takes_kernel, widened
from torchcaps.ops.routing.settings import COUNT_POWERS, RoutingSettings
from torchcaps.ops.squash import Squash
from torchcaps.ops.type_routing import reference

_FUSED_FROM = 1 << 13  # floats of votes; below this the gain is under a millisecond


class _Call(NamedTuple):
    votes: Tensor
    vote_bias: Tensor | None
    bias: Tensor | None
    iterations: int
    leaky: bool
    cosine: bool
    scale: float
    squash_constant: float


def route(
    votes: Tensor,
    bias: Tensor | None,
    settings: RoutingSettings,
    *,
    vote_bias: Tensor | None = None,
    cosine: bool = False,
    squash: Squash | None = None,
    backend: str = "auto",
) -> Tensor:
    """See `reference.route`."""
    call = _prepare(votes, vote_bias, bias, settings, cosine)
    takes = takes_kernel(
        "routing among types",
        call[:3],
        backend=backend,
        pays=lambda: votes.numel() >= _FUSED_FROM,
        obstacle=lambda: squash and "the kernel has the usual squash built in",
    )
    if takes and votes.numel():
        return _route(*call).to(votes.dtype)
    with full_precision(votes):
        return reference.route(*call, squash)[0].to(votes.dtype)


def couplings(
    votes: Tensor,
    bias: Tensor | None,
    settings: RoutingSettings,
    *,
    vote_bias: Tensor | None = None,
    cosine: bool = False,
    squash: Squash | None = None,
) -> list[Tensor]:
    """Each iteration's, as (batch, in_types, positions, out_types)."""
    with full_precision(votes):
        return reference.route(*_prepare(votes, vote_bias, bias, settings, cosine), squash)[1]


def _prepare(
    votes: Tensor,
    vote_bias: Tensor | None,
    bias: Tensor | None,
    settings: RoutingSettings,
    cosine: bool,
) -> _Call:
    wide = widened(votes, votes)
    return _Call(
        votes.to(wide),
        None if vote_bias is None else vote_bias.to(wide),
        None if bias is None else bias.to(wide),
        int(settings.iterations),
        bool(settings.leaky),
        cosine,
        float(votes.shape[1] ** -COUNT_POWERS[settings.count_scaling]),
        float(settings.squash_constant),
    )


def _gradients(call: _Call, needed: set[str], grad: Tensor) -> library.Gradients:
    if torch.is_grad_enabled():
        return library.reference_gradients(lambda one: reference.route(*one)[0], call, needed, grad)
    return dict(zip(("votes", "vote_bias", "bias"), _backward(grad, *call), strict=True))


def _backward_fake(grad: Tensor, call: _Call) -> tuple[Tensor, ...]:
    shapes = call.votes.shape, (call.votes.shape[1], *grad.shape[2:]), grad.shape[2:]
    return tuple(grad.new_empty(shape) for shape in shapes)


def _cpu() -> Any:
    return library.kernels("type_routing.cpu")


_route = library.Operator(
    "route_types",
    _Call,
    lambda call: _cpu().forward(*call),
    lambda call: call.votes.new_empty(call.votes.shape[:1] + call.votes.shape[2:]),
)
_backward = library.Operator(
    "route_types_backward",
    _Call,
    lambda grad, call: _cpu().backward(grad, *call),
    _backward_fake,
    before="Tensor grad",
    outputs=3,
)
_route.register_gradients(_gradients)
