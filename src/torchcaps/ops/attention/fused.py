"""One sweep of dynamic routing's CPU kernels, as a PyTorch operator with a gradient."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from torchcaps.ops import library
from torchcaps.ops.attention import reference
from torchcaps.ops.routing.call import RouteCall
from torchcaps.ops.routing.fused import cpu_router


class _Call(NamedTuple):
    """Capsules are float32, and padded already. Shared weights need a query."""

    capsules: Tensor
    weight: Tensor
    query: Tensor | None
    kernel_size: Sequence[int]
    stride: Sequence[int]

    def as_routing(self) -> RouteCall:
        return RouteCall(
            self.capsules,
            self.weight,
            gate=None,
            bias=None,
            scale=None,
            kernel_size=self.kernel_size,
            stride=self.stride,
            iterations=1 if self.query is None else 2,  # Any sweep but the first has a query.
            leaky=False,
            squash_constant=1.0,
        )


def _forward_cpu(call: _Call) -> Tensor:
    return cpu_router(call.as_routing()).attend(call.query)


def _forward_fake(call: _Call) -> Tensor:
    grid = math.prod(call.as_routing().window().output_size(call.capsules.shape[1:-2]))
    return call.capsules.new_empty(call.capsules.shape[0] * grid, *call.weight.shape[-3:-1])


def _backward_cpu(grad: Tensor, call: _Call) -> tuple[Tensor, ...]:
    return cpu_router(call.as_routing()).attend_backward(grad, call.query)


def _backward_fake(grad: Tensor, call: _Call) -> tuple[Tensor, ...]:
    tensors = (call.capsules, call.weight, call.query)
    return tuple(grad.new_empty(0 if one is None else one.shape) for one in tensors)


def _plain(call: _Call) -> Tensor:
    children = call.as_routing().window().unfold(call.capsules)
    return reference.attend(children, call.weight, call.query)


def _gradients(call: _Call, needed: set[str], grad: Tensor) -> library.Gradients:
    if torch.is_grad_enabled():
        return library.reference_gradients(_plain, call, needed, grad)
    capsules, weight, query = _backward(grad, *call)
    return {"capsules": capsules, "weight": weight, "query": query}


attend = library.Operator("attend", _Call, _forward_cpu, _forward_fake)
_backward = library.Operator(
    "attend_backward", _Call, _backward_cpu, _backward_fake, before="Tensor grad", outputs=3
)
attend.register_gradients(_gradients)
