"""Each example's votes for a few parents of its own choosing: a CPU kernel, or plain PyTorch."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from torchcaps.ops import library
from torchcaps.ops.backend import takes_kernel

_FUSED_FROM = 1 << 13  # floats of votes


class _Call(NamedTuple):
    capsules: Tensor
    weight: Tensor
    chosen: Tensor


def votes_for(capsules: Tensor, weight: Tensor, chosen: Tensor, backend: str = "auto") -> Tensor:
    """(in_caps, batch, count, out_dim), for the parents `chosen` as int64 (batch, count)."""
    fused = weight.ndim == 4 and takes_kernel(
        "votes for a short list",
        [capsules, weight],
        backend=backend,
        pays=lambda: chosen.numel() * len(weight) * weight.shape[2] >= _FUSED_FROM,
    )
    if fused and chosen.numel():
        return _votes(capsules.float(), weight.float(), chosen)
    return _reference(_Call(capsules, weight, chosen))


def _reference(call: _Call) -> Tensor:
    if call.weight.ndim == 3:
        return torch.einsum("bid,bked->ibke", call.capsules, call.weight[call.chosen])
    return torch.einsum("bid,ibked->ibke", call.capsules, call.weight[:, call.chosen])


def _gradients(call: _Call, needed: set[str], grad: Tensor) -> library.Gradients:
    if torch.is_grad_enabled():
        return library.reference_gradients(_reference, call, needed, grad)
    return dict(zip(("capsules", "weight"), _backward(grad, *call), strict=True))


def _cpu() -> Any:
    return library.kernels("short_list.cpu")


_votes = library.Operator(
    "chosen_votes",
    _Call,
    lambda call: _cpu().forward(*call),
    lambda call: call.weight.new_empty(
        call.weight.shape[0], *call.chosen.shape, call.weight.shape[2]
    ),
)
_backward = library.Operator(
    "chosen_votes_backward",
    _Call,
    lambda grad, call: _cpu().backward(grad, *call),
    lambda grad, call: (grad.new_empty(call.capsules.shape), grad.new_empty(call.weight.shape)),
    before="Tensor grad",
    outputs=2,
)
_votes.register_gradients(_gradients)
