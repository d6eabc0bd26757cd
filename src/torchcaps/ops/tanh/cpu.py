"""Lambert's continued fraction, x / (1 + x² / (3 + x² / (5 + ...))), as a ratio of polynomials."""

from typing import Any

from numpy.polynomial import Polynomial
from torch import Tensor

from torchcaps.ops.kernels import workspace
from torchcaps.ops.kernels.launch import Kernel
from torchcaps.ops.kernels.simd import LANES, floats, load, maximum, splat, store
from torchcaps.ops.kernels.subroutines import subroutine

_RUN = 1 << 14  # floats in a task
_LIMIT, _TERMS = 9.0, 16  # Beyond 9, the tangent is 1 in float32. Up to there, 16 terms are enough.


def _polynomials() -> list[tuple[float, ...]]:
    """Numerator and denominator in x², with the highest power first."""
    above, below = Polynomial([0]), Polynomial([1])
    for term in range(2 * _TERMS - 1, 0, -2):
        above, below = below, term * below + Polynomial([0, 1]) * above
    return [tuple((one.coef[::-1] / below.coef[0]).tolist()) for one in (above, below)]


_ABOVE, _BELOW = _polynomials()


def forward(x: Tensor) -> Tensor:
    out = workspace.empty(*x.shape)
    _tanh(-(-x.numel() // _RUN), out, x.contiguous(), x.numel())
    return out


@subroutine(forceinline=True)
def _within(x: Any, limit: float) -> Any:
    low, zero = splat(-limit), splat(0)
    return maximum(low, zero - maximum(low, zero - x))


@Kernel
def _tanh(first: int, last: int, args: Any) -> None:
    for at in range(first * _RUN, min(last * _RUN, args[2]), LANES):
        x = _within(load(floats(args[1]) + at), _LIMIT)
        square, above, below = x * x, splat(0), splat(0)
        for power in range(len(_ABOVE)):
            above = above * square + splat(_ABOVE[power])
        for power in range(len(_BELOW)):
            below = below * square + splat(_BELOW[power])
        store(floats(args[0]) + at, _within(x * above / below, 1.0))
