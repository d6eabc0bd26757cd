"""The softmax over parents and its gradient, for one vector of children or examples.

Parent j's lanes start `stride` floats after parent j - 1's.
"""

from typing import Any

from torchcaps.ops.kernels.simd import exp, load, maximum, splat, store
from torchcaps.ops.kernels.subroutines import subroutine


@subroutine(forceinline=True)
def softmax(logits: Any, stride: int, out_caps: int, leaky: int, gate: Any) -> None:
    """Replace logits by `gate` times their softmax. The leak is one more logit, always zero."""
    top = splat(0) if leaky else load(logits)
    for j in range(out_caps):
        top = maximum(top, load(logits + j * stride))
    total = exp(splat(0) - top) if leaky else splat(0)
    for j in range(out_caps):
        share = exp(load(logits + j * stride) - top)
        store(logits + j * stride, share)
        total = total + share
    factor = gate / total
    for j in range(out_caps):
        store(logits + j * stride, load(logits + j * stride) * factor)


@subroutine(forceinline=True)
def softmax_backward(
    logits: Any, grads: Any, stride: int, out_caps: int, leaky: int, gate: Any
) -> Any:
    """Replace logits by couplings, and the couplings' gradients by the logits'.

    Returns the gate's gradient.
    """
    softmax(logits, stride, out_caps, leaky, splat(1))
    mean = splat(0)
    for j in range(out_caps):
        mean = mean + load(logits + j * stride) * load(grads + j * stride)
    for j in range(out_caps):
        coupling = load(logits + j * stride) * gate
        store(logits + j * stride, coupling)
        store(grads + j * stride, coupling * (load(grads + j * stride) - mean))
    return mean
