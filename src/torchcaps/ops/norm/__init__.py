"""Batch normalisation and a ReLU: one fused kernel for large maps, otherwise the reference."""

from collections.abc import Sequence

import torch
from torch import Tensor

from torchcaps.ops import backend
from torchcaps.ops.norm import fused, reference

_FUSED_FROM = 1 << 16  # elements; below this the call costs more than it saves


def norm_relu(
    x: Tensor,
    weight: Tensor,
    bias: Tensor,
    mean: Tensor,
    variance: Tensor,
    training: bool,
    momentum: float = 0.1,
    eps: float = 1e-5,
    shift: Tensor | None = None,
    window: Sequence[int] = (),
    largest: bool = False,
) -> Tensor:
    """`batch_norm` over (batch, channels, height, width), then a ReLU.

    Given a `shift` for each channel, the order is the reverse: the norm of relu(x + shift).
    Given a `window`, the result is pooled: to each window's mean, or its `largest` value.
    Training updates the running `mean` and `variance`. The kernel's result is channels-last.
    """
    vectors = (weight, bias, mean, variance)

    def obstacle() -> str | None:
        if torch.is_autocast_enabled("cpu") or x.dtype != torch.float32:
            return "the kernel computes in float32 only"
        if x.ndim != 4 or x.shape[1] % 8:
            return "the kernel needs 2-D maps whose channels are a multiple of 8"
        per_channel = vectors if shift is None else (*vectors, shift)
        fit = all(one.shape == x.shape[1:2] and one.dtype == x.dtype for one in per_channel)
        # Then torch raises, where a kernel would read past the end or divide by zero.
        return None if fit and x.numel() > x.shape[1] and eps > 0 else "the arguments do not fit"

    if not backend.takes_kernel(
        "normalisation",
        [x, *vectors, shift],
        pays=lambda: x.numel() >= _FUSED_FROM,
        obstacle=obstacle,
    ):
        return reference.norm_relu(x, *vectors, training, momentum, eps, shift, window, largest)
    given = None if training else torch.stack([mean, variance])
    within = window if shift is None and _pools_in_kernel(x, window) else ()
    out, moments = fused.norm_relu(x, weight, bias, given, eps, shift, within, largest)
    if training:
        count = x.numel() // x.shape[1]
        mean.lerp_(moments[0], momentum)
        variance.lerp_(moments[1] * (count / (count - 1)), momentum)
    return reference.pooled(out.permute(0, 3, 1, 2), () if within else window, largest)


def _pools_in_kernel(x: Tensor, window: Sequence[int]) -> bool:
    if len(window) != 2 or min(window) < 1:
        return False
    return x.shape[1] % 16 == x.shape[2] % window[0] == x.shape[3] % window[1] == 0
