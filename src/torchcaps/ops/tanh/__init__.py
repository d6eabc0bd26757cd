"""The hyperbolic tangent of large maps, for which torch's own takes ten times as long on a CPU."""

from typing import NamedTuple

import torch
from torch import Tensor

from torchcaps.ops import backend, library
from torchcaps.ops.library import kernels

_FUSED_FROM = 1 << 16  # elements


class _Call(NamedTuple):
    x: Tensor


def tanh(x: Tensor) -> Tensor:
    """`torch.tanh`. The kernel's result is contiguous."""

    def obstacle() -> str | None:
        fits = x.dtype == torch.float32 and x.numel() % 16 == 0
        return None if fits else "the kernel needs float32, and a multiple of 16 elements"

    takes = backend.takes_kernel(
        "tanh", [x], pays=lambda: x.numel() >= _FUSED_FROM, obstacle=obstacle
    )
    return _operator(x) if takes else x.tanh()


_operator = library.Operator(
    "tanh",
    _Call,
    lambda call: kernels("tanh.cpu").forward(call.x),
    lambda call: call.x.new_empty(call.x.shape),
)
_operator.register_gradients(
    lambda call, needed, grad, out: {"x": torch.ops.aten.tanh_backward(grad, out)},
    keep=lambda call, out: (call._replace(x=None), out),
)
