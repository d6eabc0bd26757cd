"""The chosen parents' votes, without a copy of their matrices. A task is one child."""

from typing import Any

from torch import Tensor

from torchcaps.ops.kernels import workspace
from torchcaps.ops.kernels.launch import Kernel
from torchcaps.ops.kernels.simd import HALF, floats, integers, load_half, splat_half, store
from torchcaps.ops.kernels.subroutines import subroutine
from torchcaps.ops.squash.cpu import dot


def forward(capsules: Tensor, weight: Tensor, chosen: Tensor) -> Tensor:
    """See `votes_for`."""
    votes = workspace.empty(len(weight), *chosen.shape, weight.shape[2])
    _run(capsules, weight, chosen, votes, None, None)
    return votes


def backward(grad: Tensor, capsules: Tensor, weight: Tensor, chosen: Tensor) -> tuple[Tensor, ...]:
    """The gradients of capsules and weight."""
    grads = workspace.zeros(*capsules.shape), workspace.zeros(*weight.shape)
    _run(capsules, weight, chosen, grad.contiguous(), *grads)
    return grads


def _run(capsules: Tensor, weight: Tensor, chosen: Tensor, *buffers: Tensor | None) -> None:
    given = [one.contiguous() for one in (capsules, weight, chosen)]
    _votes(len(weight), *given, *buffers, *weight.shape, *chosen.shape)


@subroutine(forceinline=True)
def _add(out: Any, factor: float, vector: Any, size: int) -> None:
    for at in range(0, size & -HALF, HALF):
        store(out + at, load_half(out + at) + splat_half(factor) * load_half(vector + at))
    for at in range(size & (HALF - 1)):
        out[size - 1 - at] += factor * vector[size - 1 - at]


@Kernel
def _votes(first: int, last: int, args: Any) -> None:
    children, parents, out_dim, in_dim = args[6], args[7], args[8], args[9]
    batch, count, weight = args[10], args[11], floats(args[1])
    for child in range(first, last):
        for example in range(batch):
            at = (example * children + child) * in_dim
            for place in range(example * count, (example + 1) * count):
                vote = floats(args[3]) + (child * batch * count + place) * out_dim
                matrix = (child * parents + integers(args[2])[place]) * out_dim
                for row in range(out_dim):
                    start = (matrix + row) * in_dim
                    if args[4]:
                        _add(floats(args[4]) + at, vote[row], weight + start, in_dim)
                        _add(floats(args[5]) + start, vote[row], floats(args[0]) + at, in_dim)
                    else:
                        vote[row] = dot(weight + start, floats(args[0]) + at, in_dim)
